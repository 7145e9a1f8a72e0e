"""What the bits of a run's raw files say about their type."""

import math
from collections.abc import Iterable, Mapping
from enum import IntEnum

import numpy as np

from tensormill.exports.geometry import Array

_WORDS_OF_A_FILE = 4096  # of 8 bytes
_LARGE_HALF = 26  # the exponent field of a float16 of 2,048 or more
_LOW_13_BITS = 0x1FFF  # these are 0 in a float32 that was computed in float16
_USUAL_NANS = (0x7E00, 0x7FFF)
_ENDS_OF_HALF = (0x7BFF, 0x7C00)  # 65,504, at which some devices stop, and infinity
_BY_CHANCE = 1e-5
_LEVELS_TO_TELL = 200
_FIRST_FRACTION_BIT = 0x40  # of a bfloat16


class Doubt(IntEnum):
    NONE = 0
    SOME = 1
    GRAVE = 2


def excerpt(files: Iterable[Array]) -> Array:
    """Bytes from all over the files, each keeping its place within a number."""
    parts = []
    for data in files:
        if len(data) <= 8 * _WORDS_OF_A_FILE:
            parts.append(data)
            continue
        words = _as(data, "uint64")
        # Mostly empty outputs would give an excerpt of nothing but their background.
        words = words[np.flatnonzero(words[1:] != words[:-1]) + 1] if words.any() else words
        chosen = np.linspace(0, len(words) - 1, min(len(words), _WORDS_OF_A_FILE)).astype(int)
        parts += [data[:8], words[chosen].view(np.uint8)]
    return np.concatenate(parts) if parts else np.zeros(0, np.uint8)


def doubts(data: Array, file_size: int = 0) -> Mapping[str, Doubt]:
    """How unlike a model's outputs the bytes are, read as each type."""
    halves = _as(data, "uint16")
    pairs = _without_commonest(halves)
    bytes_alike = _are_alike(pairs & 0xFF, pairs >> 8)
    # The bytes of a wider number differ in kind, so like bytes are numbers themselves.
    wide = Doubt.SOME if bytes_alike else Doubt.NONE
    narrow = Doubt.SOME if bytes_alike is False else Doubt.NONE
    half = max(wide, _half_doubt(halves))
    single = Doubt.GRAVE if file_size % 4 else max(wide, _single_doubt(data))
    words = Doubt.GRAVE  # 16-bit codes are anything that is no float
    if half == Doubt.GRAVE:
        words = Doubt.NONE if single and not bytes_alike else Doubt.SOME
    elif half == Doubt.NONE and (_are_often_large(halves) or _are_evenly_spaced(halves)):
        half = words = Doubt.SOME
    if half and single and bytes_alike is None:
        words = Doubt.NONE  # nothing tells two bytes from one wider code
    return {
        "float32": single,
        "float16": half,
        "int8": narrow,
        "uint8": narrow,
        "uint16": words,
        "int32": _integer_doubt(_as(data, "int32")),
        "int64": _integer_doubt(_as(data, "int64")),
    }


def may_be_bfloat16(data: Array) -> bool:
    """Read as float16, nearly all such values lie between 0.5 and 4, on both sides of 0."""
    halves = _as(data, "uint16")
    values = halves.view(np.float16)
    values = values[np.isfinite(values) & (values != 0)]
    levels = np.unique(values)
    if len(levels) < _LEVELS_TO_TELL or not halves[::2].any():
        return False
    sizes = np.abs(levels)
    is_banded = ((sizes >= 0.5) & (sizes < 4)).mean() > 0.9 and np.median(sizes) > 1
    # So do the logits of two classes. But by Benford's law, the first bit of a bfloat16's fraction
    # is 0 in 58% of the values, and in a float16 that bit is noise.
    excess = (values.view(np.uint16) & _FIRST_FRACTION_BIT == 0).mean() - 0.5
    is_skewed = excess > max(0.04, 1.5 / math.sqrt(len(values)))
    return bool(is_banded and is_skewed and 0.1 < (levels < 0).mean() < 0.9)


def byte_type(data: Array) -> str | None:
    """int8 or uint8, if the codes tell. Each cuts the circle of 256 bytes at another place."""
    counts = np.bincount(data, minlength=256)
    if not counts[128:].any():
        return "uint8"  # the two agree
    for start, dtype in ((0, "int8"), (128, "uint8")):
        around = np.roll(counts, 12 - start)[:24].reshape(4, 6).sum(axis=1)
        if around.sum() > 0.03 * len(data) and around.max() < 3 * around.min():
            return dtype  # the values run smoothly through the other type's cut
        # So may the flank of a narrow peak, if the other cut is far emptier.
        here, there = (np.roll(counts, 4 - cut)[:8] for cut in (start, start + 128))
        pairs = here.reshape(4, 2).sum(axis=1)
        is_piled_up = pairs[1:3].max() > 1.2 * pairs[::3].max()
        if pairs.min() >= 10 and not is_piled_up and here.sum() > 20 * there.sum():
            return dtype
    for start, dtype in ((0, "uint8"), (128, "int8")):
        near = np.roll(counts, 16 - start)
        below, above = near[:16].sum(), near[17:33].sum()
        if counts[start] > 0.7 * len(data) and above > 2 * below + 8:
            return dtype  # they pile up at its lowest code and thin out, as probabilities do
        has_ones = near[15] > max(5 * near[14], 2 * near[17]) + 8
        if counts[start] > 0.7 * len(data) and has_ones and np.count_nonzero(counts) >= 32:
            return dtype  # a sure model's pile up at the highest code too
    return None


def is_signed_picture(planes: Iterable[Array]) -> bool:
    """Whether bytes are a picture only as int8: its pixels leap as uint8, or its black and white
    pile up in the middle."""
    leaps = {"uint8": 0, "int8": 0}
    counts = np.zeros(256, int)
    for values in planes:
        counts += np.bincount(values.ravel(), minlength=256)
        for dtype in leaps:
            leaps[dtype] += int((np.abs(np.diff(values.view(dtype).astype(np.int16))) > 128).sum())
    is_clipped_as_int8 = counts[127:129].min() > 10 * (counts[0] + counts[255] + counts[120] + 1)
    is_smooth_as_int8 = leaps["uint8"] > 4 * leaps["int8"] + 8
    if np.count_nonzero(counts) < 32:
        return False
    # Black on white is smooth as int8 too, but it has no middle tones that pass from 255 to 0.
    return bool(is_clipped_as_int8 or (is_smooth_as_int8 and counts.argmax() not in (0, 255)))


def _as(data: Array, dtype: str) -> Array:
    return data[: len(data) - len(data) % np.dtype(dtype).itemsize].view(dtype)


def _without_commonest(values: Array) -> Array:
    if not len(values):
        return values
    # Saturated 16-bit codes have two equal bytes too.
    rest: Array = values[~np.isin(values, [int(np.bincount(values).argmax()), 0, 0xFFFF])]
    return rest


def _are_alike(first: Array, second: Array) -> bool | None:
    """Whether two series of bytes have one distribution, by a chi-squared test. None is unsure."""
    ours, theirs = (np.bincount(side, minlength=256).astype(float) for side in (first, second))
    seen = ours + theirs > 0
    excess = ((ours - theirs)[seen] ** 2 / (ours + theirs)[seen]).sum() - seen.sum()
    count = len(first) + len(second)
    if count >= 400 and seen.sum() > 1 and excess < 0.1 * count:
        return True
    if excess > max(0.3 * count, 5 * math.sqrt(2 * seen.sum())):
        return False
    return None


def _single_doubt(data: Array) -> Doubt:
    words = np.unique(_as(data, "uint32"))
    with np.errstate(invalid="ignore"):
        sizes = np.abs(words.view(np.float32))
        wild = int((~(sizes < 1e9)).sum())
    # A few huge values may be masks, or an overflow.
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    if wild > max(4, 0.02 * len(words)) or 0 < largest < 1e-20:
        return Doubt.GRAVE
    # The low half of a float32 is noise. If all look like a model's float16, they are that.
    low = np.unique(words & 0xFFFF)
    exponents = _exponents(low[low & _LOW_13_BITS != 0])
    if len(exponents):
        span = (int(exponents.max()) - int(exponents.min()) + 1) / 32
        if 32 * span ** len(exponents) < _BY_CHANCE:
            return Doubt.SOME
    return Doubt.NONE


def _half_doubt(halves: Array) -> Doubt:
    even, odd = np.unique(halves[::2]), np.unique(halves[1::2])
    # Arithmetic gives few kinds of NaN, but other data has them all.
    magnitudes = np.union1d(even, odd) & 0x7FFF
    if len(np.setdiff1d(magnitudes[magnitudes > 0x7C00], _USUAL_NANS)) > 1:
        return Doubt.GRAVE
    large_even, large_odd = _large_share(even), _large_share(odd)
    if large_even > 0.05 and large_odd < large_even / 3:
        return Doubt.SOME
    if not (even & _LOW_13_BITS).any() and (halves[1::2] & _LOW_13_BITS != 0).sum() >= 8:
        return Doubt.SOME
    return Doubt.NONE


def _are_often_large(halves: Array) -> bool:
    """As 16-bit codes are. A model's float16 seldom are, short of an overflow."""
    levels = np.unique(halves)
    has_overflowed = np.isin(halves & 0x7FFF, _ENDS_OF_HALF).sum() > 0.01 * len(halves)
    return len(levels) >= 16 and _large_share(levels) > 0.05 and not has_overflowed


def _are_evenly_spaced(halves: Array) -> bool:
    """As 16-bit codes are. A float16's step doubles at each power of 2, and so the bit patterns
    just above one are twice as common as those just below."""
    counts = np.bincount(halves, minlength=2**16).reshape(2, 32, 1024)  # sign, exponent, fraction
    below, above = counts[:, 1:-1, -128:], counts[:, 2:, 1:129]
    is_filled = np.minimum(np.count_nonzero(below, axis=2), np.count_nonzero(above, axis=2)) >= 48
    if is_filled.sum() < 3:
        return False
    return bool(np.median(above[is_filled].sum(axis=1) / below[is_filled].sum(axis=1)) < 1.3)


def _exponents(halves: Array) -> Array:
    fields: Array = (halves >> 10) & 0x1F
    return fields


def _large_share(halves: Array) -> float:
    exponents = _exponents(halves)
    return float(((exponents >= _LARGE_HALF) & (exponents < 31)).sum() / max(len(halves), 1))


def _integer_doubt(values: Array) -> Doubt:
    """Wide integers are classes or counts."""
    if len(values) and not -(2**24) < values.min() <= values.max() < 2**24:
        return Doubt.GRAVE
    if not values.any():
        return Doubt.SOME  # zeros are the same as floats, and should leave no choice
    if values.itemsize == 4 and (values[::2] != 0).sum() >= 8 and not values[1::2].any():
        return Doubt.SOME  # the upper halves of int64
    return Doubt.NONE
