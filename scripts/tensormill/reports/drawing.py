"""Pictures for reports, made from an export's own tensors."""

import base64
import colorsys
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

from tensormill.exports.geometry import Array, Resampler, join_windows
from tensormill.exports.result import Sample
from tensormill.images.pixel_view import PixelView

PANEL_SIDE = 380
_GOLDEN_TURN = 0.618  # of hue, so that neighbouring classes differ
_GREY = 128


def tensor_pixels(view: PixelView, sample: Sample) -> Array:
    """The .bin file turned back into RGB."""
    return view.rgb(view.channels_last(sample))


def seen_image(view: PixelView, index: int) -> Image.Image:
    """What the model saw of an image, in that image's proportions. What was cropped is grey."""
    export = view.export
    rows = export.originals[index].rows
    windows = [
        (tensor_pixels(view, export.samples[row]).transpose(2, 0, 1), export.frames[row])
        for row in (rows[:1] if export.is_mirrored else rows)
    ]
    planes, frame = join_windows(windows)
    zoom = 2 * PANEL_SIDE / max(frame.source_size)  # twice, and then reduced with a filter
    height, width = (max(round(side * zoom), 2) for side in frame.source_size)
    resampler = Resampler(planes.shape[1:], frame, (height, width))
    canvas = np.full((height, width, 3), _GREY, np.uint8)
    canvas[resampler.covered] = np.dstack([resampler.bilinear(plane) for plane in planes])
    return Image.fromarray(canvas).reduce(2)


def colour(label: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(label * _GOLDEN_TURN % 1, 0.8, 1 - label % 3 / 8)
    return round(255 * red), round(255 * green), round(255 * blue)


def with_classes(image: Image.Image, labels: Array) -> Image.Image:
    """A class map over the image. Negative labels are left clear."""
    labels = Resampler.plain(labels.shape, (image.height, image.width)).nearest(labels)
    colours = np.array([colour(label) for label in range(max(int(labels.max()), 0) + 1)])
    pixels = np.asarray(image)
    mixed = 0.4 * pixels + 0.6 * colours[np.maximum(labels, 0)]
    return Image.fromarray(np.where(labels[..., None] < 0, pixels, mixed).astype(np.uint8))


def with_boxes(image: Image.Image, boxes: Iterable[tuple[Array, int, str]]) -> Image.Image:
    """Each has its corners in the image's pixels, its class and its caption."""
    image = image.copy()
    draw = ImageDraw.Draw(image)
    for corners, label, caption in boxes:
        (left, right), (top, bottom) = np.sort(corners.clip(-9, 9999).reshape(2, 2).T).tolist()
        draw.rectangle((left, top, right, bottom), outline=colour(label), width=2)
        start = max(left, 0), max(top - 12, 0)  # above it, so as not to hide a small object
        caption = " ".join(caption.split())
        draw.rectangle(draw.textbbox(start, caption), colour(label))
        draw.text(start, caption, "black")
    return image


def data_url(image: Image.Image, side: int) -> str:
    image = image.copy()
    image.thumbnail((side, side))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=85, comment=b"")
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
