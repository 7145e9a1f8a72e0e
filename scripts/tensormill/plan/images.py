"""The steps from a staged dataset to a result folder of tensors."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tensormill.config.images import Dataset
from tensormill.config.model import Config
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.records import read_json
from tensormill.images.gather import TALLY
from tensormill.images.recipe import PRESETS
from tensormill.images.result_files import BIN
from tensormill.plan.host import Host
from tensormill.plan.sources import DEMO, SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step

DEMO_IMAGES = f"{DEMO}/shapes.zip"
LISTING = "work/images/{dataset}/listing"
LABELS = "work/images/{dataset}/labels"
SHARD = "work/images/{dataset}/recipes/{recipe}/shard-{shard}-of-{shards}"
GATHERED = "work/images/{dataset}/recipes/{recipe}/gathered"
RESULT = "results/images/{dataset}/{recipe}"


class ImagePlan(StagePlan):
    target, section = "prep_bin", "images"

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources

    def results(self) -> list[str]:
        return [
            f"{RESULT}/{MANIFEST}".format(dataset=name, recipe=recipe)
            for name, dataset in self._config.images.items()
            for recipe in dataset.recipes
        ]

    def staged(self, dataset: str, **_: str) -> str:
        return self._sources.staged(self._dataset(dataset).source.plain())

    def shards(self, dataset: str, recipe: str) -> list[str]:
        count = self._dataset(dataset).shards
        return [
            SHARD.format(dataset=dataset, recipe=recipe, shard=shard, shards=count)
            for shard in range(1, count + 1)
        ]

    def listing(self, dataset: str) -> Step:
        source = self._dataset(dataset).source.plain()
        settings = {"inside": source.inside, "most_entries": self._config.limits.entries}
        output = LISTING.format(dataset=dataset)
        return self._step("list_images", "images", output, settings, self._sources.step_of(source))

    def labels(self, dataset: str) -> Step:
        settings = {"use_folders": self._dataset(dataset).labels is None}
        output = LABELS.format(dataset=dataset)
        return self._step("label_images", "images", output, settings, self.listing(dataset))

    def shard(self, dataset: str, recipe: str, shard: str = "1", shards: str = "1") -> Step:
        """All shards of an export share a fingerprint, since the bytes never depend on them."""
        settings = {
            "inside": self._dataset(dataset).source.inside,
            "recipe": self._recipe(dataset, recipe),
            "max_pixels": self._config.limits.image_pixels,
        }
        output = SHARD.format(dataset=dataset, recipe=recipe, shard=shard, shards=shards)
        return replace(
            self._step("export_shard", "images", output, settings, self.listing(dataset)),
            arrangements={
                "name": f"{dataset}/{recipe}",
                "shard": int(shard),
                "shards": int(shards),
            },
        )

    def gathered(self, dataset: str, recipe: str) -> Step:
        result = self._host.path(RESULT.format(dataset=dataset, recipe=recipe))
        output = GATHERED.format(dataset=dataset, recipe=recipe)
        settings = {"skip": self._dataset(dataset).on_error == "skip"}
        return replace(
            self._step("gather_tensors", "images", output, settings, self.shard(dataset, recipe)),
            arrangements={"result": str(result)},
            is_damaged=lambda: _tensors_differ(result, self._host.path(output)),
        )

    def result(self, dataset: str, recipe: str) -> Step:
        output = f"{RESULT}/{MANIFEST}".format(dataset=dataset, recipe=recipe)
        before = self.gathered(dataset, recipe), self.labels(dataset)
        settings = self._config.export_settings(dataset, recipe)
        return self._step("describe_export", "images", output, settings, *before)

    def demo(self) -> Step:
        return self._step("make_demo_images", "images", DEMO_IMAGES, {})

    def _dataset(self, name: str) -> Dataset:
        return self._entry(self._config.images, name)

    def _recipe(self, dataset: str, name: str) -> dict[str, Any]:
        if name not in self._dataset(dataset).recipes:
            raise UserError(f"images.{dataset}.recipes does not list {name}. Add it there.")
        return asdict(PRESETS[name])


def _tensors_differ(result: Path, gathered: Path) -> bool:
    """Whether a .bin file has been deleted from, or added to, a folder that we filled."""
    names = os.listdir(result / BIN) if (result / BIN).is_dir() else []
    present = {f"{BIN}/{name}" for name in names if name.endswith(".bin")}
    try:
        listed = Manifest.read(result).outputs
    except UserError:
        tally = gathered / TALLY
        return tally.exists() and len(present) != read_json(tally)["exported"]
    return present != {name for name in listed if name.startswith(f"{BIN}/")}
