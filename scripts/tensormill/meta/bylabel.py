"""`<set>bylabel.pt`: a dict from class number to a list of one float32 [images, features]."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.torchfile.reader import load
from tensormill.torchfile.values import Tensor
from tensormill.torchfile.writer import save

MOST_CLASSES = 100_000


def write_bylabel(path: Path, classes: Sequence[Tensor]) -> None:
    save(path, {label: [tensor] for label, tensor in enumerate(classes)})


def read_bylabel(
    path: Path, origin: str, *, check: bool = False
) -> tuple[list[Tensor | None], int]:
    """Each class's [images, width] tensor, or None where it has no images; and the width."""
    content = load(path, origin, check=check)
    by_label = dict(enumerate(content)) if isinstance(content, list) else content
    if not isinstance(by_label, dict) or not all(
        type(label) is int and 0 <= label < MOST_CLASSES for label in by_label
    ):
        raise _not_features(origin, f"it is not a dict of class numbers below {MOST_CLASSES:,}")
    classes = []
    for label in range(max(by_label, default=-1) + 1):
        try:
            classes.append(_matrix(by_label.get(label, [])))
        except ValueError as error:
            raise _not_features(origin, f"class {label} {error}") from None
    widths = sorted({tensor.shape[1] for tensor in classes if tensor})
    if len(widths) != 1:
        cause = (
            f"its classes have {widths[0]} to {widths[-1]} features" if widths else "it is empty"
        )
        raise _not_features(origin, cause)
    return classes, widths[0]


def _matrix(value: Any) -> Tensor | None:
    if isinstance(value, list | tuple) and len(value) <= 1:
        if not value:  # as MetaD2A's own script leaves its last nine classes
            return None
        value = value[0]
    if not isinstance(value, Tensor) or value.storage.dtype.kind != "f":
        raise ValueError("is not a list of one float tensor")
    array = value.array()
    if array.ndim not in (1, 2):
        raise ValueError(f"has shape {list(array.shape)}, not [images, features]")
    if array.ndim == 1:  # that script squeezes a class of one image
        value = Tensor(value.storage, value.offset, (1, len(array)), (len(array), *value.strides))
    return value if array.size else None


def _not_features(origin: str, cause: str) -> UserError:
    return UserError(
        f"{origin} is not a bylabel.pt feature file: {cause}. "
        "Name the right file, or make it again from the raw data."
    )
