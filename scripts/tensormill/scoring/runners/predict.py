"""Runners that feed an export's .bin files to a model."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from tensormill.core.console import say
from tensormill.core.digests import file_digest, files_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.gpu import Choice, Device
from tensormill.fields import Count, DeviceChoice
from tensormill.recipes.hub import usual_name
from tensormill.scoring.lazy import Array, Export
from tensormill.scoring.model_files import ModelFile
from tensormill.scoring.next_tokens import Predictions
from tensormill.scoring.outputs import OutputsRecord, store_outputs
from tensormill.scoring.runners.base import ModelNeeds, Runner, RunnerInputs
from tensormill.scoring.runners.condensing import Condenser
from tensormill.scoring.runners.prediction import Prediction

Batch = Mapping[str, Array]  # by the export's names for its inputs
HEADS_IN_METADATA = ("yolov8", "yolov5", "boxes")  # that `ModelFile.head` may name
_MAX_SHARDS = 10_000


@dataclass(frozen=True)
class LoadedModel:
    record: OutputsRecord
    run: Callable[[Batch], Sequence[Array]]  # gives the outputs that the record names
    fixed_batch: int | None = None
    at_once: int = 1  # threads that call `run` together. With 1, the caller's thread does, in order


class ModelRunner(Runner):
    class Options(Runner.Options):
        batch: Count | None = None
        """Samples at a time, for a model with no fixed batch. The default depends on the task."""

    options: Options

    @abstractmethod
    def load(self, inputs: RunnerInputs) -> LoadedModel: ...

    def relevant_needs(self, needs: ModelNeeds) -> ModelNeeds:
        batch = self.options.batch or needs.batch
        return ModelNeeds(batch=batch, condenses_logits=needs.condenses_logits)

    def start(self, inputs: RunnerInputs) -> Prediction:
        model = self.load(inputs)
        batch = self.options.batch
        if batch and model.fixed_batch and batch != model.fixed_batch:
            raise UserError(
                f"{model.record.origin} always takes a batch of {model.fixed_batch:,}. "
                "Remove `batch`."
            )
        if model.record.device == "cuda":
            say(f"{model.record.origin} runs on the GPU.")
        size = model.fixed_batch or batch or inputs.needs.batch
        if not inputs.needs.condenses_logits:
            return Prediction(model, inputs.export, size, inputs.threads)
        model = replace(model, record=replace(model.record, condensed=list(Predictions._fields)))
        condenser = Condenser(model.record, inputs.export)
        return Prediction(model, inputs.export, size, inputs.threads, condenser)

    def write_outputs(self, inputs: RunnerInputs, out: Path) -> OutputsRecord:
        prediction = self.start(inputs)
        record = prediction.model.record
        count = len(inputs.export.samples)
        progress = prediction.progress(count, f"{record.origin} on {inputs.export.folder}")
        store_outputs(out, count, chain.from_iterable(prediction.outputs(range(count), progress)))
        return record


class ShardedRunner(ModelRunner):
    """Its model is the same in every process, so jobs can share its run: see shards.py."""

    class Options(ModelRunner.Options):
        # It changes no result, so it is kept out of requests and their fingerprints.
        shards: Annotated[Count | None, Field(le=_MAX_SHARDS, exclude=True)] = None
        """Jobs that share the model's run. The default depends on the export's size."""

    options: Options


class GpuRunner(ShardedRunner):
    gpu_env: ClassVar[str]  # in place of `env`

    class Options(ShardedRunner.Options):
        device: DeviceChoice = "auto"
        """auto takes cuda if the machine that starts the run has an NVIDIA GPU."""

    options: Options

    def has_gpu_env_here(self) -> bool:
        """Whether `gpu_env` can be built on this kind of machine."""
        return True

    def choice(self, inputs: RunnerInputs) -> Choice:
        """A cluster's node may have a GPU that the job did not ask for."""
        is_cpu_job = self.options.device == "auto" and not inputs.may_use_gpu
        return "cpu" if is_cpu_job else self.options.device


def misfit(model: str, wanted: str, export: Export, remedy: str | None = None) -> UserError:
    return UserError(
        f"{model} takes {wanted}, but {export.folder} holds {export}. "
        + (remedy or "Export with a recipe that fits it.")
    )


def failure(model: str, export: Export, cause: str, device: Device) -> UserError:
    remedy = "Check both."
    if device == "cuda":
        remedy = "If the GPU's memory is full, lower `batch`. Else try `device: cpu`."
    return UserError(f"{model} fails on {export} ({cause}). {remedy}")


def declared_record(
    model: ModelFile,
    wanted: Sequence[str],
    *,
    origin: str,
    files: Sequence[Path],
    versions: dict[str, str],
    device: Device | None = None,
) -> OutputsRecord:
    """With the `wanted` outputs or else all. `files` are the model's own and any of weights."""
    digests = [file_digest(file) for file in files]
    sha256 = digests[0] if len(files) == 1 else value_digest(digests)
    outputs = {output.name: output for output in model.outputs}
    by_alias = {output.alias: output.name for output in model.outputs if output.alias}
    wanted = [name if name in outputs else by_alias.get(name, name) for name in wanted]
    names = output_names(origin, list(outputs), wanted)
    return OutputsRecord(
        origin=origin,
        sha256=sha256,
        model_sha256=files_digest(digests),
        model_bytes=sum(file.stat().st_size for file in files),
        names=names,
        versions=versions,
        device=device,
        head=model.head,
        model=model.facts,
        # The outputs that are stored have their true shapes, for one sample.
        signature=[outputs[name].signature.changed(shape=None) for name in names],
    )


def weight_bytes(module: Any) -> int:
    """Of a PyTorch model as it is run. Weights that several layers share count once."""
    tensors = module.state_dict().values()
    return sum({tensor.data_ptr(): int(tensor.nbytes) for tensor in tensors}.values())


def paired_inputs(theirs: Sequence[str], export: Export) -> dict[str, str]:
    """For each of a model's inputs that the export has, the export's name."""
    if len(theirs) == len(export.dtypes) == 1:
        return dict(zip(theirs, export.dtypes, strict=True))
    ours = {usual_name(name): name for name in export.dtypes}
    return {name: ours[usual_name(name)] for name in theirs if usual_name(name) in ours}


def output_names(model: str, outputs: list[str], wanted: Sequence[str]) -> list[str]:
    choices = {str(number): output for number, output in enumerate(outputs)}
    choices |= {output: output for output in outputs}
    if not choices.keys() >= set(wanted):
        raise UserError(f"{model} has the outputs {', '.join(outputs)}. Name those as `output`.")
    return [choices[choice] for choice in wanted] or outputs
