"""A seeded, class-balanced subset for calibrating a quantiser."""

from collections import defaultdict
from collections.abc import Iterable

from tensormill.core.atomic import atomic_folder
from tensormill.core.digests import value_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.tables import path_cell, write_table
from tensormill.images.outputs.copies import read_tensor, write_file
from tensormill.images.outputs.exported import Export
from tensormill.images.outputs.list_paths import ListPaths
from tensormill.images.outputs.runner_lists import write_lines
from tensormill.images.result_files import BIN, CALIBRATION, QNN_LIST, SAMPLES_TABLE


def choose(labelled: Iterable[tuple[str, int | None]], count: int, seed: int) -> list[str]:
    """One source from each class in turn, so that every batch is balanced too.

    Digests stand in for a shuffle, as they give the same order under every Python and NumPy.
    """
    by_class: dict[int | None, list[str]] = defaultdict(list)
    for source, label in labelled:
        by_class[label].append(source)
    turns = []
    for label, sources in by_class.items():
        sources.sort(key=lambda source: value_digest([seed, source]))
        place = value_digest([seed, label])
        turns += [(turn, place, source) for turn, source in enumerate(sources[:count])]
    return [source for _, _, source in sorted(turns)[:count]]


def write_calibration(
    export: Export, paths: ListPaths, count: int, seed: int, batch: int | None
) -> None:
    sources = choose(((one.source, one.label) for one in export.samples()), count, seed)
    if len(sources) < count:
        raise UserError(
            f"{export.home} has {len(sources):,} samples, too few for a calibration subset of "
            f"{count:,}. Lower calibration.count."
        )
    places = {source: place for place, source in enumerate(sources)}
    chosen = [one for one in export.samples() if one.source in places]
    chosen.sort(key=lambda one: places[one.source])
    size = sum(export.kind.bytes(one.tensor["size"]) for one in chosen)
    require_room(export.result, 2 * size, f"{export.home / CALIBRATION}")
    batch = batch or count

    with atomic_folder(export.result / CALIBRATION) as folder:
        for one in chosen:
            write_file(folder / BIN / one.bin, [read_tensor(export, one)])
        if export.kind.size:  # tensors of several sizes make no batch
            for start in range(0, count, batch):
                tensors = (read_tensor(export, one) for one in chosen[start : start + batch])
                write_file(folder / "batches" / f"batch_{start // batch:04}.bin", tensors)
        write_lines(folder / QNN_LIST, (paths.of(f"{CALIBRATION}/{BIN}", s.bin) for s in chosen))
        rows = ((one.bin, path_cell(one.source), one.label) for one in chosen)
        write_table(folder / SAMPLES_TABLE, ("bin", "source", "label"), rows)
