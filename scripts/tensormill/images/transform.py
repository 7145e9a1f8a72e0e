"""Applying a recipe to a decoded image."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tensormill.images.limits import require_within
from tensormill.images.recipe import Recipe


def to_tensor(image: Image.Image, recipe: Recipe, max_pixels: int) -> NDArray[np.float32]:
    short, long = sorted(image.size)
    sides = (recipe.short_side, int(recipe.short_side * long / short))
    width, height = sides if image.width <= image.height else sides[::-1]
    require_within(width, height, max_pixels, " after resizing")
    left, top = round((width - recipe.crop) / 2), round((height - recipe.crop) / 2)
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(resized.crop((left, top, left + recipe.crop, top + recipe.crop)))
    # Multiplying by 1/255 would change 126 of the 256 values.
    tensor = np.ascontiguousarray(pixels.transpose(2, 0, 1), dtype=np.float32)
    tensor /= 255
    return tensor
