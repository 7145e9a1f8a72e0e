"""The steps from a staged dataset to a result folder of tensors."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tensormill.config.images import LABEL_KEYS, Dataset
from tensormill.config.model import Config
from tensormill.config.recipes import recipe_spec
from tensormill.core.errors import UserError
from tensormill.core.file_states import state_of_files
from tensormill.core.manifest import MANIFEST, REPORT, Manifest
from tensormill.core.records import read_json
from tensormill.images.result_files import BIN, TALLY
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
PREPARED = "work/images/{dataset}/{decoder}/prepared"
SHARD = "work/images/{dataset}/{decoder}/shard-{shard}-of-{shards}"
GATHERED = "work/images/{dataset}/recipes/{recipe}/gathered"
RESULT = "results/images/{dataset}/{recipe}"
_ENVS = {"pillow": "images", "opencv": "opencv"}
_TEXT_FILES = (".txt", ".csv", ".tsv", ".json")


class ImagePlan(StagePlan):
    target, section = "prep_bin", "images"
    work_folders = (TIMM, LISTING, LABELS, PREPARED, SHARD, GATHERED)

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources
        self._any_shard = cache(self._shard_work)  # asked for once for every shard
        self._method = cache(self._recipe_work)
        self._decoder = cache(self._decoder_of)  # each recipe asks for all the others'
        self.gathered = cache(self._gathering)  # it looks at every tensor, so once is enough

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

    def all_timm_settings(self, dataset: str, decoder: str) -> list[str]:
        family = self._family(dataset, decoder)
        return [path for recipe in family for path in self.timm_settings(dataset, recipe)]

    def shards(self, dataset: str, recipe: str) -> list[str]:
        """None for a recipe that is done while another is not, or it would be rerun with them."""
        decoder, count = self._decoder(dataset, recipe), self._dataset(dataset).shards
        self._host.ignore_changed_inputs(self.gathered(dataset, recipe).output)
        done = {one: self._is_done(dataset, one) for one in self._family(dataset, decoder)}
        if done[recipe] and not all(done.values()):
            return []
        return [
            SHARD.format(dataset=dataset, decoder=decoder, shard=shard, shards=count)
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

    def prepared(self, dataset: str, decoder: str) -> Step:
        """It sorts the samples into done and to do, for all the recipes that share an env."""
        recipes = self._family(dataset, decoder)
        methods = (self._method(dataset, recipe) for recipe in recipes)
        output = PREPARED.format(dataset=dataset, decoder=decoder)
        step = self._step("prepare_export", _ENVS[decoder], output, {"recipes": recipes}, *methods)
        arrangements = {
            "targets": [self._target(dataset, recipe) for recipe in recipes],
            "inside": self._dataset(dataset).source.inside,
            "with_npy": "npy" in self._dataset(dataset).outputs,
        }
        return replace(step, arrangements=arrangements)

    def shard(self, dataset: str, decoder: str, shard: str, shards: str) -> Step:
        """All shards of an export share a fingerprint, since the bytes never depend on them."""
        output = SHARD.format(dataset=dataset, decoder=decoder, shard=shard, shards=shards)
        share = {"name": dataset, "shard": int(shard), "shards": int(shards)}
        work = self._any_shard(dataset, decoder)
        return replace(work, output=self._host.path(output), arrangements=share)

    def _shard_work(self, dataset: str, decoder: str) -> Step:
        before = self.prepared(dataset, decoder)
        return self._step("export_shard", _ENVS[decoder], SHARD, self._reading(dataset), before)

    def _recipe_work(self, dataset: str, recipe: str) -> Step:
        """One recipe's part in the shards, which no other recipe has a say in."""
        spec = self.spec(dataset, recipe)
        before = [self.listing(dataset), *([self.timm(recipe)] if "timm" in spec else [])]
        settings = {"spec": spec, **self._reading(dataset)}
        env = _ENVS[self._decoder(dataset, recipe)]
        return self._step("export_shard", env, SHARD, settings, *before)

    def _gathering(self, dataset: str, recipe: str) -> Step:
        output = GATHERED.format(dataset=dataset, recipe=recipe)
        target = self._target(dataset, recipe)
        settings = {"skip": self._dataset(dataset).on_error == "skip", **self._reading(dataset)}
        env = _ENVS[self._decoder(dataset, recipe)]
        return replace(
            self._step("gather_tensors", env, output, settings, self._method(dataset, recipe)),
            arrangements={"target": target},
            is_damaged=cache(lambda: _is_damaged(Path(target["result"]), self._host.path(output))),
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

    def _target(self, dataset: str, recipe: str) -> dict[str, Any]:
        """For `Target.from_plan`."""
        spec, path = self.spec(dataset, recipe), self._host.path
        program = self._program("export_shard", _ENVS[self._decoder(dataset, recipe)])
        return {
            "name": recipe,
            "spec": spec,
            "timm": str(path(TIMM.format(recipe=recipe))) if "timm" in spec else None,
            "result": str(path(RESULT.format(dataset=dataset, recipe=recipe))),
            "ledgers": str(path(GATHERED.format(dataset=dataset, recipe=recipe)).parent),
            "program": f"{program} {self._config.limits.image_pixels}",
        }

    def _reading(self, dataset: str) -> dict[str, Any]:
        inside = self._dataset(dataset).source.inside
        return {"inside": inside, "max_pixels": self._config.limits.image_pixels}

    def _decoder_of(self, dataset: str, recipe: str) -> str:
        return "opencv" if uses_opencv(resolve(self.spec(dataset, recipe))) else "pillow"

    def _family(self, dataset: str, decoder: str) -> list[str]:
        recipes = dict.fromkeys(self._dataset(dataset).recipes)
        return sorted(one for one in recipes if self._decoder(dataset, one) == decoder)

    def _is_done(self, dataset: str, recipe: str) -> bool:
        step = self.gathered(dataset, recipe)
        return step.output.exists() and not step.is_stale()

    def _dataset(self, name: str) -> Dataset:
        return self._entry(self._config.images, name)


def _is_damaged(result: Path, gathered: Path) -> bool:
    """Whether a .bin file has been edited in, deleted from or added to a folder that we filled."""
    with suppress(OSError, ValueError):
        return bool(read_json(gathered / TALLY)["tensors"] != state_of_files(result / BIN, ".bin"))
    try:
        listed = Manifest.read(result).outputs
    except UserError:
        return False
    # With work/ freed, the manifest is all there is to go by.
    names = os.listdir(result / BIN) if (result / BIN).is_dir() else []
    present = {f"{BIN}/{name}" for name in names if name.endswith(".bin")}
    if present != {name for name in listed if name.startswith(f"{BIN}/")}:
        return True
    sealed = (result / MANIFEST).stat().st_mtime_ns
    return any(os.lstat(f"{result}/{name}").st_mtime_ns > sealed for name in present)
