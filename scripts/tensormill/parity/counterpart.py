"""A recipe as a real framework computes it, for parity.

The plan asks which framework that is, so they are imported inside functions.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, BinaryIO

from tensormill.core.errors import UserError
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.providers import Json, step_provider_of
from tensormill.recipes.steps import Recipe
from tensormill.recipes.steps.base import Operation, ValueStep
from tensormill.recipes.timm_provider import timm_transform

_TRESNET = {"interpolation": "bilinear", "mean": (0, 0, 0), "std": (1, 1, 1)}
_MODULES = {"timm": "timm", "torch": "torch", "torchvision": "torchvision", "pillow": "PIL"}


def counterpart(spec: Json, recipe: Recipe) -> str | None:
    """The name of the framework that has this recipe's transform."""
    if not recipe:
        return "transformers" if "huggingface" in spec else None
    provider = step_provider_of(spec)
    if provider and provider.has_transform(spec):
        return provider.name
    if recipe == PRESETS["tresnet"].recipe:
        return "timm"
    return "torchvision" if _torchvision_operations(recipe) else None


def reference(spec: Json, recipe: Recipe) -> Callable[[BinaryIO], Any]:
    """A function from an image file to its tensor, as a NumPy array."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # the export has applied limits.image_pixels
    framework = counterpart(spec, recipe)
    if framework == "torchvision":
        operations = _torchvision_operations(recipe)
    elif provider := step_provider_of(spec):
        operations = [provider.transform(spec)]
    elif framework:
        operations = [timm_transform(_TRESNET)]
    else:
        raise UserError("timm and torchvision lack this recipe's steps. Use `tensormill diff`.")

    def transform(file: BinaryIO) -> Any:
        value: Any = Image.open(file)
        for operation in operations:
            value = operation(value)
        return value.contiguous().numpy()

    return transform


def versions() -> dict[str, str]:
    return {name: str(import_module(module).__version__) for name, module in _MODULES.items()}


def _torchvision_operations(recipe: Recipe) -> list[Operation]:
    """Empty unless it has every step: first those on a Pillow image, then those on a tensor."""
    operations: list[Operation] = []
    is_tensor = False
    for step in recipe:
        operation = step.torchvision()
        on_values = isinstance(step, ValueStep)
        if operation is None or (is_tensor and not on_values):
            return []
        if on_values and not is_tensor:
            operations.append(_to_tensor)
        operations.append(operation)
        is_tensor = on_values
    return operations


def _to_tensor(image: Any) -> Any:
    from torchvision.transforms import functional

    return functional.pil_to_tensor(image)
