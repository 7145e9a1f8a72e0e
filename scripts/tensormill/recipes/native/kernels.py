"""The loops over pixels, for Numba. Only `machine_code` imports this, and only to compile it.

Resizing follows Pillow 12.3 to the bit: weights in doubles, rounded to 22 binary places, and 8 bits
between the two passes. Pixels are four bytes each, so that one can be moved as a word.
Kernels take addresses and counts. They allocate and check nothing; their callers do.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from tensormill.recipes.native.filters import FILTERS, PLACES, STRIP

_BOX, _BILINEAR, _HAMMING, _BICUBIC = map(
    list(FILTERS).index, ("box", "bilinear", "hamming", "bicubic")
)
_HAMMING_LEVEL, _HAMMING_SWING = float(np.float32(0.54)), float(np.float32(0.46))

_inlined: Any = numba.njit(error_model="numpy", forceinline=True)


def _typed_pointer(_: Any, address: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(dtype.instance_type)(address, dtype), generate


# _at(address, dtype) is a bare pointer. An array would tie the code to Numba's runtime.
_at = intrinsic(_typed_pointer)


@_inlined
def _sinc(x: float) -> float:
    return math.sin(x * math.pi) / (x * math.pi) if x else 1.0


@_inlined
def _response(filter_: int, x: float) -> float:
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


def weigh(
    filter_: int, span: int, old: int, new: int, start: int, count: int, out: int, pitch: int
) -> None:
    """A row for each of `count` new pixels: its first old pixel, how many, and their weights."""
    scale = old / new
    stretch = scale if scale > 1 else 1.0
    reach, shrink = span / 2 * stretch, 1.0 / stretch
    for place in range(count):
        row = _at(out + place * pitch, np.int32)
        centre = (start + place + 0.5) * scale
        first = max(int(centre - reach + 0.5), 0)
        taps = min(int(centre + reach + 0.5), old) - first
        row[0], row[1] = first, taps
        total = 0.0
        for tap in range(taps):
            total += _response(filter_, (first + tap - centre + 0.5) * shrink)
        for tap in range(taps):
            weight = _response(filter_, (first + tap - centre + 0.5) * shrink) / (total or 1.0)
            row[2 + tap] = int(weight * (1 << PLACES) + (-0.5 if weight < 0 else 0.5))


@_inlined
def _blend(lines: int, pitch: int, weights: int, size: int, sums_at: int, out_at: int) -> None:
    """One line of `size` bytes from several. Each loop runs along a line, so it vectorises."""
    row, sums, out = _at(weights, np.int32), _at(sums_at, np.int32), _at(out_at, np.uint8)
    line, weight = _at(lines + row[0] * pitch, np.uint8), row[2]
    for i in range(size):
        sums[i] = line[i] * weight + (1 << (PLACES - 1))
    for tap in range(1, row[1]):
        line, weight = _at(lines + (row[0] + tap) * pitch, np.uint8), row[2 + tap]
        for i in range(size):
            sums[i] += line[i] * weight
    for i in range(size):
        out[i] = min(max(np.int32(sums[i] >> PLACES), np.int32(0)), np.int32(255))


def blend_rows(
    pixels: int, pitch: int, width: int, weights: int, step: int, count: int, scratch: int, out: int
) -> None:
    """`scratch` holds 16 bytes for each pixel of a row."""
    for place in range(count):
        _blend(pixels, pitch, weights + place * step, 4 * width, scratch, out + 4 * place * width)


@_inlined
def _turn(source: int, source_pitch: int, rows: int, columns: int, out: int, pitch: int) -> None:
    for x in range(columns):
        line = _at(out + x * pitch, np.uint32)
        for y in range(rows):
            line[y] = _at(source + y * source_pitch, np.uint32)[x]


def blend_columns(
    pixels: int,
    pitch: int,
    height: int,
    width: int,
    weights: int,
    step: int,
    count: int,
    scratch: int,
    out: int,
) -> None:
    """Each strip of rows is turned on its side, so that columns are blended as lines too.

    `scratch` holds `4 + width + count` such lines.
    """
    line = 4 * min(STRIP, height)
    turned, blended = scratch + 4 * line, scratch + (4 + width) * line
    for strip in range((height + STRIP - 1) // STRIP):
        top = strip * STRIP
        rows = min(STRIP, height - top)
        _turn(pixels + top * pitch, pitch, rows, width, turned, line)
        for place in range(count):
            _blend(turned, line, weights + place * step, line, scratch, blended + place * line)
        _turn(blended, line, count, rows, out + 4 * top * count, 4 * count)


@_inlined
def _look_up_line(
    line: int, step: int, width: int, table_at: int, out_at: int, out_step: int, dtype: Any
) -> None:
    pixels, table, out = _at(line, np.uint8), _at(table_at, dtype), _at(out_at, dtype)
    for x in range(width):
        out[x * out_step] = table[np.int64(pixels[x * step])]


def look_up(
    pixels: int,
    pitch: int,
    step: int,
    height: int,
    width: int,
    table: int,
    item: int,
    out: int,
    out_step: int,
) -> None:
    """One channel through a table of 256 values of `item` bytes, to every `out_step`th value."""
    for y in range(height):
        line, out_at = pixels + y * pitch, out + y * width * out_step * item
        if item == 4 and step == 4 and out_step == 1:  # the usual case, with constant strides
            _look_up_line(line, 4, width, table, out_at, 1, np.uint32)
        elif item == 4:
            _look_up_line(line, step, width, table, out_at, out_step, np.uint32)
        elif item == 2:
            _look_up_line(line, step, width, table, out_at, out_step, np.uint16)
        elif item == 8:
            _look_up_line(line, step, width, table, out_at, out_step, np.uint64)
        else:
            _look_up_line(line, step, width, table, out_at, out_step, np.uint8)


def compile_all() -> dict[str, tuple[Any, int]]:
    """Each kernel as a C function, and how many arguments it takes."""
    compiled = {}
    for kernel in (weigh, blend_rows, blend_columns, look_up):
        arguments = kernel.__code__.co_argcount
        signature = numba.types.void(*[numba.types.int64] * arguments)
        # Inlined, it is seen never to raise, and the wrapper's calls into Numba's runtime go.
        as_c = numba.cfunc(signature, error_model="numpy", forceinline=True)
        compiled[kernel.__name__] = as_c(kernel), arguments
    return compiled
