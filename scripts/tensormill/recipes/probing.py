"""What an image processor does to values and positions, measured on made-up images.

Processors have too many settings to be read, and scores need only the outcome.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tensormill.recipes.steps.state import Placement, Size

Process = Callable[[Image.Image], Mapping[str, Any]]
_ODD_SIZES = ((333, 517), (701, 290))
_DARK = 64
_LIGHT = 192
_SMALLEST_SIDE = 8


def picture_facts(process: Process) -> dict[str, Any] | None:
    """None unless `pixel_values` is one picture, with its three channels first."""
    tall, wide = (_planes(process, Image.new("RGB", size)) for size in _ODD_SIZES)
    if tall.ndim != 3 or len(tall) != 3:
        return None
    black, white, red = (
        _planes(process, Image.new("RGB", (256, 256), colour))[:, 16, 16].astype(np.float64)
        for colour in ("black", "white", "red")
    )
    if np.any(black == white):
        return None
    facts = {"gain": ((white - black) / 255).tolist(), "bias": black.tolist()}
    placed = [_measured(process, size, facts) for size in _ODD_SIZES]
    if None in placed:
        return None
    sizes = [_planes(process, Image.new("RGB", size[::-1])).shape[1:] for size in _ODD_SIZES]
    return facts | {
        "color": "rgb" if red[0] != black[0] else "bgr",
        "size": list(tall.shape[1:]) if tall.shape == wide.shape else None,
        "stretches": placed == [Placement(0, 0, *size) for size in sizes],
    }


def placement(process: Process, size: Size, tensor: Size, facts: Mapping[str, Any]) -> Placement:
    """Of an image of that size, to within a pixel."""
    whole = Placement(0, 0, *tensor)
    if facts["stretches"]:
        return whole
    return _measured(process, size, facts) or whole


def _measured(process: Process, size: Size, facts: Mapping[str, Any]) -> Placement | None:
    """By where the edges of a green square in its middle land. Grey padding has no green."""
    if min(size) < _SMALLEST_SIDE:
        return None
    side = min(size) // 2
    top, left = ((length - side) // 2 for length in size)
    image = Image.new("RGB", size[::-1], (_DARK,) * 3)
    image.paste((_DARK, _LIGHT, _DARK), (left, top, left + side, top + side))
    gain, bias = (np.reshape(facts[key], (3, 1, 1)) for key in ("gain", "bias"))
    red, green, _ = (_planes(process, image) - bias) / gain
    shares = (green - red) / (_LIGHT - _DARK)
    rows, columns = np.nonzero(shares > 0.5)
    if not len(rows):
        return None
    down = _span(shares[:, int(columns.mean())], top, side, size[0])
    across = _span(shares[int(rows.mean())], left, side, size[1])
    if not (down and across):
        return None
    return Placement(top=down.start, left=across.start, height=down.length, width=across.length)


class _Span(NamedTuple):
    start: int
    length: int


def _span(profile: Any, start: int, side: int, length: int) -> _Span | None:
    """Where the whole image lies, along a line through the square."""
    inside = np.flatnonzero(profile > 0.5)
    if not len(inside) or inside[0] == 0 or inside[-1] == len(profile) - 1:
        return None
    # Resizing blurs the square's edges, so each is found by adding up the green on its side.
    middle = (inside[0] + inside[-1] + 1) // 2
    reach = (inside[-1] - inside[0]) // 8 + 3
    first = middle - profile[max(inside[0] - reach, 0) : middle].sum()
    last = middle + profile[middle : inside[-1] + 1 + reach].sum()
    scale = (last - first) / side
    begin = first - start * scale
    end = first + (length - start) * scale
    begin = 0 if abs(begin) < 0.75 else round(begin)
    end = len(profile) if abs(end - len(profile)) < 0.75 else round(end)
    return _Span(begin, end - begin)


def _planes(process: Process, image: Image.Image) -> Any:
    return process(image)["pixel_values"]
