"""An ONNX model, on ONNX Runtime's CPU provider."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.fields import AnyLocation
from tensormill.scoring.lazy import Array, Export
from tensormill.scoring.outputs import OutputsRecord
from tensormill.scoring.runners.base import ChosenOutputs, RunnerInputs
from tensormill.scoring.runners.predict import (
    Batch,
    LoadedModel,
    ModelRunner,
    misfit,
    output_names,
    paired_inputs,
)
from tensormill.sources.location import is_remote, local_path
from tensormill.sources.staged import Staged, data_root

_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
_ONLY_FATAL = 4  # a level of ONNX Runtime's log


class OnnxRunner(ModelRunner):
    name = "onnx"
    env = "onnx"
    suffix = ".onnx"
    packages = ("onnxruntime",)

    class Options(ModelRunner.Options):
        onnx: AnyLocation
        """An ONNX model, or the folder that holds it and its weights."""
        output: ChosenOutputs = ()

    options: Options

    def side_files(self) -> list[Path]:
        url = self.options.onnx.url
        return [] if is_remote(url) else _weight_files(local_path(url))

    def load(self, inputs: RunnerInputs) -> LoadedModel:
        import onnxruntime

        export = inputs.export
        staged = inputs.staged[self.name]
        origin = Staged.read(staged).origin
        path = _model_file(staged, self.options.onnx.inside)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = inputs.threads
        settings.log_severity_level = _ONLY_FATAL
        try:
            session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise UserError(
                f"{origin} is not an ONNX model that loads ({_reason(error)}). "
                "If its weights are in a second file, name the folder that holds both."
            ) from None
        our_names = _fitting_inputs(origin, session.get_inputs(), export)
        all_outputs = [output.name for output in session.get_outputs()]
        chosen = output_names(origin, all_outputs, self.options.output)

        def run(batch: Batch) -> Sequence[Array]:
            feed = {theirs: batch[ours] for theirs, ours in our_names.items()}
            try:
                return list(session.run(chosen, feed))
            except Exception as error:
                cause = _reason(error)
                raise UserError(f"{origin} fails on {export} ({cause}). Check both.") from None

        digest = file_digest(path)
        weights = [file_digest(file) for file in _weight_files(path)]
        record = OutputsRecord(
            origin=origin,
            sha256=value_digest([digest, *weights]) if weights else digest,
            names=chosen,
            versions={"onnxruntime": onnxruntime.__version__},
        )
        batch_axis = session.get_inputs()[0].shape[0]
        return LoadedModel(record, run, fixed_batch=batch_axis if _is_fixed(batch_axis) else None)


def _weight_files(model: Path) -> list[Path]:
    """Beside the model, as PyTorch and Optimum name them."""
    names = (f"{model.name}.data", f"{model.name}_data", f"{model.stem}.data")
    return [model.parent / name for name in names if (model.parent / name).is_file()]


def _model_file(staged: Path, inside: str | None) -> Path:
    record = Staged.read(staged)
    root = data_root(staged, inside)
    if record.kind == "file" and _weight_files(Path(record.origin)):
        return Path(record.origin)  # it was staged without them
    if root.is_file():
        return root
    found = sorted(root.iterdir() if record.kind == "file" else root.glob("*.onnx"))
    if len(found) != 1:
        holds = examples([path.name for path in found]) or "no .onnx file"
        raise UserError(f"{record.origin} holds {holds}. Choose the model with `inside`.")
    return found[0]


def _fitting_inputs(origin: str, declared: Sequence[Any], export: Export) -> dict[str, str]:
    """For each input that the model declares, the export's name."""
    theirs = [given.name for given in declared]
    our_names = paired_inputs(theirs, export)
    if len(our_names) < len(theirs):
        raise misfit(origin, f"{counted(len(theirs), 'input')} ({', '.join(theirs)})", export)
    for given in declared:
        _require_fit(origin, given, export, our_names[given.name])
    unused = [name for name in export.dtypes if name not in our_names.values()]
    if unused:
        say(f"{origin} does not take {', '.join(unused)}, so leave that out on the device too.")
    return our_names


def _is_fixed(side: object) -> bool:
    return isinstance(side, int) and side > 0


def _require_fit(origin: str, given: Any, export: Export, ours: str) -> None:
    dtype = _TYPES.get(given.type, given.type.removeprefix("tensor(").removesuffix(")"))
    sides = given.shape[1:]

    def fits(shape: tuple[int, ...]) -> bool:
        if len(shape) + 1 != len(given.shape):
            return False
        return all(side == own for side, own in zip(sides, shape, strict=True) if _is_fixed(side))

    index = list(export.dtypes).index(ours)
    shapes = {sample.shapes[index] for sample in export.samples}
    if dtype != export.dtypes[ours] or not all(map(fits, shapes)):
        wanted = f"{dtype} " + "x".join(str(side) if _is_fixed(side) else "any" for side in sides)
        if len(export.dtypes) > 1:
            wanted = f"{given.name} {wanted}"
        raise misfit(origin, wanted, export)


def _reason(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line.rpartition(" : ")[2][-200:]
