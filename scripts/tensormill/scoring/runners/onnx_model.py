"""An ONNX model, on ONNX Runtime's CPU provider."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.proofs import weight_files
from tensormill.scoring.runners.predict import Model, misfit
from tensormill.sources.staged import Staged, data_root

_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


def load_onnx(
    staged: Path, inside: str | None, wanted: Sequence[str], export: ImageExport, threads: int
) -> Model:
    name, path = Staged.read(staged).origin, _model_file(staged, inside)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise UserError(
            f"{name} is not an ONNX model that loads ({_reason(error)}). "
            "If its weights are in a second file, name the folder that holds both."
        ) from None
    if len(session.get_inputs()) != 1:
        raise misfit(name, f"{len(session.get_inputs())} inputs", export)
    [given] = session.get_inputs()
    _require_fit(name, given, export)
    chosen = _output_names(name, [one.name for one in session.get_outputs()], wanted)

    def run(batch: Any) -> Any:
        try:
            return session.run(chosen, {given.name: batch})
        except Exception as error:
            raise UserError(
                f"{name} fails on {export.kind} ({_reason(error)}). Check both."
            ) from None

    digest, *weights = map(file_digest, (path, *weight_files(path)))
    return Model(
        *(name, chosen, run, {"onnxruntime": onnxruntime.__version__}),
        value_digest([digest, *weights]) if weights else digest,
        given.shape[0] if _is_fixed(given.shape[0]) else None,
    )


def _model_file(staged: Path, inside: str | None) -> Path:
    record, root = Staged.read(staged), data_root(staged, inside)
    if record.kind == "file" and weight_files(Path(record.origin)):
        return Path(record.origin)  # it was staged without them
    if root.is_file():
        return root
    found = sorted(root.iterdir() if record.kind == "file" else root.glob("*.onnx"))
    if len(found) != 1:
        holds = examples([path.name for path in found]) or "no .onnx file"
        raise UserError(f"{record.origin} holds {holds}. Choose the model with `inside`.")
    return found[0]


def _is_fixed(side: object) -> bool:
    return isinstance(side, int) and side > 0


def _require_fit(name: str, given: Any, export: ImageExport) -> None:
    dtype = _TYPES.get(given.type, given.type.removeprefix("tensor(").removesuffix(")"))
    sides, shapes = given.shape[1:], {one.shapes[0] for one in export.samples}
    pairs = (pair for shape in shapes for pair in zip(sides, shape, strict=True))
    fits = len(sides) == 3 and dtype == export.kind.dtype
    if not (fits and all(side == ours for side, ours in pairs if _is_fixed(side))):
        shape = "x".join(str(side) if _is_fixed(side) else "any" for side in sides)
        raise misfit(name, f"{dtype} {shape}", export)


def _output_names(name: str, outputs: list[str], wanted: Sequence[str]) -> list[str]:
    choices = {str(place): output for place, output in enumerate(outputs)}
    choices |= {output: output for output in outputs}
    if not choices.keys() >= set(wanted):
        raise UserError(f"{name} has the outputs {', '.join(outputs)}. Name those as `output`.")
    return [choices[one] for one in wanted] or outputs


def _reason(error: Exception) -> str:
    return str(error).strip().splitlines()[0].rsplit(" : ", 1)[-1][-200:]
