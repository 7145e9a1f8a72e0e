"""The whole of config.yaml."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tensormill.config.fields import ByteCount, Count, Name, Section
from tensormill.config.images import Dataset
from tensormill.core.phrases import did_you_mean
from tensormill.images.limits import DEFAULT_MAX_PIXELS
from tensormill.images.recipe import PRESETS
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
    limits: Limits = Limits()

    def locations(self) -> Iterator[tuple[str, Location]]:
        """Every location, with the path of its key."""
        for name, dataset in self.images.items():
            yield f"images.{name}.source", dataset.source.plain()

    def export_settings(self, dataset: str, recipe: str) -> dict[str, Any]:
        """What decides one result folder, as its manifest records it."""
        settings = self.images[dataset].model_dump(exclude={"recipes", "shards"})
        return settings | {"recipe_name": recipe, "recipe": asdict(PRESETS[recipe])}

    def dangling_names(self) -> Iterator[str]:
        for name, dataset in self.images.items():
            for place, recipe in enumerate(dataset.recipes):
                key = f"images.{name}.recipes[{place}]"
                if recipe not in PRESETS:
                    remedy = did_you_mean(recipe, PRESETS) or f" There are: {', '.join(PRESETS)}."
                    yield f"{key}: there is no recipe '{recipe}'.{remedy}"
                elif recipe in dataset.recipes[:place]:
                    yield f"{key}: '{recipe}' is listed twice. Remove one."


def editor_schema() -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **Config.model_json_schema()}
