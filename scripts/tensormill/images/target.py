"""One recipe's export of a dataset: its steps, where its tensors are, and what is known of them."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tensormill.core.atomic import link_or_copy, partial_path, remove
from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.file_states import exact_state
from tensormill.core.records import read_json
from tensormill.images.listing import Sample
from tensormill.images.outcomes import Follower, Outcome, surviving_outcomes
from tensormill.images.result_files import BIN
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import Recipe, RecipeError, from_json, to_json, uses_opencv

RECIPE, TIMM_SETTINGS = "recipe.json", "timm.json"
LEDGERS = "ledger-*.jsonl"


@dataclass(frozen=True)
class Target:
    """Its ledger holds the last export's outcomes, and outlives the jobs that Snakemake reruns.

    Nothing in a ledger is believed unless the files still have the states or digests it gives.
    """

    name: str
    recipe: Recipe
    versions: Mapping[str, str]
    result: Path
    ledger: Path

    @classmethod
    def of(
        cls,
        name: str,
        spec: Mapping[str, Any],
        timm: Mapping[str, Any] | None,
        result: Path,
        ledgers: Path,
        program: str = "",
    ) -> "Target":
        """`program` stands for all else that decides the bytes, such as our own code."""
        try:
            recipe = resolve(spec, timm)
        except RecipeError as error:
            raise UserError(f"{name}: {error}.") from None
        versions = _versions(recipe) | ({"timm": timm["timm"]} if timm else {})
        method = value_digest([to_json(recipe), versions, program])[:16]
        return cls(name, recipe, versions, result, ledgers / LEDGERS.replace("*", method))

    @classmethod
    def from_plan(cls, settings: Mapping[str, Any]) -> "Target":
        timm = settings["timm"] and read_json(Path(settings["timm"], TIMM_SETTINGS))
        result, ledgers = Path(settings["result"]), Path(settings["ledgers"])
        return cls.of(
            settings["name"], settings["spec"], timm, result, ledgers, settings["program"]
        )

    @cached_property
    def tensors(self) -> Path:
        """bin/, or else where its tensors wait while it is unfinished."""
        final = self.result / BIN
        return final if final.exists() else partial_path(final)

    @cached_property
    def part(self) -> str:
        """The name of its folder in a shard."""
        return f"{self.name[:100]}-{self.ledger.stem}"

    def earlier(self) -> Follower:
        return Follower(surviving_outcomes(self.ledger))

    def keep_ledger(self, outcomes: Path) -> None:
        self.ledger.parent.mkdir(parents=True, exist_ok=True)
        remove(*self.ledger.parent.glob(LEDGERS))
        link_or_copy(outcomes, self.ledger)


def is_current(outcome: Outcome, sample: Sample, source_state: str | None, folder: Path) -> bool:
    """Whether `folder` surely holds this sample's tensor, as `outcome` describes it."""
    return (
        "tensor" in outcome
        and (outcome["stem"], outcome["source_state"]) == (sample["stem"], source_state)
        and outcome["tensor_state"] == exact_state(f"{folder}/{sample['stem']}.bin")
    )


def read_recipe(folder: Path) -> Recipe:
    return from_json(read_json(folder / RECIPE)["steps"])


def _versions(recipe: Recipe) -> dict[str, str]:
    import numpy
    import PIL.features

    versions = {
        "python": platform.python_version(),
        "numpy": numpy.__version__,
        "pillow": PIL.__version__,
        "libjpeg-turbo": PIL.features.version("libjpeg_turbo") or "none",
    }
    if uses_opencv(recipe):
        from tensormill.recipes import opencv

        versions["opencv"] = opencv.VERSION
    return versions
