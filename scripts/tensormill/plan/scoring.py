"""The steps that prove an export: its parity check and its scores."""

from dataclasses import replace
from typing import Any

from tensormill.config.model import Config
from tensormill.config.scores import Score
from tensormill.core.console import say
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, RECEIPT
from tensormill.plan.exports import ExportPlan
from tensormill.plan.host import Host
from tensormill.plan.resources import millions_exported
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.recipes.resolve import resolve
from tensormill.scoring.counterpart import counterpart
from tensormill.scoring.proofs import SCORE

KIND = "images"  # the only one that can be proved
EXPORT = f"results/{KIND}/{{dataset}}/{{recipe}}/{MANIFEST}"
PARITY = f"results/parity/{{dataset}}/{{recipe}}/{MANIFEST}"
OUTPUTS = f"work/scores/{{score}}/{RECEIPT}"
SCORE_RESULT = "results/scores/{score}"
_MOST_THREADS, _THREADS_ON_A_CLUSTER = 16, 4


class ParityPlan(StagePlan):
    target, section = "parity", "images"

    def __init__(self, host: Host, config: Config, exports: ExportPlan) -> None:
        super().__init__(host, config)
        self._exports = exports

    def results(self) -> list[str]:
        results = []
        for dataset, recipe in self._config.exports():
            spec = self._exports.spec(KIND, dataset, recipe)
            if counterpart(spec, resolve(spec)):
                results.append(PARITY.format(dataset=dataset, recipe=recipe))
                results += self._exports.result_files(KIND, dataset, recipe)
            else:
                say(f"parity: {dataset}/{recipe} is left out: torchvision lacks its steps")
        return results

    def output_folders(self) -> list[str]:
        return [f"results/parity/{dataset}/{recipe}" for dataset, recipe in self._config.exports()]

    def targets(self) -> list[str]:
        if not self._config.images:
            return super().targets()
        if results := self.results():
            return results
        raise UserError(
            "parity has no recipe that it can check. `tensormill diff` can take its place."
        )

    def source(self, dataset: str, recipe: str) -> str:
        return self._exports.source(KIND, dataset)

    def runtime(self, wildcards: Any, inputs: Any) -> float:
        is_all = str(self._config.images[wildcards.dataset].parity.samples) == "all"
        return 15 + (400 if is_all else 5) * millions_exported(inputs["export"])

    def step(self, dataset: str, recipe: str) -> Step:
        spec, chosen = (
            self._exports.spec(KIND, dataset, recipe),
            self._config.images[dataset].parity,
        )
        if counterpart(spec, resolve(spec)) is None:
            raise UserError(
                f"timm and torchvision lack the steps of {recipe}. Use `tensormill diff`."
            )
        settings: dict[str, Any] = {"spec": spec, "seed": chosen.seed}
        settings["samples"] = None if str(chosen.samples) == "all" else chosen.samples
        step = self._step(
            *("scoring/check_parity.py", "torch", PARITY.format(dataset=dataset, recipe=recipe)),
            *(settings, self._exports.result(KIND, dataset, recipe)),
        )
        return replace(step, job_args={"proofs": self._exports.proofs(dataset, recipe)})


class ScorePlan(StagePlan):
    target, section = "scores", "scores"
    work_folders = (OUTPUTS,)

    def __init__(
        self, host: Host, config: Config, sources: SourcePlan, exports: ExportPlan
    ) -> None:
        super().__init__(host, config)
        self._sources = sources
        self._exports = exports

    def results(self) -> list[str]:
        scores = self._config.scores
        results = [f"{SCORE_RESULT}/{MANIFEST}".format(score=name) for name in scores]
        for export in self._config.exports() if scores else ():
            is_scored = self._exports.scores_of(*export)
            files = self._exports.result_files if is_scored else self._exports.report_updates
            results += files(KIND, *export)
        return results

    def output_folders(self) -> list[str]:
        return [
            f"{top}/scores/{name}" for top in ("work", "results") for name in self._config.scores
        ]

    def export(self, score: str) -> str:
        dataset, recipe = self._score(score).export
        return EXPORT.format(dataset=dataset, recipe=recipe)

    def source(self, score: str) -> str:
        return self._exports.source(KIND, self._score(score).export[0])

    def given(self, score: str) -> list[str]:
        return [self._sources.staged(one) for _, one in self._score(score).locations()]

    def exports(self, score: str) -> list[str]:
        return list(map(self.export, self._with_against(score)))

    def all_outputs(self, score: str) -> list[str]:
        return [OUTPUTS.format(score=name) for name in self._with_against(score)]

    def threads(self, score: str) -> int:
        """Snakemake allows --cores past the machine's, which would slow a model down."""
        cores = _THREADS_ON_A_CLUSTER if self._host.is_on_cluster() else usable_cores()
        return 1 if self._score(score).outputs else min(cores, _MOST_THREADS)

    def outputs_runtime(self, wildcards: Any, inputs: Any) -> float:
        """For a model, five times what ResNet-18 takes."""
        each = 15 if self._score(wildcards.score).outputs else 4000 / self.threads(wildcards.score)
        return 20 + each * millions_exported(inputs["export"])

    def script(self, score: str) -> str:
        section = self._score(score)
        name = "collect_results" if section.outputs else "run_timm" if section.timm else "run_onnx"
        return f"scoring/{name}.py"

    def outputs(self, score: str) -> Step:
        section, locations = self._score(score), dict(self._score(score).locations()).values()
        settings = section.model_dump(include={"timm", "output", "dtype", "batch", "accept"})
        settings["inside"] = next((one.inside for one in locations), None)
        settings["most_entries"] = self._config.limits.entries
        step = self._step(
            self.script(score),
            "images" if section.outputs else "torch" if section.timm else "onnx",
            *(OUTPUTS.format(score=score), settings),
            # The tensors and not the whole export, so that new labels run no model again.
            *(self._exports.tensors(KIND, *section.export), *map(self._sources.step_of, locations)),
        )
        return replace(
            step, job_args={"result": str(self._host.path(SCORE_RESULT.format(score=score)))}
        )

    def step(self, score: str) -> Step:
        names = self._with_against(score)
        runs = [{"name": name, "background": self._score(name).background} for name in names]
        exports = (self._exports.result(KIND, *self._score(name).export) for name in names)
        step = self._step(
            *("scoring/write_score.py", "images", f"{SCORE_RESULT}/{MANIFEST}".format(score=score)),
            {"score": self._score(score).model_dump(), "runs": runs},
            *(*exports, *map(self.outputs, names)),
        )
        proofs = self._exports.proofs(*self._score(score).export)
        return replace(step, job_args={"proofs": proofs}, other_outputs=[SCORE])

    def _score(self, name: str) -> Score:
        return self._entry(self._config.scores, name)

    def _with_against(self, score: str) -> list[str]:
        against = self._score(score).against
        return [score, against] if against else [score]
