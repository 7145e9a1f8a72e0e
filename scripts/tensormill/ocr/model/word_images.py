"""From a word's image to a recogniser's input, as DecodeImage and RecResizeImg do it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.ocr.configs.document import lookup
from tensormill.ocr.data.pictures import decode
from tensormill.ocr.time_steps import image_shape, resizing

_MOST_PIXELS = 2_000_000  # a trial holds about 100 of them


@dataclass(frozen=True)
class WordImages:
    height: int
    width: int
    is_rgb: bool
    keeps_ratio: bool

    @classmethod
    def of(cls, transforms: dict[str, dict[str, Any]]) -> "WordImages | None":
        shape = image_shape(transforms)
        if shape is None or shape[0] != 3 or shape[1] * shape[2] > _MOST_PIXELS:
            return None
        is_rgb = (lookup(transforms, "DecodeImage", "img_mode") or "RGB") == "RGB"
        return cls(shape[1], shape[2], is_rgb, bool(resizing(transforms).get("padding", True)))

    def tensor(self, path: Path) -> NDArray[np.float32]:
        if (pixels := decode(path.read_bytes())) is None:
            raise UserError("an image changed during the preflight. Run it again.")
        natural = math.ceil(self.height * (pixels.shape[1] / pixels.shape[0]))
        width = min(self.width, natural) if self.keeps_ratio else self.width
        resized = cv2.resize(pixels, (width, self.height)).transpose(2, 0, 1).astype(np.float32)
        tensor = np.zeros((3, self.height, self.width), np.float32)
        tensor[:, :, :width] = (resized[:: -1 if self.is_rgb else 1] / 255 - 0.5) / 0.5
        return tensor
