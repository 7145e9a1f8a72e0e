"""A recipe as timm or torchvision themselves compute it."""

from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import PIL
import timm
import torch
import torchvision
from PIL import Image, ImageOps
from timm.data import create_transform
from torchvision.transforms import InterpolationMode, functional

from tensormill.recipes.check import OPERATORS
from tensormill.recipes.resolve import with_timm_changes
from tensormill.recipes.steps import Arithmetic, Cast, Crop, Decode, Layout, Recipe, Resize, Step
from tensormill.recipes.timm_lookup import timm_settings
from tensormill.recipes.timm_steps import TIMM_DEFAULTS
from tensormill.scoring.counterpart import counterpart

VERSIONS = {
    "timm": timm.__version__,
    "torch": str(torch.__version__),
    "torchvision": torchvision.__version__,
    "pillow": PIL.__version__,
}
_TRESNET = {**TIMM_DEFAULTS, "interpolation": "bilinear", "mean": (0, 0, 0), "std": (1, 1, 1)}

Image.MAX_IMAGE_PIXELS = None  # the export has applied limits.image_pixels


def reference(spec: Mapping[str, Any], recipe: Recipe) -> Callable[[Path], Any]:
    """A function from an image file to its tensor, as a NumPy array."""
    if counterpart(spec, recipe) == "torchvision":
        return lambda path: _by_torchvision(recipe, Image.open(path))
    settings = _TRESNET
    if "timm" in spec:
        settings, left = with_timm_changes(timm_settings(**spec["timm"]), spec["changes"])
        settings = reduce(lambda old, changes: old | changes, left, settings)
    transform = create_transform(**{key: settings[key] for key in TIMM_DEFAULTS})
    return lambda path: transform(Image.open(path).convert("RGB")).numpy()


def _by_torchvision(recipe: Recipe, image: Any) -> Any:
    return reduce(_torchvision_step, recipe, image).contiguous().numpy()


def _torchvision_step(image: Any, step: Step) -> Any:
    match step:
        case Decode():
            image = ImageOps.exif_transpose(image) if step.exif else image
            image = image.convert("L" if step.color == "grey" else "RGB")
            return Image.merge("RGB", image.split()[::-1]) if step.color == "bgr" else image
        case Resize():
            size = step.size if step.rule == "stretch" else step.size[0]
            return functional.resize(image, size, InterpolationMode(step.filter))
        case Crop() if step.rounding == "half-even":
            return functional.center_crop(image, step.size)
        case Crop():
            top, left = (image.height - step.size[0]) // 2, (image.width - step.size[1]) // 2
            return functional.crop(image, top, left, *step.size)
    return _tensor_step(
        functional.pil_to_tensor(image) if isinstance(image, Image.Image) else image, step
    )


def _tensor_step(tensor: Any, step: Step) -> Any:
    match step:
        case Cast():
            return tensor.to(getattr(torch, step.dtype))
        case Arithmetic():
            values = torch.tensor(step.values, dtype=tensor.dtype).view(-1, 1, 1)
            return OPERATORS[step.operator](tensor, values)
        case Layout("hwc"):
            return tensor.permute(1, 2, 0)
    return tensor
