"""The steps from a staged dataset to a result folder of tensors."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tensormill.config.images import LABEL_KEYS, Dataset
from tensormill.config.model import Config
from tensormill.config.recipes import recipe_spec
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, REPORT, Manifest
from tensormill.core.records import read_json
from tensormill.images.gather import TALLY
from tensormill.images.result_files import BIN
from tensormill.plan.host import Host
from tensormill.plan.sources import DEMO, SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import uses_opencv

DEMO_IMAGES = f"{DEMO}/shapes.zip"
TIMM = "work/timm/{recipe}"
LISTING = "work/images/{dataset}/listing"
LABELS = "work/images/{dataset}/labels"
PREPARED = "work/images/{dataset}/recipes/{recipe}/prepared"
SHARD = "work/images/{dataset}/recipes/{recipe}/shard-{shard}-of-{shards}"
GATHERED = "work/images/{dataset}/recipes/{recipe}/gathered"
RESULT = "results/images/{dataset}/{recipe}"
_TEXT_FILES = (".txt", ".csv", ".tsv", ".json")


class ImagePlan(StagePlan):
    target, section = "prep_bin", "images"

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources
        self._any_shard = cache(self._shard_work)  # asked for once for every shard

    def results(self) -> list[str]:
        return [
            f"{RESULT}/{file}".format(dataset=dataset, recipe=recipe)
            for dataset, recipe in self._config.exports()
            for file in (MANIFEST, REPORT)
        ]

    def staged(self, dataset: str, **_: str) -> str:
        return self._sources.staged(self._dataset(dataset).source.plain())

    def staged_labels(self, dataset: str, key: str) -> list[str]:
        location = self._dataset(dataset).label_locations().get(key)
        return [self._sources.staged(location)] if location else []

    def timm_settings(self, dataset: str, recipe: str) -> list[str]:
        return [TIMM.format(recipe=recipe)] if "timm" in self.spec(dataset, recipe) else []

    def shards(self, dataset: str, recipe: str) -> list[str]:
        count = self._dataset(dataset).shards
        return [
            SHARD.format(dataset=dataset, recipe=recipe, shard=shard, shards=count)
            for shard in range(1, count + 1)
        ]

    def spec(self, dataset: str, recipe: str) -> dict[str, Any]:
        if recipe not in self._dataset(dataset).recipes:
            raise UserError(f"images.{dataset}.recipes does not list {recipe}. Add it there.")
        return recipe_spec(recipe, self._config.recipes)

    def demo(self) -> Step:
        return self._step("make_demo_images", "images", DEMO_IMAGES, {})

    def timm(self, recipe: str) -> Step:
        settings = recipe_spec(recipe, self._config.recipes)["timm"]
        return self._step("ask_timm", "torch", TIMM.format(recipe=recipe), settings)

    def listing(self, dataset: str) -> Step:
        source = self._dataset(dataset).source.plain()
        settings = {"inside": source.inside, "most_entries": self._config.limits.entries}
        output = LISTING.format(dataset=dataset)
        return self._step("list_images", "images", output, settings, self._sources.step_of(source))

    def labels(self, dataset: str) -> Step:
        section = self._dataset(dataset)
        given = section.label_locations().values()
        # Only a devkit needs SciPy, and only what is not a text file can be one.
        texts = all((one.inside or one.url).lower().endswith(_TEXT_FILES) for one in given)
        return self._step(
            *("label_images", "images" if texts else "devkit", LABELS.format(dataset=dataset)),
            section.model_dump(include=LABEL_KEYS),
            *(self.listing(dataset), *map(self._sources.step_of, given)),
        )

    def prepared(self, dataset: str, recipe: str) -> Step:
        spec, output = self.spec(dataset, recipe), PREPARED.format(dataset=dataset, recipe=recipe)
        before = [self.listing(dataset), *([self.timm(recipe)] if "timm" in spec else [])]
        step = self._step("prepare_export", "images", output, {"spec": spec}, *before)
        with_npy = "npy" in self._dataset(dataset).outputs
        return replace(step, arrangements={"name": f"{dataset}/{recipe}", "with_npy": with_npy})

    def shard(self, dataset: str, recipe: str, shard: str, shards: str) -> Step:
        """All shards of an export share a fingerprint, since the bytes never depend on them."""
        output = SHARD.format(dataset=dataset, recipe=recipe, shard=shard, shards=shards)
        share = {"name": f"{dataset}/{recipe}", "shard": int(shard), "shards": int(shards)}
        work = self._any_shard(dataset, recipe)
        return replace(work, output=self._host.path(output), arrangements=share)

    def _shard_work(self, dataset: str, recipe: str) -> Step:
        env = "opencv" if uses_opencv(resolve(self.spec(dataset, recipe))) else "images"
        settings = {
            "inside": self._dataset(dataset).source.inside,
            "max_pixels": self._config.limits.image_pixels,
        }
        return self._step("export_shard", env, SHARD, settings, self.prepared(dataset, recipe))

    def gathered(self, dataset: str, recipe: str) -> Step:
        result = self._host.path(RESULT.format(dataset=dataset, recipe=recipe))
        output = GATHERED.format(dataset=dataset, recipe=recipe)
        settings = {"skip": self._dataset(dataset).on_error == "skip"}
        shards = self._any_shard(dataset, recipe)
        return replace(
            self._step("gather_tensors", "images", output, settings, shards),
            arrangements={"result": str(result)},
            is_damaged=lambda: _tensors_differ(result, self._host.path(output)),
        )

    def result(self, dataset: str, recipe: str) -> Step:
        output = f"{RESULT}/{MANIFEST}".format(dataset=dataset, recipe=recipe)
        before = self.gathered(dataset, recipe), self.labels(dataset)
        settings = self._config.export_settings(dataset, recipe)
        return self._step("describe_export", "images", output, settings, *before)

    def report(self, dataset: str, recipe: str) -> Step:
        output = f"{RESULT}/{REPORT}".format(dataset=dataset, recipe=recipe)
        settings = {"title": f"{dataset}/{recipe}", "results": str(self._host.path("results"))}
        return self._step("write_report", "images", output, settings)

    def _dataset(self, name: str) -> Dataset:
        return self._entry(self._config.images, name)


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
