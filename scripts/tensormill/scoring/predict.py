"""Feeding an export's .bin files to a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.core.records import write_json
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.proofs import OUTPUTS, OUTPUTS_RECORD


@dataclass(frozen=True)
class Model:
    name: str
    run: Callable[[NDArray[Any]], NDArray[Any]]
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
    store_outputs(out, len(export.samples), _outputs(export, model, batch), record)


def _outputs(export: ImageExport, model: Model, batch: int) -> Iterator[NDArray[Any]]:
    size = model.fixed_batch or batch
    progress = Progress(f"{model.name} on {export.folder}", "images", len(export.samples))
    for start in range(0, len(export.samples), size):
        samples = export.samples[start : start + size]
        tensors = [export.tensor(sample) for sample in samples]
        if model.fixed_batch:  # the last batch is filled up, and the filling's outputs dropped
            tensors += tensors[-1:] * (size - len(tensors))
        outputs = model.run(np.stack(tensors))
        scores = [side for side in outputs.shape[1:] if side > 1]
        if len(outputs) != len(tensors) or len(scores) != 1 or outputs.dtype.kind != "f":
            raise UserError(
                f"{model.name} gives {outputs.dtype} {list(outputs.shape)} for {len(tensors)} "
                "images, not a score for each class. Only classifiers can be scored."
            )
        for sample, output in zip(samples, outputs, strict=False):
            if not np.isfinite(output).all():
                raise UserError(
                    f"{model.name} gives NaN or infinity for {sample.source}. Check it."
                )
            yield output.ravel()
        progress.advance(len(samples))


def store_outputs(
    out: Path, count: int, rows: Iterable[NDArray[Any]], record: Mapping[str, Any]
) -> None:
    """Streamed, because a million rows of a thousand scores are 4 GB."""
    out.mkdir(parents=True, exist_ok=True)
    with (out / OUTPUTS).open("wb") as file:
        for place, row in enumerate(rows):
            if place == 0:
                require_room(out, 4 * count * len(row), "Keeping the outputs")
                header = {"descr": "<f4", "fortran_order": False, "shape": (count, len(row))}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(row.astype("<f4").tobytes())
    write_json(out / OUTPUTS_RECORD, record)
