"""Telling the datasets apart, and the statistics that MetaD2A standardises each with."""

from tensormill.core.errors import UserError
from tensormill.meta.raw.photos import read_aircraft, read_folders, read_pets
from tensormill.packed.formats import ARRAY_FORMATS, RawFormat
from tensormill.sources.source_files import SourceFiles

FORMATS = {
    **ARRAY_FORMATS,
    "aircraft": RawFormat(read_aircraft, (("images_variant_*.txt",), ("manufacturers.txt",))),
    "pets": RawFormat(
        read_pets,
        (("Abyssinian_*.jpg", "trainval.txt"), ("trainval.txt", "list.txt")),
    ),
    "folders": RawFormat(read_folders, ()),
}


def _of_255(*values: float) -> list[float]:
    return [value / 255 for value in values]


# The mean and the standard deviation, where they were published.
STATISTICS = {
    "imagenet32": (_of_255(122.68, 116.66, 104.01), _of_255(66.22, 64.20, 67.86)),
    "cifar10": (_of_255(125.3, 123.0, 113.9), _of_255(63.0, 62.1, 66.7)),
    "cifar100": (_of_255(129.3, 124.1, 112.4), _of_255(68.2, 65.4, 70.4)),
    "mnist": ([0.1307] * 3, [0.3081] * 3),
    "svhn": ([0.4376821, 0.4437697, 0.47280442], [0.19803012, 0.20101562, 0.19703614]),
}


def detect(found: SourceFiles, set_name: str) -> str:
    """Where a folder holds several datasets, as torchvision's does, the set's name decides."""
    present = [name for name, known in FORMATS.items() if known.is_in(found)]
    if len(present) < 2:
        return present[0] if present else "folders"
    if set_name in present:
        return set_name
    raise UserError(
        f"{found.origin} holds several datasets: {', '.join(present)}. "
        "Choose one with `format` or `inside`."
    )
