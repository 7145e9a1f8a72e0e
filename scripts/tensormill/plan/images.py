"""What the plan of an export needs to know of images."""

from collections.abc import Mapping
from typing import Any

from tensormill.config.images import Dataset
from tensormill.config.model import Config
from tensormill.plan.exports import KindPlan
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import uses_opencv

_TEXT_FILES = (".txt", ".csv", ".tsv", ".json")


class Images(KindPlan):
    name = "images"
    envs: Mapping[str, str] = {"pillow": "images", "opencv": "opencv"}

    def __init__(self, config: Config) -> None:
        self._config = config

    def datasets(self) -> Mapping[str, Dataset]:
        return self._config.images

    def family(self, spec: Mapping[str, Any]) -> str:
        return "opencv" if uses_opencv(resolve(spec)) else "pillow"

    def options(self) -> dict[str, Any]:
        return {"max_pixels": self._config.limits.image_pixels}

    def label_env(self, dataset: Dataset) -> str:
        # Only a devkit needs SciPy, and only what is not a text file can be one.
        names = (one.inside or one.url for one in dataset.label_locations().values())
        return "images" if all(name.lower().endswith(_TEXT_FILES) for name in names) else "devkit"
