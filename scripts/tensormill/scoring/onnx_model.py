"""An ONNX classifier, on ONNX Runtime's CPU provider."""

from pathlib import Path
from typing import Any

import onnxruntime

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.predict import Model, misfit
from tensormill.sources.staged import Staged, data_root

_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


def load_onnx(
    staged: Path, inside: str | None, output: str | None, export: ImageExport, threads: int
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
    chosen = _output_name(name, [one.name for one in session.get_outputs()], output)

    def run(batch: Any) -> Any:
        try:
            return session.run([chosen], {given.name: batch})[0]
        except Exception as error:
            raise UserError(
                f"{name} fails on {export.kind} ({_reason(error)}). Check both."
            ) from None

    fixed_batch = given.shape[0] if _is_fixed(given.shape[0]) else None
    return Model(
        name, run, {"onnxruntime": onnxruntime.__version__}, file_digest(path), fixed_batch
    )


def _model_file(staged: Path, inside: str | None) -> Path:
    record, root = Staged.read(staged), data_root(staged, inside)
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
    kind = export.kind
    dtype = _TYPES.get(given.type, given.type.removeprefix("tensor(").removesuffix(")"))
    sides = given.shape[1:]
    fits = kind.size is not None and len(sides) == 3 and dtype == kind.dtype
    if fits and kind.size is not None:
        pairs = zip(sides, kind.shape(kind.size), strict=True)
        fits = all(side == ours for side, ours in pairs if _is_fixed(side))
    if not fits:
        shape = "x".join(str(side) if _is_fixed(side) else "any" for side in sides)
        raise misfit(name, f"{dtype} {shape}", export)


def _output_name(name: str, outputs: list[str], wanted: str | None) -> str:
    choices = {str(place): output for place, output in enumerate(outputs)}
    choices |= {output: output for output in outputs}
    if wanted in choices:
        return choices[wanted]
    if wanted is None and len(outputs) == 1:
        return outputs[0]
    raise UserError(f"{name} has the outputs {', '.join(outputs)}. Name the scores as `output`.")


def _reason(error: Exception) -> str:
    return str(error).strip().splitlines()[0].rsplit(" : ", 1)[-1][-200:]
