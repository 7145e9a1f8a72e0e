"""Telling the datasets apart, and the statistics that MetaD2A standardises each with."""

from collections.abc import Callable
from dataclasses import dataclass

from tensormill.core.errors import UserError
from tensormill.meta.raw.batches import read_cifar10, read_cifar100, read_imagenet32
from tensormill.meta.raw.dataset import Choices, RawSet
from tensormill.meta.raw.digits import read_mnist, read_svhn
from tensormill.meta.raw.photos import read_aircraft, read_folders, read_pets
from tensormill.meta.source_files import SourceFiles


@dataclass(frozen=True)
class RawFormat:
    read: Callable[[SourceFiles, Choices], RawSet]
    signs: tuple[tuple[str, ...], ...]  # file names; all those of any one group give it away
    mean: list[float] | None = None  # None where nothing was published
    std: list[float] | None = None


def _of_255(*values: float) -> list[float]:
    return [value / 255 for value in values]


FORMATS = {
    "imagenet32": RawFormat(
        read_imagenet32,
        (("train_data_batch_*",), ("val_data",), ("val_data.npz",)),
        _of_255(122.68, 116.66, 104.01),
        _of_255(66.22, 64.20, 67.86),
    ),
    "cifar10": RawFormat(
        read_cifar10,
        (("data_batch_[1-5]",), ("test_batch",)),
        _of_255(125.3, 123.0, 113.9),
        _of_255(63.0, 62.1, 66.7),
    ),
    "cifar100": RawFormat(
        read_cifar100,
        (("train", "meta"), ("test", "meta"), ("train", "test")),
        _of_255(129.3, 124.1, 112.4),
        _of_255(68.2, 65.4, 70.4),
    ),
    "mnist": RawFormat(read_mnist, (("t*idx[13]-ubyte*",),), [0.1307] * 3, [0.3081] * 3),
    "svhn": RawFormat(
        read_svhn,
        (("*_32x32.mat",),),
        [0.4376821, 0.4437697, 0.47280442],
        [0.19803012, 0.20101562, 0.19703614],
    ),
    "aircraft": RawFormat(read_aircraft, (("images_variant_*.txt",), ("manufacturers.txt",))),
    "pets": RawFormat(
        read_pets,
        (("Abyssinian_*.jpg", "trainval.txt"), ("trainval.txt", "list.txt")),
    ),
    "folders": RawFormat(read_folders, ()),
}


def detect(found: SourceFiles, set_name: str) -> str:
    """Where a folder holds several datasets, as torchvision's does, the set's name decides."""
    present = [
        name
        for name, known in FORMATS.items()
        if any(all(map(found.named, group)) for group in known.signs)
    ]
    if len(present) < 2:
        return present[0] if present else "folders"
    if set_name in present:
        return set_name
    raise UserError(
        f"{found.origin} holds several datasets: {', '.join(present)}. "
        "Choose one with `format` or `inside`."
    )
