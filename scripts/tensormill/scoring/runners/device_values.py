"""Reading one result file of a device runner."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.core.text import UTF8, decode, detect_encoding, read_as
from tensormill.scoring.runners.outputs import BadResultError

MAX_RESULT_BYTES, _MAX_TEXT_BYTES = 256 * 10**6, 64 * 10**6
_LEAST_NORMAL_HALF = 0x400  # the bits of 6e-5; some score of every sample is further from 0


def is_raw(name: str) -> bool:
    return name.lower().endswith((".bin", ".raw"))


def is_text(name: str) -> bool:
    return name.lower().endswith(".txt")


def checked_size(path: Path) -> int:
    if not path.is_file():
        raise BadResultError("a broken link, or not a regular file")
    most = _MAX_TEXT_BYTES if is_text(path.name) else MAX_RESULT_BYTES
    if (size := path.stat().st_size) > most:
        raise BadResultError(f"over {byte_size(most)}")
    return size


def stored_as(origin: str, files: Sequence[Path], stated_dtype: str | None) -> str:
    """What text or .npy results hold, judged from some of them. A doubt is refused."""
    has_bits, notice = False, ""
    for path in files:
        with suppress(BadResultError):  # it is listed with the others
            has_bits |= _may_be_half_bits(_read(path, "float32"))
            if not notice and is_text(path.name):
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


def read_values(path: Path, dtype: str | None) -> NDArray[Any]:
    """Only .npy keeps a shape. `dtype` is that of a raw file, or the stated one of another."""
    values = _read(path, dtype or "float32")
    if dtype == "float16" and _may_be_half_bits(values):
        values = values.view(np.float16)
    with np.errstate(all="ignore"):
        return values.astype(np.float32) if is_text(path.name) else np.asarray(values)


def _may_be_half_bits(values: NDArray[Any]) -> bool:
    """Ascend's C++ type for float16 is an unsigned integer, and is printed and saved as one."""
    return values.dtype == np.uint16 and bool((values >= _LEAST_NORMAL_HALF).any())


def _read(path: Path, dtype: str) -> NDArray[Any]:
    size = checked_size(path)
    if not is_raw(path.name):
        return _from_text(path) if is_text(path.name) else _from_npy(path)
    if size % np.dtype(dtype).itemsize:
        raise BadResultError(f"{size:,} bytes, which is no whole number of {dtype} values")
    return np.fromfile(path, dtype)


def _from_npy(path: Path) -> NDArray[Any]:
    try:
        # Mapped, so that a header which claims terabytes allocates nothing.
        values: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except Exception:  # a damaged header raises all kinds
        raise BadResultError("not a whole .npy file of numbers") from None
    if values.dtype.kind not in "fiub":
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
