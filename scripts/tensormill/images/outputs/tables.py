"""The tables that account for every file and every label."""

from functools import lru_cache

from tensormill.core.tables import path_cell, write_table
from tensormill.images import result_files as files
from tensormill.images.outputs.exported import Export, Exported
from tensormill.images.outputs.totals import Totals

_SAMPLE_COLUMNS = (
    *("index", "bin", "source", "label", "width", "height", "tensor_width", "tensor_height"),
    *("scale_x", "scale_y", "pad_left", "pad_top", "pad_right", "pad_bottom"),
    *("crop_left", "crop_top", "notes", "source_sha256"),
)


def write_tables(export: Export, totals: Totals) -> None:
    result, labelling = export.result, export.labelling
    rows = (_sample_row(index, sample) for index, sample in enumerate(export.samples()))
    write_table(result / files.SAMPLES_TABLE, _SAMPLE_COLUMNS, rows)
    for name, reasons in (
        (files.REJECTS_TABLE, totals.rejects),
        (files.IGNORED_TABLE, ((one["source"], one["reason"]) for one in export.listing.ignored())),
    ):
        write_table(result / name, ("source", "reason"), ((path_cell(s), r) for s, r in reasons))
    if labelling.method != "none":
        sizes = totals.class_sizes
        names = dict(enumerate(labelling.classes)) or dict.fromkeys(sorted(sizes), "")
        classes = ((label, name, sizes[label]) for label, name in names.items())
        write_table(result / files.CLASSES_TABLE, ("label", "name", "samples"), classes)
    if labelling.unmatched_count:
        unmatched = ((one["line"], one["image"], one["label"]) for one in labelling.unmatched())
        write_table(result / files.UNMATCHED_TABLE, ("line", "image", "label"), unmatched)


def _sample_row(index: int, sample: Exported) -> tuple[object, ...]:
    tensor = sample.tensor
    return (
        *(index, sample.bin, path_cell(sample.source), sample.label),
        *_geometry(*tensor["source_size"], *tensor["size"], tuple(tensor["placement"])),
        *(",".join(tensor["notes"]), tensor["source_sha256"]),
    )


@lru_cache(1024)
def _geometry(
    height: int, width: int, tensor_height: int, tensor_width: int, placement: tuple[float, ...]
) -> tuple[str, ...]:
    """A point of the image lies in the tensor at x * scale_x + pad_left - crop_left."""
    top, left, placed_height, placed_width = placement
    right, bottom = tensor_width - left - placed_width, tensor_height - top - placed_height
    margins = (round(max(value, 0), 6) for value in (left, top, right, bottom, -left, -top))
    cells = (
        *(width, height, tensor_width, tensor_height, placed_width / width, placed_height / height),
        *(int(value) if value == int(value) else value for value in margins),
    )
    return tuple(map(str, cells))
