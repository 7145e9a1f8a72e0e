"""An ONNX model, on ONNX Runtime's CPU provider."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from tensormill.core.console import say
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.proofs import weight_files
from tensormill.scoring.runners.predict import Model, misfit, output_names, paired_inputs
from tensormill.sources.staged import Staged, data_root

_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


def load_onnx(
    staged: Path, inside: str | None, wanted: Sequence[str], export: ScoredExport, threads: int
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
    given = session.get_inputs()
    names = paired_inputs([one.name for one in given], export)
    if len(names) < len(given):
        wanted_inputs = f"{counted(len(given), 'input')} ({', '.join(one.name for one in given)})"
        raise misfit(name, wanted_inputs, export)
    for one in given:
        _require_fit(name, one, export, names[one.name])
    if unused := [one for one in export.dtypes if one not in names.values()]:
        say(f"{name} does not take {', '.join(unused)}, so leave that out on the device too.")
    chosen = output_names(name, [one.name for one in session.get_outputs()], wanted)

    def run(batch: Any) -> Any:
        try:
            return session.run(chosen, {theirs: batch[ours] for theirs, ours in names.items()})
        except Exception as error:
            raise UserError(f"{name} fails on {export} ({_reason(error)}). Check both.") from None

    digest, *weights = map(file_digest, (path, *weight_files(path)))
    return Model(
        *(name, chosen, run, {"onnxruntime": onnxruntime.__version__}),
        value_digest([digest, *weights]) if weights else digest,
        given[0].shape[0] if _is_fixed(given[0].shape[0]) else None,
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


def _require_fit(name: str, given: Any, export: ScoredExport, ours: str) -> None:
    dtype = _TYPES.get(given.type, given.type.removeprefix("tensor(").removesuffix(")"))
    sides, place = given.shape[1:], list(export.dtypes).index(ours)
    shapes = {one.shapes[place] for one in export.samples}
    pairs = (pair for shape in shapes for pair in zip(sides, shape, strict=True))
    fits = {len(given.shape) - 1} == set(map(len, shapes)) and dtype == export.dtypes[ours]
    if not (fits and all(side == own for side, own in pairs if _is_fixed(side))):
        shape = "x".join(str(side) if _is_fixed(side) else "any" for side in sides)
        raise misfit(name, f"{given.name} " * (len(export.dtypes) > 1) + f"{dtype} {shape}", export)


def _reason(error: Exception) -> str:
    return str(error).strip().splitlines()[0].rsplit(" : ", 1)[-1][-200:]
