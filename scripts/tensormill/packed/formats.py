"""The datasets that are published as arrays of pixels, and the file names that give them away."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tensormill.packed.batches import read_cifar10, read_cifar100, read_imagenet32
from tensormill.packed.digits import read_mnist, read_svhn
from tensormill.packed.raw_set import Choices, RawSet
from tensormill.sources.source_files import SourceFiles


@dataclass(frozen=True)
class RawFormat:
    read: Callable[[SourceFiles, Choices], RawSet]
    signs: tuple[tuple[str, ...], ...]  # file names; all those of any one group give it away
    parts: Mapping[str, str] = field(default_factory=dict)  # the names of each one's files

    def is_in(self, found: SourceFiles) -> bool:
        return any(all(map(found.named, group)) for group in self.signs)


ARRAY_FORMATS = {
    "imagenet32": RawFormat(
        read_imagenet32,
        (("train_data_batch_*",), ("val_data",), ("val_data.npz",)),
        {"train": "train_data_batch_*", "test": "val_data*"},
    ),
    "cifar10": RawFormat(
        read_cifar10,
        (("data_batch_[1-5]",), ("test_batch",)),
        {"train": "data_batch_[1-5]", "test": "test_batch"},
    ),
    "cifar100": RawFormat(
        read_cifar100,
        (("train", "meta"), ("test", "meta"), ("train", "test")),
        {"train": "train", "test": "test"},
    ),
    "mnist": RawFormat(
        read_mnist,
        (("t*idx[13]-ubyte*",),),
        {"train": "train-*idx[13]-ubyte*", "test": "t10k-*idx[13]-ubyte*"},
    ),
    "svhn": RawFormat(
        read_svhn,
        (("*_32x32.mat",),),
        {part: f"{part}_32x32.mat" for part in ("train", "test", "extra")},
    ),
}
