"""A picture of the files that differ most: ours, theirs, and where they differ."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tensormill.diff.compare import Difference, as_ours, figure
from tensormill.diff.pairing import their_bytes
from tensormill.exports.result import Sample
from tensormill.images.pixel_view import PixelView

_PANEL_SIDE = 380
_MARGIN = 8
_CAPTION_HEIGHT = 22
_FONT_SIZE = 14
_LONGEST_NAME = 40
Panels = dict[str, Image.Image]  # all of one size, by their captions


def draw_difference(ours: PixelView, difference: Difference) -> Image.Image:
    rows = [_panels(ours, error.sample, error.path) for error in difference.worst]
    heights = [next(iter(row.values())).height + _CAPTION_HEIGHT + _MARGIN for row in rows]
    page = Image.new("RGB", (3 * (_PANEL_SIDE + _MARGIN) + _MARGIN, sum(heights)), "white")
    draw = ImageDraw.Draw(page)
    font = ImageFont.load_default(_FONT_SIZE)
    for index, row in enumerate(rows):
        top = sum(heights[:index])
        for column, (caption, panel) in enumerate(row.items()):
            left = _MARGIN + column * (_PANEL_SIDE + _MARGIN)
            draw.text((left, top + _CAPTION_HEIGHT // 2), caption, "black", font, anchor="lm")
            page.paste(panel, (left, top + _CAPTION_HEIGHT))
    return page


def _panels(ours: PixelView, sample: Sample, path: Path) -> Panels:
    own = ours.tensor(sample)
    theirs = as_ours(own, their_bytes(path, own.nbytes))
    if theirs is None:
        theirs = np.zeros_like(own)
    if ours.kind.order == "nv12":
        theirs = np.nan_to_num(theirs).clip(0, 255).astype(np.uint8)
    own, theirs = ours.as_channels_last(own), ours.as_channels_last(theirs)
    with np.errstate(all="ignore"):
        errors = np.abs((theirs.astype(np.float64) - own) / ours.values.gain).max(axis=2)
    largest = float(errors[np.isfinite(errors)].max(initial=0))
    shares = np.nan_to_num(errors / (largest or 1), nan=1, posinf=1)
    # The root brings out small errors beside a few large ones.
    grey = Image.fromarray(np.rint(255 * np.sqrt(shares)).astype(np.uint8))
    error_map = ImageOps.colorize(grey, black="black", white="yellow", mid="red")
    panels = {
        f"ours: {sample.stem[-_LONGEST_NAME:]}": Image.fromarray(ours.rgb(own)),
        "theirs, read in our layout and scale": Image.fromarray(ours.rgb(theirs)),
        f"error in grey levels: black 0, yellow {figure(largest)}": error_map,
    }
    zoom = _PANEL_SIDE / max(grey.size)
    size = max(round(grey.width * zoom), 1), max(round(grey.height * zoom), 1)
    resampling = Image.Resampling.NEAREST if zoom > 1 else Image.Resampling.BOX
    return {caption: panel.resize(size, resampling) for caption, panel in panels.items()}
