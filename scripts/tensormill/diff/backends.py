"""The job that tries the other of transformers' two back ends on a few images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensormill.core.request import Request
from tensormill.image_io.decode import lift_pillows_limits
from tensormill.recipes import hub
from tensormill.recipes.check import PIXEL_VALUES


@dataclass(frozen=True, kw_only=True)
class ProcessorRequest(Request):
    recipe: dict[str, Any]
    model: str  # a folder, or a name on the hub
    images: list[Path]
    out: Path

    def tensor_files(self) -> list[Path]:
        """One for each of the images."""
        return [self.out / f"{index}.npy" for index in range(len(self.images))]


def run_processor(request: ProcessorRequest) -> None:
    """Write the tensors that a plain script would make."""
    from tensormill.recipes import processors  # transformers is slow to import

    lift_pillows_limits()
    fetched = hub.fetch(request.model, request.out, with_weights=False)
    process = processors.image_processor(hub.files_of(fetched, request.out), request.recipe)
    for image, out in zip(request.images, request.tensor_files(), strict=True):
        tensors = processors.chosen(process(Image.open(image).convert("RGB")), request.recipe)
        np.save(out, tensors[PIXEL_VALUES])
