"""The steps that resolve a recipe through its provider, and that fetch a score's model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tensormill.config.model import Config
from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import RECEIPT
from tensormill.plan.host import Host
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan, blaming
from tensormill.plan.step import Step
from tensormill.recipes import hub
from tensormill.recipes.providers import (
    PROVIDERS,
    WHOLE_MODEL,
    Provider,
    provider_of,
    read_resolved,
)
from tensormill.recipes.requests import ResolveRequest

RESOLVED = f"work/providers/{{recipe}}/{RECEIPT}"
MODEL = f"work/models/{{score}}/{RECEIPT}"


class ProviderPlan(StagePlan):
    """It has no results of its own. Exports and scores wait for its steps."""

    target, section = "stage", "recipes"
    work_folders = (RESOLVED, MODEL)

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources
        self.recipe = cache(self._recipe)  # many jobs wait for each
        self.model = cache(self._model)

    def results(self) -> list[str]:
        return []

    def downloads(self) -> list[str]:
        """Scores list their own models."""
        return [
            RESOLVED.format(recipe=recipe)
            for recipe in self._used_recipes()
            if "huggingface" in self._config.spec(recipe)
        ]

    def output_folders(self) -> list[str]:
        folders = [f"work/providers/{recipe}" for recipe in self._used_recipes()]
        return folders + [f"work/models/{score}" for score in self._config.scores]

    def steps_for(self, recipe: str) -> list[Step]:
        """The step that resolves the recipe, or none if it has no provider."""
        return [self.recipe(recipe)] if provider_of(self._config.spec(recipe)) else []

    def earlier_results(self, own: Sequence[str]) -> list[Path]:
        """Those whose manifests may record a hub model's revision, starting with a job's `own`."""
        return hub.results_in(self._host.path("results"), [self._host.path(path) for path in own])

    def _recipe(self, recipe: str) -> Step:
        if recipe not in self._used_recipes():
            raise UserError(f"no dataset uses the recipe {recipe}. Add it to one.")
        spec = self._config.spec(recipe)
        provider = provider_of(spec)
        if not provider:
            raise UserError(f"the recipe {recipe} has its own steps, so it needs no resolving.")
        exports = [
            f"results/{self._config.kind_of(dataset)}/{dataset}/{recipe}"
            for dataset, name in self._config.exports()
            if name == recipe
        ]
        with blaming(f"recipes.{recipe}"):
            return self._resolving(provider, spec, RESOLVED.format(recipe=recipe), exports)

    def _model(self, score: str, name: str) -> Step:
        """`name` is that of a model on the hub, or of a folder."""
        spec = {"huggingface": {"name": name, "kind": WHOLE_MODEL}, "options": {}}
        output = MODEL.format(score=score)
        with blaming(f"scores.{score}"):
            return self._resolving(
                PROVIDERS["huggingface"], spec, output, [f"results/scores/{score}"]
            )

    def _resolving(
        self, provider: Provider, spec: Mapping[str, Any], output: str, own_results: Sequence[str]
    ) -> Step:
        watched = [self._sources.watch(path) for path in provider.watched(spec)]
        request = ResolveRequest(
            provider=provider.name,
            spec=provider.request(spec),
            watched=value_digest(watched) if watched else None,
            out=self._folder(output),
            earlier_results=self.earlier_results(own_results),
        )
        step = self._job(
            request, script="recipes/resolve_recipe.py", env=provider.env(spec), output=output
        )
        return replace(step, is_damaged=lambda: _has_lost_its_path(step.folder))

    def _used_recipes(self) -> list[str]:
        return list(dict.fromkeys(recipe for _, recipe in self._config.exports()))


def _has_lost_its_path(folder: Path) -> bool:
    """A resolved recipe may name a conda env, which can be cleaned away."""
    try:
        path = read_resolved(folder).get("path")
    except (OSError, ValueError):
        return False
    return bool(path) and not Path(path).exists()
