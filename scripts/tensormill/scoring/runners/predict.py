"""Feeding an export's .bin files to a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.exports.geometry import Array
from tensormill.exports.result import Sample
from tensormill.recipes.hub import usual_name
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.runners.outputs import store_outputs


@dataclass(frozen=True)
class Model:
    name: str
    outputs: Sequence[str]
    run: Callable[
        [Mapping[str, Array]], Sequence[Array]
    ]  # of a batch of each of the export's inputs
    versions: Mapping[str, str]
    sha256: str
    fixed_batch: int | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)  # its `head`, and what `model` says


def misfit(model: str, wanted: str, export: ScoredExport) -> UserError:
    return UserError(
        f"{model} takes {wanted}, but {export.folder} holds {export}. "
        "Export with a recipe that fits it."
    )


def paired_inputs(theirs: Sequence[str], export: ScoredExport) -> dict[str, str]:
    """For each of a model's inputs that the export has, the export's name."""
    if len(theirs) == len(export.dtypes) == 1:
        return dict(zip(theirs, export.dtypes, strict=True))
    ours = {usual_name(name): name for name in export.dtypes}
    return {name: ours[usual_name(name)] for name in theirs if usual_name(name) in ours}


def output_names(name: str, outputs: list[str], wanted: Sequence[str]) -> list[str]:
    choices = {str(place): output for place, output in enumerate(outputs)}
    choices |= {output: output for output in outputs}
    if not choices.keys() >= set(wanted):
        raise UserError(f"{name} has the outputs {', '.join(outputs)}. Name those as `output`.")
    return [choices[one] for one in wanted] or outputs


def predict(export: ScoredExport, model: Model, out: Path, batch: int) -> None:
    record: dict[str, Any] = {
        "from": model.name,
        "sha256": model.sha256,
        "versions": model.versions,
    }
    record |= {"names": model.outputs, **model.facts}
    store_outputs(out, len(export.samples), _outputs(export, model, batch), record)


def _batches(samples: Sequence[Sample], size: int) -> Iterator[list[Sample]]:
    """Tensors of several shapes make no batch."""
    for _, alike in groupby(samples, lambda one: one.shapes):
        while batch := list(islice(alike, size)):
            yield batch


def _outputs(export: ScoredExport, model: Model, batch: int) -> Iterator[list[Array]]:
    size = model.fixed_batch or batch
    progress = Progress(f"{model.name} on {export.folder}", f"{export.noun}s", len(export.samples))
    for samples in _batches(export.samples, size):
        tensors = [export.tensors(sample) for sample in samples]
        if model.fixed_batch:  # the last batch is filled up, and the filling's outputs dropped
            tensors += tensors[-1:] * (size - len(tensors))
        inputs = {name: np.stack([one[name] for one in tensors]) for name in export.dtypes}
        outputs = [_split(model, one, len(tensors)) for one in model.run(inputs)]
        for sample, *arrays in zip(samples, *outputs, strict=False):
            if not all(np.isfinite(one).all() for one in arrays):
                raise UserError(
                    f"{model.name} gives NaN or infinity for {sample.source}. Check it."
                )
            yield arrays
        progress.advance(len(samples))


def _split(model: Model, output: Array, count: int) -> list[Array]:
    """Along the batch axis, which comes second in outputs that put time first."""
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub":
        raise UserError(f"{model.name} has an output that is no numbers. Choose with `output`.")
    if count == 1:
        return [output]
    if output.shape.count(count) != 1 and output.shape[:1] != (count,):
        raise UserError(
            f"{model.name} gives {list(output.shape)} for {count} samples, which cannot be split "
            "among them. Use a batch of 1."
        )
    return np.split(output, count, output.shape.index(count))
