"""Feeding an export's .bin files to a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.scoring.geometry import Array
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.runners.outputs import store_outputs


@dataclass(frozen=True)
class Model:
    name: str
    outputs: Sequence[str]
    run: Callable[[Array], Sequence[Array]]
    versions: Mapping[str, str]
    sha256: str
    fixed_batch: int | None = None


def misfit(model: str, wanted: str, export: ImageExport) -> UserError:
    return UserError(
        f"{model} takes {wanted}, but {export.folder} holds {export.kind}. "
        "Export with a recipe that fits it."
    )


def predict(export: ImageExport, model: Model, out: Path, batch: int) -> None:
    record = {"from": model.name, "sha256": model.sha256, "versions": model.versions}
    outputs = _outputs(export, model, batch if export.kind.size else 1)
    store_outputs(out, len(export.samples), outputs, record | {"names": model.outputs})


def _outputs(export: ImageExport, model: Model, batch: int) -> Iterator[list[Array]]:
    size = model.fixed_batch or batch
    step = size if export.kind.size else 1  # tensors of several sizes make no batch
    progress = Progress(f"{model.name} on {export.folder}", "images", len(export.samples))
    for start in range(0, len(export.samples), step):
        samples = export.samples[start : start + step]
        tensors = [export.tensor(sample) for sample in samples]
        if model.fixed_batch:  # the last batch is filled up, and the filling's outputs dropped
            tensors += tensors[-1:] * (size - len(tensors))
        outputs = [_split(model, one, len(tensors)) for one in model.run(np.stack(tensors))]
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
            f"{model.name} gives {list(output.shape)} for {count} images, which cannot be split "
            "among them. Use a batch of 1."
        )
    return np.split(output, count, output.shape.index(count))
