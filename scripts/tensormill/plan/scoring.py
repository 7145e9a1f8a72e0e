"""The steps that prove an export: its parity check and its scores."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tensormill.config.model import Config
from tensormill.config.scores import Score
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.file_states import state_of
from tensormill.core.manifest import MANIFEST, RECEIPT
from tensormill.plan.exports import RESULT, ExportPlan
from tensormill.plan.host import Host
from tensormill.plan.providers import MODEL, ProviderPlan
from tensormill.plan.resources import millions_exported, score_mem_mb
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan, blaming
from tensormill.plan.step import Step
from tensormill.scoring.catalog import TASK_INFO
from tensormill.scoring.proofs import SCORE, weight_files
from tensormill.sources.location import Location, is_remote, local_path

EXPORT = f"{RESULT}/{MANIFEST}"
OUTPUTS = f"work/scores/{{score}}/{RECEIPT}"
CHECK = f"work/checks/{{score}}/{RECEIPT}"
SCORE_RESULT = "results/scores/{score}"
_RUNNERS = {  # by their keys in the config
    "outputs": ("scoring/collect_results.py", "images"),
    "timm": ("scoring/run_timm.py", "torch"),
    "huggingface": ("scoring/run_huggingface.py", "torch"),
    "onnx": ("scoring/run_onnx.py", "onnx"),
}
_MOST_THREADS, _THREADS_ON_A_CLUSTER = 16, 4


class ScorePlan(StagePlan):
    target, section = "scores", "scores"
    work_folders = (OUTPUTS, CHECK)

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
        scores = self._config.scores
        results = [f"{SCORE_RESULT}/{MANIFEST}".format(score=name) for name in scores]
        results += [CHECK.format(score=name) for name in scores]
        for export in self._config.exports() if scores else ():
            is_scored = self._exports.scores_of(*export)
            files = self._exports.result_files if is_scored else self._exports.report_updates
            results += files(*self._exports.names(*export))
        return results

    def downloads(self) -> list[str]:
        scores = self._config.scores
        return [MODEL.format(score=name) for name in scores if scores[name].huggingface]

    def output_folders(self) -> list[str]:
        tops = ("work/scores", "work/checks", "results/scores")
        return [f"{top}/{name}" for top in tops for name in self._config.scores]

    def export(self, score: str) -> str:
        kind, dataset, recipe = self._names(score)
        return EXPORT.format(kind=kind, dataset=dataset, recipe=recipe)

    def source(self, score: str) -> str:
        return self._exports.source(*self._names(score)[:2])

    def given(self, score: str) -> list[str]:
        model = [MODEL.format(score=score)] * bool(self._score(score).huggingface)
        return [*map(self._sources.staged, self._runner(score)), *model]

    def all_given(self, score: str) -> list[str]:
        locations = (one for name in self._with_against(score) for one in self._read(name).values())
        return list(dict.fromkeys(map(self._sources.staged, locations)))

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
        return 20 + each * self._weight(wildcards.score) * millions_exported(inputs["export"])

    def score_mem_mb(self, wildcards: Any, inputs: Any) -> float:
        return score_mem_mb(wildcards, inputs) + 3000 * (self._weight(wildcards.score) > 1)

    def score_runtime(self, wildcards: Any, inputs: Any) -> float:
        return 10 + 20 * self._weight(wildcards.score) * millions_exported(*inputs["exports"])

    def _weight(self, score: str) -> int:
        """An output with a value for each pixel or box takes far longer than one of classes."""
        return 1 if TASK_INFO[self._score(score).task].batch > 1 else 200

    def script(self, score: str) -> str:
        return self._script_and_env(score)[0]

    def model(self, score: str) -> Step:
        if not (name := self._score(score).huggingface):
            raise UserError(f"scores.{score} has no `huggingface`, so there is no model to fetch.")
        return self._providers.model(score, name)

    def outputs(self, score: str) -> Step:
        section, runner = self._score(score), self._runner(score)
        step = self._step(
            *self._script_and_env(score),
            OUTPUTS.format(score=score),
            section.runner_settings() | {"max_entries": self._config.limits.entries},
            # The tensors and not the whole export, so that new labels run no model again.
            *(self._exports.tensors(*self._names(score)), *map(self._sources.step_of, runner)),
            *([self.model(score)] if section.huggingface else []),
        )
        models = [local_path(one.url) for one in runner if section.onnx and not is_remote(one.url)]
        weights = [state_of(file.stat()) for model in models for file in weight_files(model)]
        result = str(self._host.path(SCORE_RESULT.format(score=score)))
        return replace(step, made_from=[*step.made_from, *weights], job_args={"result": result})

    def step(self, score: str) -> Step:
        names = self._with_against(score)
        runs = [
            {"name": name, "score": self._score(name).model_dump(mode="json")}
            | {"staged": {key: self._sources.name_of(one) for key, one in self._read(name).items()}}
            for name in names
        ]
        exports = (self._exports.result(*self._names(name)) for name in names)
        given = (self._sources.step_of(one) for name in names for one in self._read(name).values())
        step = self._step(
            *("scoring/write_score.py", "scores", f"{SCORE_RESULT}/{MANIFEST}".format(score=score)),
            {"runs": runs, "max_entries": self._config.limits.entries},
            *(*exports, *map(self.outputs, names), *given),
        )
        return replace(
            step,
            made_from=[*step.made_from, *filter(None, map(self._head_code, names))],
            job_args={"proofs": self._exports.proofs(*self._score(score).export)},
            other_outputs=[SCORE],
        )

    def check(self, score: str) -> Step:
        """Its receipt exists only if the score has passed. The score's own job cannot fail the
        run, since Snakemake would then delete the score."""
        output = CHECK.format(score=score)
        return self._step("scoring/check_score.py", "sources", output, {}, self.step(score))

    def gates(self, score: str) -> list[Path]:
        """The outputs of the checks that must succeed before anything may use this score.

        A comparison with a score that has failed proves nothing, so that one must pass too.
        """
        return [self._host.path(CHECK.format(score=name)) for name in self._with_against(score)]

    def _head_code(self, score: str) -> str | None:
        """The fingerprint of a Python head, and of the files beside it that it imports."""
        if not isinstance(head := self._score(score).head, dict):
            return None
        with blaming(f"scores.{score}.head"):
            return self._sources.watch(local_path(head["python"].rpartition(":")[0]))

    def _script_and_env(self, score: str) -> tuple[str, str]:
        return next(one for key, one in _RUNNERS.items() if getattr(self._score(score), key))

    def _names(self, score: str) -> tuple[str, str, str]:
        return self._exports.names(*self._score(score).export)

    def _runner(self, score: str) -> list[Location]:
        return [one for key, one in self._score(score).locations() if key in ("onnx", "outputs")]

    def _read(self, score: str) -> dict[str, Location]:
        """What `write_score` reads. A device's results are read where they lie."""
        return {key: one for key, one in self._score(score).locations() if key != "onnx"}

    def _score(self, name: str) -> Score:
        return self._entry(self._config.scores, name)

    def _with_against(self, score: str) -> list[str]:
        against = self._score(score).against
        return [score, against] if against else [score]
