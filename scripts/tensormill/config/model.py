"""The whole of config.yaml."""

from collections.abc import Iterator
from typing import Any

from tensormill.config.fields import ByteCount, Count, Name, Section
from tensormill.config.images import Dataset
from tensormill.config.meta import MetaDataset
from tensormill.config.ocr import Preflight
from tensormill.config.publish import Publication
from tensormill.config.recipes import Recipe, no_such_recipe, recipe_problems, recipe_spec
from tensormill.config.scores import Score, score_problems
from tensormill.config.storage import StorageSection
from tensormill.config.train import Train
from tensormill.config.weights import Conversion
from tensormill.pictures.limits import DEFAULT_MAX_PIXELS
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.providers import provider_of
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location


class Limits(Section):
    """Input past these is refused."""

    unpacked_bytes: ByteCount = SourceLimits.unpacked_bytes
    """In one archive: a number of bytes, or a size such as 500 GB."""
    entries: Count = SourceLimits.entries
    """Files and folders in one archive or folder."""
    image_pixels: Count = DEFAULT_MAX_PIXELS
    """In one image, before and after resizing."""

    def of_sources(self) -> SourceLimits:
        return SourceLimits(self.unpacked_bytes, self.entries)


class Config(Section):
    """tensormill's config.yaml. Every section is optional."""

    images: dict[Name, Dataset] = {}
    """Datasets for the prep_bin target, by name."""
    recipes: dict[Name, Recipe] = {}
    """Your own recipes, by name."""
    scores: dict[Name, Score] = {}
    """Accuracy of models and devices on the exports, by name."""
    weights: dict[Name, Conversion] = {}
    """Checkpoints for the weights target, by name."""
    meta: dict[Name, MetaDataset] = {}
    """MetaD2A data folders for the meta target, by name."""
    ocr: dict[Name, Preflight] = {}
    """PaddleOCR fine-tunings for the ocr target, by name."""
    train: dict[Name, Train] = {}
    """Commands for the train target, by name."""
    publish: dict[Name, Publication] = {}
    """Result folders for the publish target, by name."""
    storage: StorageSection = StorageSection()
    limits: Limits = Limits()

    def locations(self) -> Iterator[tuple[str, Location]]:
        """Every location, with the path of its key."""
        for section in ("images", "scores", "meta", "ocr", "train"):
            for name, entry in getattr(self, section).items():
                yield from ((f"{section}.{name}.{key}", one) for key, one in entry.locations())

    def exports(self) -> list[tuple[str, str]]:
        """Each dataset with each of its recipes."""
        return [(name, recipe) for name, one in self.images.items() for recipe in one.recipes]

    def export_settings(self, dataset: str, recipe: str) -> dict[str, Any]:
        """What decides one result folder, as its manifest records it."""
        settings = self.images[dataset].model_dump(exclude={"recipes", "shards", "parity"})
        spec = recipe_spec(recipe, self.recipes)
        provided = provider.settings(spec) if (provider := provider_of(spec)) else {"timm": None}
        return settings | {"recipe": recipe, **provided}

    def problems(self) -> Iterator[str]:
        """What no one value shows: dangling names and impossible recipes."""
        yield from recipe_problems(self.recipes)
        yield from score_problems(self.scores, list(map("/".join, self.exports())))
        for name, dataset in self.images.items():
            for place, recipe in enumerate(dataset.recipes):
                key = f"images.{name}.recipes[{place}]"
                if recipe not in PRESETS and recipe not in self.recipes:
                    yield f"{key}: {no_such_recipe(recipe, self.recipes)}"
                elif recipe in dataset.recipes[:place]:
                    yield f"{key}: '{recipe}' is listed twice. Remove one."


def editor_schema() -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **Config.model_json_schema()}
