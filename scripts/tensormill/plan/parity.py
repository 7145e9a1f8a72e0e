"""The step that compares an export with what the model's own framework makes."""

from typing import Any

from tensormill.config.datasets import Dataset
from tensormill.config.model import Config
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST
from tensormill.parity.counterpart import counterpart
from tensormill.parity.requests import ParityRequest
from tensormill.plan.exports import ExportPlan
from tensormill.plan.host import Host
from tensormill.plan.providers import ProviderPlan
from tensormill.plan.resources import millions_exported
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.recipes.providers import has_steps
from tensormill.recipes.resolve import resolve
from tensormill.reports.checks import ReportedChecks

PASSED = f"results/parity/{{dataset}}/{{recipe}}/{MANIFEST}"  # a failed check writes none


class ParityPlan(StagePlan):
    target, section = "parity", "images"

    def __init__(
        self,
        host: Host,
        config: Config,
        sources: SourcePlan,
        exports: ExportPlan,
        providers: ProviderPlan,
    ) -> None:
        super().__init__(host, config)
        self._sources = sources
        self._exports = exports
        self._providers = providers

    def results(self) -> list[str]:
        results = []
        for dataset, recipe in self._config.exports():
            if self.can_check(recipe):
                results.append(PASSED.format(dataset=dataset, recipe=recipe))
                results += self._exports.result_files(*self._exports.names(dataset, recipe))
            elif has_steps(self._config.spec(recipe)):
                say(f"parity: {dataset}/{recipe} is left out: torchvision lacks its steps")
            else:
                say(f"parity: {dataset}/{recipe} is left out: it has no counterpart")
        return results

    def can_check(self, recipe: str) -> bool:
        spec = self._config.spec(recipe)
        return counterpart(spec, resolve(spec)) is not None

    def output_folders(self) -> list[str]:
        return [f"results/parity/{dataset}/{recipe}" for dataset, recipe in self._config.exports()]

    def targets(self) -> list[str]:
        if not self._config.exports():
            return super().targets()
        if results := self.results():
            return results
        raise UserError(
            "parity has no recipe that it can check. `tensormill diff` can take its place."
        )

    def step(self, dataset: str, recipe: str) -> Step:
        names = self._exports.names(dataset, recipe)
        spec = self._exports.spec(*names)
        if not self.can_check(recipe):
            raise UserError(
                f"timm and torchvision lack the steps of {recipe}. Use `tensormill diff`."
            )
        section = self._dataset(dataset)
        export = self._exports.result(*names)
        source = self._sources.staged_step(section.source.plain())
        resolving = self._providers.steps_for(recipe)
        output = PASSED.format(dataset=dataset, recipe=recipe)
        request = ParityRequest(
            spec=spec,
            seed=section.parity.seed,
            samples=self._sample_count(dataset),
            export=export.folder,
            source=source.folder,
            resolved_recipe=resolving[0].folder if resolving else None,
            out=self._folder(output),
            checks=ReportedChecks(
                self._host.path("results"), self._exports.scores_of(dataset, recipe)
            ),
        )
        return self._job(
            request,
            script="parity/check_parity.py",
            env="torch",
            output=output,
            reads=[export, source, *resolving],
        )

    def mem_mb(self, wildcards: Any, inputs: Any) -> float:
        return 1500 + 2000 * self._millions(wildcards)

    def runtime(self, wildcards: Any, inputs: Any) -> float:
        checks_all = self._sample_count(wildcards.dataset) is None
        minutes_per_million = 400 if checks_all else 5
        return 15 + minutes_per_million * self._millions(wildcards)

    def _millions(self, wildcards: Any) -> float:
        """Of samples in the export."""
        export = self._exports.result(*self._exports.names(wildcards.dataset, wildcards.recipe))
        return millions_exported(str(export.output))

    def _sample_count(self, dataset: str) -> int | None:
        """None for all."""
        count = self._dataset(dataset).parity.samples
        return None if str(count) == "all" else count

    def _dataset(self, name: str) -> Dataset:
        return self._exports.kinds[self._config.kind_of(name)].datasets[name]
