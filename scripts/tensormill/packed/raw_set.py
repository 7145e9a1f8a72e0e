"""What each reader of a published dataset's own format is given, and what it gives back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.sources.source_files import File

MAX_BATCH_BYTES = 4 * 10**9  # one file of pixels is read whole; ImageNet32's are 0.4 GB


@dataclass(frozen=True)
class Choices:
    part: str = "train"
    level: str | None = None


@dataclass(frozen=True)
class ImageBatch:
    file: File
    pixels: NDArray[np.uint8]  # [images, 3 or 1, height, width]
    labels: NDArray[np.int64]  # from 0


@dataclass(frozen=True, kw_only=True)
class RawSet:
    """Either batches of pixels, read one at a time, or image files with their labels."""

    batches: Iterable[ImageBatch] = ()
    images: Sequence[tuple[File, int]] = ()
    class_names: Sequence[str] = ()
    level: str | None = None
    banner: int = 0  # rows to cut from the bottom of each image
    notes: list[str] = field(default_factory=list)


class FileRow(NamedTuple):
    name: str
    data: bytes  # of an image or a clip
    values: dict[str, Any]  # of the columns that may be labels


def checked_batch(file: File, pixels: Any, labels: Any, first: int, last: int) -> ImageBatch:
    """`first` and `last` are the labels that the format allows."""
    try:
        numbers = np.asarray(labels)
    except ValueError:
        numbers = np.empty(())
    if numbers.dtype.kind not in "iuf" or numbers.shape != (len(pixels),):
        raise malformed(file, f"it does not have one label for each of its {len(pixels):,} images")
    wrong = numbers[~np.isin(numbers, np.arange(first, last + 1))]
    if len(wrong):
        raise malformed(file, f"it has the label {wrong[0]}, outside {first} to {last}")
    return ImageBatch(file, pixels, numbers.astype(np.int64) - first)


def require_small(file: File, size: int) -> None:
    if size > MAX_BATCH_BYTES:
        raise UserError(
            f"{file.origin} holds {byte_size(size)}, over the limit of "
            f"{byte_size(MAX_BATCH_BYTES)} for one file. Check that it is the right one."
        )


def malformed(file: File, cause: str) -> UserError:
    return UserError(f"{file.origin} cannot be used: {cause}. Download it again.")


def chosen_level(choices: Choices, *levels: str) -> str:
    """The first of `levels` is the default."""
    if choices.level is not None and choices.level not in levels:
        raise UserError(f"`level` cannot be {choices.level} here. Use {' or '.join(levels)}.")
    return choices.level or levels[0]
