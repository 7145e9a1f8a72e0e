"""What the report shows of the tensors themselves: thumbnails and channel statistics."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensormill.pictures.decode import decode
from tensormill.pictures.limits import DEFAULT_MAX_PIXELS, UnusableImageError
from tensormill.recipes.values import ValueMap
from tensormill.scoring.tensor_folder import Sample, TensorFolder

_THUMBNAIL = (200, 200)


def contact_pair(export: TensorFolder, root: Path, sample: Sample) -> tuple[str | None, str]:
    """The original as a viewer shows it, and the .bin file turned back into pixels."""
    pixels = ValueMap.of(export.recipe).pixels(export.channels_last(sample))
    pixels = pixels[..., ::-1] if export.kind.color == "bgr" else pixels
    tensor = Image.fromarray(pixels[..., 0] if export.kind.channels == 1 else pixels)
    try:
        with (root / sample.source).open("rb") as file:
            original = _data_url(decode(file, DEFAULT_MAX_PIXELS, exif=True).image)
    except (OSError, UnusableImageError):
        original = None
    return original, _data_url(tensor)


def _data_url(image: Image.Image) -> str:
    image.thumbnail(_THUMBNAIL)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=85, comment=b"")
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def channel_statistics(export: TensorFolder, samples: list[Sample]) -> list[tuple[Any, ...]]:
    """Name, least, greatest, mean and standard deviation."""
    parts = []
    for sample in samples:
        planes = export.channels_last(sample).transpose(2, 0, 1)
        values = planes.reshape(len(planes), -1)
        count = np.full(len(values), values.shape[1])
        wide = values.astype(np.float64)
        parts.append(
            [values.min(1), values.max(1), wide.sum(1), [row @ row for row in wide], count]
        )
    lowest, highest, total, squares, counts = np.array(parts).transpose(1, 0, 2)
    mean = total.sum(0) / counts.sum(0)
    std = np.sqrt(np.maximum(squares.sum(0) / counts.sum(0) - mean**2, 0))
    names = ["grey"] if export.kind.color == "grey" else export.kind.color.upper()
    return list(zip(names, lowest.min(0), highest.max(0), mean, std, strict=True))
