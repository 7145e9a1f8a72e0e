"""The steps that prove an export: its report, its parity check and its scores."""

from dataclasses import replace
from typing import Any

from tensormill.config.model import Config
from tensormill.config.scores import Score
from tensormill.core.console import say
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, REPORT
from tensormill.plan.host import Host
from tensormill.plan.images import GATHERED, RESULT, ImagePlan
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.recipes.resolve import resolve
from tensormill.scoring.counterpart import counterpart

PARITY_RESULT = "results/parity/{dataset}/{recipe}"
OUTPUTS = "work/scores/{score}"
SCORE_RESULT = "results/scores/{score}"
_MOST_THREADS, _THREADS_ON_A_CLUSTER = 16, 4


class ParityPlan(StagePlan):
    target, section = "parity", "images"

    def __init__(self, host: Host, config: Config, images: ImagePlan) -> None:
        super().__init__(host, config)
        self._images = images

    def results(self) -> list[str]:
        results = []
        for dataset, recipe in self._config.exports():
            spec = self._images.spec(dataset, recipe)
            if counterpart(spec, resolve(spec)):
                results.append(f"{PARITY_RESULT}/{MANIFEST}".format(dataset=dataset, recipe=recipe))
                results.append(f"{RESULT}/{REPORT}".format(dataset=dataset, recipe=recipe))
            else:
                say(f"parity: {dataset}/{recipe} is left out: torchvision lacks its steps")
        return results

    def targets(self) -> list[str]:
        if not self._config.images:
            return super().targets()
        if results := self.results():
            return results
        raise UserError(
            "parity has no recipe that it can check. `tensormill diff` can take its place."
        )

    def minutes_a_million(self, dataset: str, **_: str) -> float:
        return 400 if str(self._config.images[dataset].parity.samples) == "all" else 5

    def parity(self, dataset: str, recipe: str) -> Step:
        spec, chosen = self._images.spec(dataset, recipe), self._config.images[dataset].parity
        if counterpart(spec, resolve(spec)) is None:
            raise UserError(
                f"timm and torchvision lack the steps of {recipe}. Use `tensormill diff`."
            )
        settings: dict[str, Any] = {"spec": spec, "seed": chosen.seed}
        settings["samples"] = None if str(chosen.samples) == "all" else chosen.samples
        output = f"{PARITY_RESULT}/{MANIFEST}".format(dataset=dataset, recipe=recipe)
        step = self._step(
            "check_parity", "torch", output, settings, self._images.result(dataset, recipe)
        )
        return replace(step, arrangements={"results": str(self._host.path("results"))})


class ScorePlan(StagePlan):
    target, section = "scores", "scores"
    work_folders = (OUTPUTS,)

    def __init__(self, host: Host, config: Config, sources: SourcePlan, images: ImagePlan) -> None:
        super().__init__(host, config)
        self._sources = sources
        self._images = images

    def results(self) -> list[str]:
        scores = self._config.scores
        reports = (self._export(name, REPORT) for name in scores)
        return [*(f"{SCORE_RESULT}/{MANIFEST}".format(score=name) for name in scores), *reports]

    def export(self, score: str) -> str:
        return self._export(score, MANIFEST)

    def tensors(self, score: str) -> str:
        dataset, recipe = self._score(score).export
        return GATHERED.format(dataset=dataset, recipe=recipe)

    def given(self, score: str) -> list[str]:
        return [self._sources.staged(one) for _, one in self._score(score).locations()]

    def threads(self, score: str) -> int:
        """Snakemake allows --cores past the machine's, which would slow a model down."""
        cores = _THREADS_ON_A_CLUSTER if self._host.is_on_cluster() else usable_cores()
        return 1 if self._score(score).outputs else min(cores, _MOST_THREADS)

    def minutes_a_million(self, score: str) -> float:
        """For a model, five times what ResNet-18 takes."""
        return 15 if self._score(score).outputs else 4000 / self.threads(score)

    def exports(self, score: str) -> list[str]:
        return list(map(self.export, self._with_against(score)))

    def outputs_folders(self, score: str) -> list[str]:
        return [OUTPUTS.format(score=name) for name in self._with_against(score)]

    def outputs(self, score: str) -> Step:
        section = self._score(score)
        locations = dict(section.locations())
        settings: dict[str, Any] = {
            "inside": next((one.inside for one in locations.values()), None)
        }
        if section.outputs:
            script, env = "collect_results", "images"
            settings |= section.model_dump(include={"output", "dtype"})
            settings["most_entries"] = self._config.limits.entries
        else:
            script, env = ("run_timm", "torch") if section.timm else ("run_onnx", "onnx")
            settings |= section.model_dump(include={"timm", "output", "batch"})
        # The tensors and not the whole export, so that new labels run no model again.
        before = (
            self._images.gathered(*section.export),
            *map(self._sources.step_of, locations.values()),
        )
        return self._step(script, env, OUTPUTS.format(score=score), settings, *before)

    def score(self, score: str) -> Step:
        names = self._with_against(score)
        runs = [{"name": name, "background": self._score(name).background} for name in names]
        exports = (self._images.result(*self._score(name).export) for name in names)
        step = self._step(
            *("write_score", "images", f"{SCORE_RESULT}/{MANIFEST}".format(score=score)),
            {**self._score(score).model_dump(), "runs": runs},
            *(*exports, *map(self.outputs, names)),
        )
        return replace(step, arrangements={"results": str(self._host.path("results"))})

    def _score(self, name: str) -> Score:
        return self._entry(self._config.scores, name)

    def _with_against(self, score: str) -> list[str]:
        against = self._score(score).against
        return [score, against] if against else [score]

    def _export(self, score: str, file: str) -> str:
        dataset, recipe = self._score(score).export
        return f"{RESULT}/{file}".format(dataset=dataset, recipe=recipe)
