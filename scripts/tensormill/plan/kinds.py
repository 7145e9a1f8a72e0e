"""What the plan of an export needs to know of each kind of sample."""

from collections.abc import Mapping
from typing import Any

from tensormill.config.datasets import Dataset
from tensormill.plan.exports import KindPlan
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import uses

_TEXT_FILES = (".txt", ".csv", ".tsv", ".json", ".jsonl")


class Images(KindPlan):
    name = "images"
    envs: Mapping[str, str] = {
        "pillow": "images",
        "opencv": "opencv",
        "tensorflow": "tensorflow",
        "huggingface": "torch",
        "python": "images",
    }

    def backend(self, spec: Mapping[str, Any]) -> str:
        if not (recipe := resolve(spec)):
            return super().backend(spec)
        return next((one for one in ("opencv", "tensorflow") if uses(recipe, one)), "pillow")

    def options(self) -> dict[str, Any]:
        return {"max_pixels": self._config.limits.image_pixels}

    def label_env(self, dataset: Dataset) -> str:
        # Only MATLAB files, such as the devkit's, need SciPy.
        names = (one.inside or one.url for one in dataset.label_locations().values())
        return "images" if all(name.lower().endswith(_TEXT_FILES) for name in names) else "devkit"


class Texts(KindPlan):
    name = "texts"
    envs: Mapping[str, str] = {"huggingface": "sequences", "python": "sequences"}

    def label_env(self, dataset: Dataset) -> str:
        return "sequences"


class Audio(KindPlan):
    name = "audio"
    envs: Mapping[str, str] = {"audio": "sequences", "huggingface": "torch", "python": "sequences"}

    def label_env(self, dataset: Dataset) -> str:
        return "images"
