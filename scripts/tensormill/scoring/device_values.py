"""Reading one result file of a device runner."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.core.text import UTF8, decode, detect_encoding, read_as

MAX_RESULT_BYTES = 16 * 10**6
_ITEM_BYTES = {"float32": 4, "float16": 2}
_USUAL_CLASSES = (1000, 1001)
_LEAST_NORMAL_HALF = 0x400  # the bits of 6e-5; some score of every sample is further from 0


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


def stored_as(origin: str, files: Sequence[Path], stated_dtype: str | None) -> str:
    """What text or .npy results hold, judged from some of them. A doubt is refused."""
    has_bits, notice = False, ""
    for path in files:
        with suppress(BadResultError):  # it is listed with the others
            has_bits |= _may_be_half_bits(_read(path, "float32"))
            if not notice and path.suffix.lower() == ".txt":
                encoding = detect_encoding(data := path.read_bytes())
                notice = read_as(encoding, decode(data, encoding)) if encoding != UTF8 else ""
    if notice:
        say(f"{origin}: results were {notice}. If that is wrong, save them as UTF-8.")
    if has_bits and not stated_dtype:
        raise UserError(
            f"{origin}: the results are whole numbers up to 65,535. ais_bench --pipeline 1 writes "
            "float16 scores so, as their bit patterns. If these are such, set `dtype: float16`; "
            "if they are the scores themselves, `dtype: float32`."
        )
    return "float16 bit-pattern" if has_bits and stated_dtype == "float16" else files[0].suffix[1:]


def read_scores(path: Path, dtype: str) -> NDArray[np.float32]:
    values = _read(path, dtype)
    if dtype == "float16" and _may_be_half_bits(values):
        values = values.view(np.float16)
    with np.errstate(all="ignore"):
        return values.astype(np.float32).ravel()


def _may_be_half_bits(values: NDArray[Any]) -> bool:
    """Ascend's C++ type for float16 is an unsigned integer, and is printed and saved as one."""
    return values.dtype == np.uint16 and bool((values >= _LEAST_NORMAL_HALF).any())


def _read(path: Path, dtype: str) -> NDArray[Any]:
    if not path.is_file():
        raise BadResultError("a broken link, or not a regular file")
    if (size := path.stat().st_size) > MAX_RESULT_BYTES:
        raise BadResultError(f"over {byte_size(MAX_RESULT_BYTES)}")
    if not is_raw(path.name):
        return _from_npy(path) if path.suffix.lower() == ".npy" else _from_text(path)
    if size % _ITEM_BYTES[dtype]:
        raise BadResultError(f"{size:,} bytes, which is no whole number of {dtype} values")
    return np.fromfile(path, dtype)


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
    data = path.read_bytes()
    try:
        text = decode(data, detect_encoding(data))
    except UnicodeError:
        raise BadResultError("not text") from None
    # Where spaces or lines part the numbers, a bare comma is a decimal mark, and is refused.
    separator = r"[\s;\[\]]+|,\s+" if re.search(r"\d\s+[-\d]", text) else r"[\s,;\[\]]+"
    words = [word for word in re.split(separator, text) if word]
    try:
        values = np.array(words, dtype=np.float64)
    except ValueError as error:
        raise BadResultError(f"not a list of numbers ({str(error)[-60:]})") from None
    fits = (values >= 0) & (values < 2**16) & (values == values.round())
    return values.astype(np.uint16) if fits.all() else values
