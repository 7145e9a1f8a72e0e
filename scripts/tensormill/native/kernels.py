"""The loops, for Numba. Only `machine_code` imports this, and only to compile it.

Resizing follows Pillow 12.3 to the bit: weights in doubles, rounded to 22 fraction bits, and 8 bits
between the two passes. Pixels are four bytes each, so that one can be moved as a word.
Kernels take addresses and counts. They allocate and check nothing; their callers do.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from tensormill.native import FILTERS, PRECISION_BITS, STRIP
from tensormill.native.intrinsics import (
    LANES,
    TILE,
    add_bytes,
    new_sums,
    pointer,
    store_bytes,
    transpose_tile,
)

_BOX = list(FILTERS).index("box")
_BILINEAR = list(FILTERS).index("bilinear")
_HAMMING = list(FILTERS).index("hamming")
_BICUBIC = list(FILTERS).index("bicubic")
_HAMMING_LEVEL = float(np.float32(0.54))
_HAMMING_SWING = float(np.float32(0.46))
_SCANNED_AT_ONCE = 1024

F = TypeVar("F")
_inlined: Callable[[F], F] = numba.njit(error_model="numpy", forceinline=True)


@_inlined
def _sinc(x: float) -> float:
    return math.sin(x * math.pi) / (x * math.pi) if x else 1.0


@_inlined
def _filter_weight(filter_: int, x: float) -> float:
    away = abs(x)
    if filter_ == _BOX:
        return 1.0 if -0.5 < x <= 0.5 else 0.0
    if filter_ == _BILINEAR:
        return 1.0 - away if away < 1 else 0.0
    if filter_ == _HAMMING:
        window = _HAMMING_LEVEL + _HAMMING_SWING * math.cos(away * math.pi) if away else 1.0
        return _sinc(away) * window if away < 1 else 0.0
    if filter_ == _BICUBIC:
        if away < 1:
            return (1.5 * away - 2.5) * away * away + 1
        return (((away - 5) * away + 8) * away - 4) * -0.5 if away < 2 else 0.0
    return _sinc(x) * _sinc(x / 3) if -3 <= x < 3 else 0.0


def coefficients(
    filter_: int, span: int, old: int, new: int, start: int, count: int, out: int, stride: int
) -> None:
    """A row for each of `count` new pixels: its first old pixel, how many, and their weights."""
    scale = old / new
    stretch = scale if scale > 1 else 1.0
    reach = span / 2 * stretch
    shrink = 1.0 / stretch
    for index in range(count):
        row = pointer(out + index * stride, np.int32)
        centre = (start + index + 0.5) * scale
        first = max(int(centre - reach + 0.5), 0)
        taps = min(int(centre + reach + 0.5), old) - first
        row[0], row[1] = first, taps
        total = 0.0
        for tap in range(taps):
            total += _filter_weight(filter_, (first + tap - centre + 0.5) * shrink)
        for tap in range(taps):
            weight = _filter_weight(filter_, (first + tap - centre + 0.5) * shrink) / (total or 1.0)
            row[2 + tap] = int(weight * (1 << PRECISION_BITS) + (-0.5 if weight < 0 else 0.5))


@_inlined
def _weighted_sum(lines: int, stride: int, weights: int, size: int, out: int) -> None:
    """One line of `size` bytes from several. The last vector overlaps the one before it."""
    row = pointer(weights, np.int32)
    first = lines + row[0] * stride
    taps = row[1]
    if size < LANES:
        for i in range(size):
            total = 1 << (PRECISION_BITS - 1)
            for tap in range(taps):
                total += pointer(first + tap * stride, np.uint8)[i] * row[2 + tap]
            pointer(out, np.uint8)[i] = min(max(total >> PRECISION_BITS, 0), 255)
        return
    for vector in range((size + LANES - 1) // LANES):
        start = min(vector * LANES, size - LANES)
        sums = new_sums()
        for tap in range(taps):
            sums = add_bytes(sums, first + tap * stride + start, row[2 + tap])
        store_bytes(sums, out + start)


def resample_vertical(
    pixels: int, stride: int, width: int, weights: int, step: int, count: int, out: int
) -> None:
    for index in range(count):
        _weighted_sum(pixels, stride, weights + index * step, 4 * width, out + 4 * index * width)


@_inlined
def _transpose(
    source: int, source_stride: int, rows: int, columns: int, out: int, stride: int
) -> None:
    """Rows become columns, a tile at a time. The last tiles overlap the ones before them."""
    if rows < TILE or columns < TILE:
        for y in range(rows):
            row = pointer(source + y * source_stride, np.uint32)
            for x in range(columns):
                pointer(out + x * stride, np.uint32)[y] = row[x]
        return
    for down in range((rows + TILE - 1) // TILE):
        y = min(down * TILE, rows - TILE)
        for across in range((columns + TILE - 1) // TILE):
            x = min(across * TILE, columns - TILE)
            transpose_tile(
                source + y * source_stride + 4 * x, source_stride, out + x * stride + 4 * y, stride
            )


def resample_horizontal(
    pixels: int,
    stride: int,
    height: int,
    width: int,
    weights: int,
    step: int,
    count: int,
    scratch: int,
    out: int,
) -> None:
    """Each strip of rows is transposed, so that columns are summed as lines too.

    `scratch` holds `width + count` such lines.
    """
    line = 4 * min(STRIP, height)
    transposed = scratch
    summed = scratch + width * line
    for strip in range((height + STRIP - 1) // STRIP):
        top = strip * STRIP
        rows = min(STRIP, height - top)
        _transpose(pixels + top * stride, stride, rows, width, transposed, line)
        for index in range(count):
            _weighted_sum(transposed, line, weights + index * step, line, summed + index * line)
        _transpose(summed, line, count, rows, out + 4 * top * count, 4 * count)


@_inlined
def _look_up_line(
    line: int, step: int, width: int, table_at: int, out_at: int, out_step: int, dtype: Any
) -> None:
    pixels = pointer(line, np.uint8)
    table = pointer(table_at, dtype)
    out = pointer(out_at, dtype)
    for x in range(width):
        out[x * out_step] = table[np.int64(pixels[x * step])]


def look_up(
    pixels: int,
    stride: int,
    step: int,
    channel_step: int,
    height: int,
    width: int,
    channels: int,
    tables: int,
    item: int,
    planar: int,
    out: int,
) -> None:
    """Each channel through its own table of 256 values of `item` bytes."""
    plane, out_step = (height * width, 1) if planar else (1, channels)
    for y in range(height):
        for channel in range(channels):
            line = pixels + y * stride + channel * channel_step
            table = tables + 256 * channel * item
            out_at = out + (channel * plane + y * width * out_step) * item
            if item == 4 and step == 4 and planar:  # the usual case, with constant strides
                _look_up_line(line, 4, width, table, out_at, 1, np.uint32)
            elif item == 4:
                _look_up_line(line, step, width, table, out_at, out_step, np.uint32)
            elif item == 2:
                _look_up_line(line, step, width, table, out_at, out_step, np.uint16)
            elif item == 8:
                _look_up_line(line, step, width, table, out_at, out_step, np.uint64)
            else:
                _look_up_line(line, step, width, table, out_at, out_step, np.uint8)


@_inlined
def _is_marker(data: Any, index: int) -> Any:
    """After 0xFF, a zero stands for that byte itself, and 0xD0 to 0xD7 only restart the data."""
    code = data[index + 1]
    return (data[index] == 0xFF) & (code != 0) & (code >> 3 != 0xD0 >> 3)


def first_jpeg_marker(scan: int, size: int) -> int:
    """The code of the marker that ends a scan's data, or 0."""
    for block in range((size + _SCANNED_AT_ONCE - 2) // _SCANNED_AT_ONCE):
        start = block * _SCANNED_AT_ONCE
        data = pointer(scan + start, np.uint8)
        count = min(_SCANNED_AT_ONCE, size - 1 - start)
        found = False
        for index in range(count):  # a loop that can end early would not vectorise
            found |= _is_marker(data, index)
        if not found:
            continue
        for index in range(count):
            if _is_marker(data, index):
                return np.int64(data[index + 1])  # type: ignore[return-value]
    return 0


def compile_all() -> dict[str, tuple[Any, int]]:
    """Each kernel as a C function, and how many arguments it takes."""
    compiled = {}
    for kernel in (
        coefficients,
        resample_vertical,
        resample_horizontal,
        look_up,
        first_jpeg_marker,
    ):
        arguments = kernel.__code__.co_argcount
        result = numba.types.int64 if kernel.__annotations__["return"] else numba.types.void
        parameters = [numba.types.int64] * arguments
        signature = result(*parameters)
        # Inlined, it is seen never to raise, and the wrapper's calls into Numba's runtime go.
        as_c = numba.cfunc(signature, error_model="numpy", forceinline=True)
        compiled[kernel.__name__] = as_c(kernel), arguments
    return compiled
