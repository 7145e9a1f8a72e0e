"""Trying the other of transformers' two back ends on a few images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensormill.recipes import hub
from tensormill.recipes.check import PIXEL_VALUES


def other_backend(recipe: Mapping[str, Any]) -> str:
    return "torchvision" if recipe["backend"] == "pil" else "pil"


def write_tensors(recipe: Mapping[str, Any], model: str, images: Sequence[str], out: Path) -> None:
    """To 0.npy and so on, as a plain script would make them. `model` is a folder or on the hub."""
    from tensormill.recipes import processors  # transformers is slow to import

    folder = hub.files_of(hub.fetch(model, out, with_weights=False), out)
    process = processors.image_processor(folder, recipe)
    for number, path in enumerate(images):
        tensors = processors.chosen(process(Image.open(path).convert("RGB")), recipe)
        np.save(out / f"{number}.npy", tensors[PIXEL_VALUES])
