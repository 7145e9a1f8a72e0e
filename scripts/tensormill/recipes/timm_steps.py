"""timm's evaluation transform for a model's data settings, as a recipe. It needs no timm."""

import math
from collections.abc import Mapping
from typing import Any

from tensormill.recipes.presets import TO_UNIT, normalise
from tensormill.recipes.steps import Crop, Decode, Layout, Pad, Recipe, Resize, Step

# What timm assumes of a model that says nothing.
TIMM_DEFAULTS = {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "crop_pct": 0.875,
    "crop_mode": "center",
}


def timm_recipe(settings: Mapping[str, Any]) -> Recipe:
    channels, height, width = settings["input_size"]
    size, mean, std = (height, width), tuple(settings["mean"]), tuple(settings["std"])
    box = (math.floor(height / settings["crop_pct"]), math.floor(width / settings["crop_pct"]))
    filter_ = settings["interpolation"]
    steps: list[Step] = [Decode(color="rgb" if channels == 3 else "grey")]
    if settings["crop_mode"] == "border":
        steps.append(Resize("fit", box, filter_, rounding="half-even", divide=True))
        steps.append(Pad(size, value=tuple(round(255 * value) for value in mean)))
    else:
        if settings["crop_mode"] == "squash":
            steps.append(Resize("stretch", box, filter_))
        elif box[0] == box[1]:
            steps.append(Resize("short-side", box, filter_))
        else:
            steps.append(Resize("cover", box, filter_, rounding="half-even", divide=True))
        if box[0] < height or box[1] < width:  # torchvision's crop pads with black
            steps.append(Pad(size))
    return (*steps, Crop(size), *TO_UNIT, *normalise(mean, std), Layout("chw"))
