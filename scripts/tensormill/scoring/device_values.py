"""Reading one result file of a device runner."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.core.text import read_text

MAX_RESULT_BYTES = 16 * 10**6
_ITEM_BYTES = {"float32": 4, "float16": 2}
_USUAL_CLASSES = (1000, 1001)


class BadResultError(Exception):
    """What is wrong with one file."""


def is_raw(name: str) -> bool:
    return name.lower().endswith((".bin", ".raw"))


def raw_dtype(origin: str, size: int, least: int, expected: Collection[int]) -> str:
    """A raw file does not say its type, so its size must: as one of the `expected` class counts."""
    counts = {name: size // item for name, item in _ITEM_BYTES.items() if size % item == 0}
    possible = [name for name, count in counts.items() if count >= least]
    likely = [name for name in possible if counts[name] in (*expected, *_USUAL_CLASSES)]
    if len(likely or possible) > 1:
        raise UserError(
            f"{origin}: results of {size:,} bytes may be {counts['float32']:,} float32 or "
            f"{counts['float16']:,} float16 scores. Say which with `dtype`."
        )
    if not possible:
        raise UserError(
            f"{origin}: results of {size:,} bytes cannot be the scores of {least:,} or more "
            "classes. Check that the model outputs a score for each class."
        )
    return (likely or possible)[0]


def read_scores(path: Path, dtype: str) -> NDArray[np.float32]:
    if not path.is_file():
        raise BadResultError("a broken link, or not a regular file")
    if (size := path.stat().st_size) > MAX_RESULT_BYTES:
        raise BadResultError(f"over {byte_size(MAX_RESULT_BYTES)}")
    if not is_raw(path.name):
        values = _from_npy(path) if path.suffix.lower() == ".npy" else _from_text(path)
    elif size % _ITEM_BYTES[dtype]:
        raise BadResultError(f"{size:,} bytes, which is no whole number of {dtype} values")
    else:
        values = np.fromfile(path, dtype)
    with np.errstate(all="ignore"):
        return values.astype(np.float32).ravel()


def _from_npy(path: Path) -> NDArray[Any]:
    try:
        # Mapped, so that a header which claims terabytes allocates nothing.
        values: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except Exception:  # a damaged header raises all kinds
        raise BadResultError("not a whole .npy file of numbers") from None
    if values.dtype.kind not in "fiu":
        raise BadResultError(f"holds {values.dtype}, not numbers")
    return values


def _from_text(path: Path) -> NDArray[Any]:
    try:
        text = read_text(path, MAX_RESULT_BYTES)
    except UserError:
        raise BadResultError("not text") from None
    # Where spaces or lines part the numbers, a bare comma is a decimal mark, and is refused.
    separator = r"[\s;\[\]]+|,\s+" if re.search(r"\d\s+[-\d]", text) else r"[\s,;\[\]]+"
    words = [word for word in re.split(separator, text) if word]
    try:
        return np.array(words, dtype=np.float64)
    except ValueError as error:
        raise BadResultError(f"not a list of numbers ({str(error)[-60:]})") from None
