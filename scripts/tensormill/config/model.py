"""The whole of config.yaml."""

from collections.abc import Iterator
from typing import Any

from tensormill.config.datasets import AudioDataset, Dataset, ImageDataset, TextDataset
from tensormill.config.meta import MetaDataset
from tensormill.config.ocr import Preflight
from tensormill.config.publish import Publication
from tensormill.config.recipes import (
    Recipe,
    no_such_recipe,
    recipe_problems,
    recipe_spec,
    why_unfit,
)
from tensormill.config.scores import Score, score_problems
from tensormill.config.storage import StorageSection
from tensormill.config.train import Train
from tensormill.config.weights import Conversion
from tensormill.fields import ByteCount, Count, Name, Section
from tensormill.image_io.limits import DEFAULT_MAX_PIXELS
from tensormill.recipes.presets import AUDIO_PRESETS, PRESETS
from tensormill.recipes.providers import provider_of
from tensormill.scoring.options import KINDS
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location

_FIRST_KEYS = ("source", "labels", "classes", "label_column", "unlabelled")
_KEYS_IF_SET = (
    "no_label",
    "target",
    "group",
    "pattern",
    "limit",
    "select",
    "select_where",
    "image_ids",
    "first_label",
    "multi_label",
    "class_order",
    "formats",
    "label_type",
)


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

    images: dict[Name, ImageDataset] = {}
    """Images for the prep_bin target, by name."""
    texts: dict[Name, TextDataset] = {}
    """Texts for the prep_bin target, by name."""
    audio: dict[Name, AudioDataset] = {}
    """Clips for the prep_bin target, by name."""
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
        for section in (*KINDS, "scores", "meta", "ocr", "train"):
            for name, entry in getattr(self, section).items():
                for key, location in entry.locations():
                    yield f"{section}.{name}.{key}", location
        for name, score in self.scores.items():
            if score.explain and score.explain.dumps:
                yield f"scores.{name}.explain.dumps", score.explain.dumps.plain()

    def datasets(self) -> Iterator[tuple[str, str, Dataset]]:
        """Each with its kind and its name."""
        for kind in KINDS:
            for name, dataset in getattr(self, kind).items():
                yield kind, name, dataset

    def kind_of(self, dataset: str) -> str:
        """The section that has it. A name that none has counts as one of images."""
        for kind in KINDS:
            if dataset in getattr(self, kind):
                return kind
        return "images"

    def exports(self) -> list[tuple[str, str]]:
        """Each dataset with each of its recipes."""
        return [
            (name, recipe) for _, name, dataset in self.datasets() for recipe in dataset.recipes
        ]

    def spec(self, recipe: str) -> dict[str, Any]:
        """The recipe's settings, for the kind of sample that uses it."""
        for kind, _, dataset in self.datasets():
            if recipe in dataset.recipes:
                return recipe_spec(recipe, self.recipes, kind)
        return recipe_spec(recipe, self.recipes, "images")

    def in_place(self, dataset: str) -> str | None:
        """How the names of its samples end, if those may stay in their archive."""
        section: Dataset = getattr(self, self.kind_of(dataset))[dataset]
        needs_paths = any("python" in self.spec(recipe) for recipe in section.recipes)
        if needs_paths or getattr(section, "pattern", None):
            return None
        return section.suffix

    def export_settings(self, dataset: str, recipe: str) -> dict[str, Any]:
        """What decides one result folder, as its manifest records it."""
        section = getattr(self, self.kind_of(dataset))[dataset]
        settings: dict[str, Any] = section.model_dump(exclude={"recipes", "shards", "parity"})
        # A report that is already published stays equal only with these keys, in this order.
        settings = {key: settings[key] for key in _FIRST_KEYS if key in settings} | settings
        for key in _KEYS_IF_SET:
            if settings.get(key) is None or settings[key] is False:
                settings.pop(key, None)
        if settings.get("missing") == "fail":
            del settings["missing"]
        if not settings["source"].get("also"):
            settings["source"].pop("also", None)
        settings |= {"recipe": recipe, "timm": None}
        spec = self.spec(recipe)
        provider = provider_of(spec)
        if provider:
            settings[provider.name] = provider.model(spec)
        return settings

    def problems(self) -> Iterator[str]:
        """What no one value shows: dangling names and impossible recipes."""
        in_recipes = list(recipe_problems(self.recipes))
        yield from in_recipes
        exports = {f"{name}/{recipe}": self.kind_of(name) for name, recipe in self.exports()}
        yield from score_problems(self.scores, exports)
        for kind, name, dataset in self.datasets():
            if self.kind_of(name) != kind:
                yield f"{kind}.{name}: `{self.kind_of(name)}` has that name too. Rename one."
            for index, recipe in enumerate(dataset.recipes):
                key = f"{kind}.{name}.recipes[{index}]"
                if recipe not in {*PRESETS, *AUDIO_PRESETS, *self.recipes}:
                    yield f"{key}: {no_such_recipe(recipe, self.recipes)}"
                elif recipe in dataset.recipes[:index]:
                    yield f"{key}: '{recipe}' is listed twice. Remove one."
                elif not in_recipes:  # a faulty recipe has no spec to judge
                    cause = self._why_unfit(recipe, kind)
                    if cause:
                        yield f"{key}: '{recipe}' {cause}."

    def _why_unfit(self, recipe: str, kind: str) -> str | None:
        spec = recipe_spec(recipe, self.recipes, kind)
        if spec != self.spec(recipe):
            return "serves another section too. Give each a recipe of its own"
        return why_unfit(spec, kind)


def editor_schema() -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **Config.model_json_schema()}
