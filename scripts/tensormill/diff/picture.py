"""A picture of the files that differ most: ours, theirs, and where they differ."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tensormill.diff.compare import as_ours
from tensormill.diff.pairing import their_bytes
from tensormill.diff.size import Difference, figure
from tensormill.exports.geometry import Array
from tensormill.exports.result import Sample
from tensormill.recipes import nv12
from tensormill.reports.drawing import PANEL_SIDE, rgb_pixels
from tensormill.scoring.image_export import ImageExport

_MARGIN, _CAPTION, _FONT_SIZE = 8, 22, 14
_LONGEST_NAME = 40


def draw_difference(ours: ImageExport, difference: Difference) -> Image.Image:
    rows = [_panels(ours, sample, path) for _, path, sample in difference.worst]
    heights = [row[0][1].height + _CAPTION + _MARGIN for row in rows]
    page = Image.new("RGB", (3 * (PANEL_SIDE + _MARGIN) + _MARGIN, sum(heights)), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(_FONT_SIZE)
    for number, row in enumerate(rows):
        for column, (caption, panel) in enumerate(row):
            left, top = _MARGIN + column * (PANEL_SIDE + _MARGIN), sum(heights[:number])
            draw.text((left, top + _CAPTION // 2), caption, "black", font, "lm")
            page.paste(panel, (left, top + _CAPTION))
    return page


def _panels(ours: ImageExport, sample: Sample, path: Path) -> list[tuple[str, Image.Image]]:
    own = ours.tensor(sample)
    theirs = as_ours(own, their_bytes(path, own.nbytes))
    planes = [_channels_last(ours, one) for one in (own, own * 0 if theirs is None else theirs)]
    with np.errstate(all="ignore"):
        errors = np.abs((planes[1].astype(np.float64) - planes[0]) / ours.values.gain).max(axis=2)
    largest = float(errors[np.isfinite(errors)].max(initial=0))
    shares = np.nan_to_num(errors / (largest or 1), nan=1, posinf=1)
    # The root brings out small errors beside a few large ones.
    grey = Image.fromarray(np.rint(255 * np.sqrt(shares)).astype(np.uint8))
    panels = {
        f"ours: {sample.stem[-_LONGEST_NAME:]}": Image.fromarray(rgb_pixels(ours, planes[0])),
        "theirs, read in our layout and scale": Image.fromarray(rgb_pixels(ours, planes[1])),
        f"error in grey levels: black 0, yellow {figure(largest)}": ImageOps.colorize(
            grey, "black", "yellow", "red"
        ),
    }
    zoom = PANEL_SIDE / max(grey.size)
    size = max(round(grey.width * zoom), 1), max(round(grey.height * zoom), 1)
    resampling = Image.Resampling.NEAREST if zoom > 1 else Image.Resampling.BOX
    return [(caption, one.resize(size, resampling)) for caption, one in panels.items()]


def _channels_last(ours: ImageExport, tensor: Array) -> Array:
    if ours.kind.order == "nv12":
        pixels = nv12.to_rgb(np.nan_to_num(tensor).clip(0, 255).astype(np.uint8))
        return pixels[..., :: -1 if ours.kind.color == "bgr" else 1]
    return tensor.transpose(1, 2, 0) if ours.kind.order == "chw" else tensor
