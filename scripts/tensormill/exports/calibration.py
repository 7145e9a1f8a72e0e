"""A seeded, class-balanced subset for calibrating a quantiser."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tensormill.core.atomic import FOLDER_MODE, plain_file_opener
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.tables import path_cell, write_table
from tensormill.exports.describe import Draft, Exported
from tensormill.exports.ledger import tensor_files, tensor_path
from tensormill.exports.lists import (
    BIN,
    CALIBRATION,
    QNN_LIST,
    SAMPLES_TABLE,
    ListPaths,
    write_lines,
)
from tensormill.exports.selection import balanced


def write_calibration(
    draft: Draft, paths: ListPaths, *, is_one_shape: bool, count: int, seed: int, batch: int | None
) -> None:
    """Tensors of several shapes make no batch."""
    result, folder, batch = draft.target.result, draft.folder / CALIBRATION, batch or count
    sources = balanced(((one.key, one.label) for one in draft.samples()), count, seed)
    if len(sources) < count:
        raise UserError(
            f"{result} has {len(sources):,} samples, too few for a calibration subset of "
            f"{count:,}. Lower calibration.count."
        )
    places = {source: place for place, source in enumerate(sources)}
    chosen = [one for one in draft.samples() if one.key in places]
    chosen.sort(key=lambda one: places[one.key])
    require_room(draft.folder, 2 * total_bytes(chosen), str(result / CALIBRATION))

    lines = []
    for sample in chosen:
        files = tensor_files(sample.outcome)
        lines.append(paths.qnn_line(f"{CALIBRATION}/{BIN}", sample.files))
        for path, tensor in files:
            write_file(folder / BIN / path, [sample.read(path, tensor)])
    names = list(chosen[0].outcome["tensors"])
    for start in range(0, count, batch) if is_one_shape else ():
        for place, name in enumerate(names):
            parts = (
                one.read(*tensor_files(one.outcome)[place]) for one in chosen[start : start + batch]
            )
            path = tensor_path(f"batch_{start // batch:04}", name, len(names))
            write_file(folder / "batches" / path, parts)
    write_lines(folder / QNN_LIST, lines)
    rows = ((one.bin, path_cell(one.outcome["source"]), one.label) for one in chosen)
    write_table(folder / SAMPLES_TABLE, ("bin", "source", "label"), rows)


def total_bytes(samples: Iterable[Exported]) -> int:
    tensors = (one for sample in samples for one in sample.outcome["tensors"].values())
    return sum(math.prod(one["shape"]) * np.dtype(one["dtype"]).itemsize for one in tensors)


def write_file(path: Path, parts: Iterable[bytes]) -> None:
    for folder in reversed([one for one in path.parents[:3] if not one.exists()]):
        folder.mkdir(FOLDER_MODE)  # `parents` would leave the mode to the umask
    with open(path, "xb", opener=plain_file_opener) as file:
        file.writelines(parts)
