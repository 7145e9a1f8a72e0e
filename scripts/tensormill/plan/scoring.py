"""The steps of a score: its runner's outputs, the score itself, and the check of its verdict."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tensormill.config.model import Config
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.file_states import state_of
from tensormill.core.manifest import MANIFEST, RECEIPT
from tensormill.core.user_code import planned_revision, split_address
from tensormill.plan.exports import REPORT_UPDATE, RESULT, ExportPlan
from tensormill.plan.host import Host
from tensormill.plan.placement import Placer
from tensormill.plan.programs import ProgramPlan
from tensormill.plan.providers import MODEL, ProviderPlan
from tensormill.plan.resources import millions_exported
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan, blaming
from tensormill.plan.step import Step
from tensormill.reports.checks import SCORE, ReportedChecks, UpdateReportRequest
from tensormill.scoring.entry import Score
from tensormill.scoring.options import ScoreKeys
from tensormill.scoring.placement import SHARD_FOLDER, Placement
from tensormill.scoring.program_env import carry
from tensormill.scoring.requests import (
    HEAD_DEPENDENCIES,
    SOURCE,
    CheckRequest,
    RunFolders,
    ScoreRequest,
)

if TYPE_CHECKING:
    from tensormill.scoring.runners.job import OutputsRequest

OUTPUTS = f"work/scores/{{score}}/{RECEIPT}"
OUTPUTS_SHARD = f"work/scores/{{score}}/{SHARD_FOLDER}/{RECEIPT}"
CHECK = f"work/checks/{{score}}/{RECEIPT}"
SCORE_RESULT = "results/scores/{score}"
_SCORE_MANIFEST = f"{SCORE_RESULT}/{MANIFEST}"
_MAX_THREADS = 16
_THREADS_ON_A_CLUSTER = 4
_COST_OF_A_HEAVY_SAMPLE = 200  # in samples of a classifier


class ScorePlan(StagePlan):
    target, section = "scores", "scores"
    work_folders = (OUTPUTS_SHARD, OUTPUTS, CHECK)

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
        self.programs = ProgramPlan(host, config, sources)
        self._placer = Placer(host, exports)
        # A rule asks for its step several times.
        self.outputs = cache(self._placed_outputs)
        self.step = cache(self._scoring)

    def results(self) -> list[str]:
        if not self._config.scores:
            return []
        results = [_SCORE_MANIFEST.format(score=name) for name in self._config.scores]
        results += [CHECK.format(score=name) for name in self._config.scores]
        for dataset, recipe in self._config.exports():
            names = self._exports.names(dataset, recipe)
            if self._exports.scores_of(dataset, recipe):
                results += self._exports.result_files(*names)
            else:
                results += self._exports.report_updates(*names)
        return results

    def downloads(self) -> list[str]:
        scores = self._config.scores
        return [MODEL.format(score=name) for name in scores if scores[name].runner.hub_model()]

    def output_folders(self) -> list[str]:
        tops = ("work/scores", "work/checks", "results/scores")
        return [f"{top}/{name}" for top in tops for name in self._config.scores]

    def gates(self, score: str) -> list[Path]:
        """The outputs of the checks that must succeed before anything may use this score.

        A comparison with a score that has failed proves nothing, so that one must pass too.
        """
        return [self._host.path(CHECK.format(score=name)) for name in self._with_against(score)]

    def export(self, score: str, **_: str) -> str:
        kind, dataset, recipe = self._names(score)
        return f"{RESULT}/{MANIFEST}".format(kind=kind, dataset=dataset, recipe=recipe)

    # The steps.

    def model(self, score: str) -> Step:
        name = self._score(score).runner.hub_model()
        if not name:
            raise UserError(f"scores.{score} has no `huggingface`, so there is no model to fetch.")
        return self._providers.model(score, name)

    def _placed_outputs(self, score: str) -> Step:
        """Its fingerprint leaves out the placement, so another machine runs no model again."""
        from tensormill.scoring.runners.predict import GpuRunner, ShardedRunner

        step = self._outputs(score)
        runner = self._score(score).runner
        if not isinstance(runner, ShardedRunner):
            return step
        placement = self._placer.placement(
            step,
            runner,
            threads=self._model_threads(),
            is_heavy=self._score(score).parts.task.is_heavy,
            export=self._names(score),
        )
        request = cast("OutputsRequest", step.request)
        step = replace(step, request=replace(request, placement=placement))
        if isinstance(runner, GpuRunner) and placement.device == "cuda":
            return replace(step, env=self._env_file(runner.gpu_env))
        return step

    def shard(self, score: str, shard: str, shards: str) -> Step:
        """All shards share the fingerprint of the outputs, which never depend on their number."""
        step = self.outputs(score)
        placement = self._placement(score)
        if placement is None or not 1 <= int(shard) <= int(shards):
            raise UserError(f"scores.{score} has no shard {shard} of {shards}. Run `scores`.")
        request = cast("OutputsRequest", step.request)
        request = replace(
            request, placement=replace(placement, shards=int(shards)), shard=int(shard)
        )
        output = OUTPUTS_SHARD.format(score=score, shard=shard, shards=shards)
        return replace(step, request=request, output=self._host.path(output))

    def shards(self, score: str) -> list[str]:
        """Those that `get_outputs` waits for. With none, it does all the work itself."""
        count = self._shard_count(score)
        return [
            OUTPUTS_SHARD.format(score=score, shard=shard, shards=count)
            for shard in range(1, count + 1)
        ]

    def _outputs(self, score: str) -> Step:
        from tensormill.scoring.runners.job import OutputsRequest  # it imports every runner

        entry = self._score(score)
        runner = entry.runner
        kind, dataset, recipe = self._names(score)
        staged = self._staged(runner.options)
        staged = {key: step for key, step in staged.items() if key not in runner.untracked}
        model = self.model(score) if runner.hub_model() else None
        output = OUTPUTS.format(score=score)
        request = OutputsRequest(
            runner=runner.options,
            needs=runner.relevant_needs(entry.model_needs),
            max_entries=self._config.limits.entries,
            export=self._host.path(self.export(score)).parent,
            staged={key: step.folder for key, step in staged.items()},
            fetched_model=model.folder if model else None,
            earlier_results=self._providers.earlier_results([SCORE_RESULT.format(score=score)]),
            result=self._folder(_SCORE_MANIFEST.format(score=score)),
            out=self._folder(output),
        )
        # It goes by the tensors and not the whole export, so that new labels run no model again.
        reads = [self._exports.source_step(kind, dataset), *staged.values()]
        if model:
            reads.append(model)
        step = self._job(
            request,
            script="scoring/get_outputs.py",
            env=runner.env,
            output=output,
            reads=reads,
            depends_on=[self._exports.tensors(kind, dataset, recipe)],
            data=[state_of(file.stat()) for file in runner.side_files()],
        )
        return self.programs.extended(score, step)

    def _scoring(self, score: str) -> Step:
        runs = {name: self._score(name) for name in self._with_against(score)}
        folders = {}
        reads = []
        for name, entry in runs.items():
            export = self._exports.result(*self._names(name))
            staged = self._staged(entry.options_of(entry.parts.task.Options))
            if not entry.runner.runs_model:  # so its results are read where they lie
                staged |= self._staged(entry.runner.options)
            staged |= self.for_user_code(name)
            if entry.user_code:
                carry(self.outputs(name).folder, {})
            folders[name] = RunFolders(
                export=export.folder,
                outputs=self.outputs(name).folder,
                staged={key: step.folder for key, step in staged.items()},
            )
            reads += [export, self.outputs(name), *staged.values()]

        output = _SCORE_MANIFEST.format(score=score)
        code = [fingerprint for name in runs for fingerprint in self.user_code(name)]
        revision = self._code_revision(self._folder(output)) if code else None
        request = ScoreRequest(
            runs=runs,
            max_entries=self._config.limits.entries,
            code_revision=revision,
            folders=folders,
            out=self._folder(output),
            report=self._reported_checks(*runs[score].export),
        )
        return self._job(
            request,
            script="scoring/write_score.py",
            env="scores",
            output=output,
            reads=reads,
            data=[*code, revision] if revision else [],
            other_outputs=[SCORE],
        )

    def check(self, score: str) -> Step:
        """Its receipt exists only if the score has passed. The score's own job cannot fail the
        run, since Snakemake would then delete the score."""
        scoring = self.step(score)
        output = CHECK.format(score=score)
        request = CheckRequest(score=scoring.folder, out=self._folder(output))
        return self._job(
            request, script="scoring/check_score.py", env="sources", output=output, reads=[scoring]
        )

    def report_update(self, kind: str, dataset: str, recipe: str) -> Step:
        """Nothing asks for this job unless the report is out of date, so it always runs."""
        export = self._exports.result(kind, dataset, recipe)
        output = REPORT_UPDATE.format(kind=kind, dataset=dataset, recipe=recipe)
        request = UpdateReportRequest(
            checks=self._reported_checks(dataset, recipe),
            export=export.folder,
            out=self._folder(output),
        )
        step = self._job(
            request, script="scoring/update_report.py", env="images", output=output, reads=[export]
        )
        return replace(step, is_damaged=lambda: True)

    # What the jobs ask a cluster for. docs/clusters.md has the measurements.

    def threads(self, score: str) -> int:
        if self.programs.has(score):
            return self.programs.threads(score)
        if not self._score(score).runner.runs_model or self._shard_count(score):
            return 1
        return self._model_threads()

    def shard_threads(self, **_: str) -> int:
        return self._model_threads()

    def gpus(self, score: str) -> int:
        if self.programs.has(score):
            return self.programs.gpus(score)
        return 0 if self._shard_count(score) else self.shard_gpus(score)

    def shard_gpus(self, score: str, **_: str) -> int:
        placement = self._placement(score)
        return 1 if placement and placement.device == "cuda" else 0

    def _model_threads(self) -> int:
        """Snakemake allows --cores past the machine's, which would slow a model down."""
        cores = _THREADS_ON_A_CLUSTER if self._host.is_on_cluster() else usable_cores()
        return min(cores, _MAX_THREADS)

    def outputs_mem_mb(self, wildcards: Any, inputs: Any) -> float:
        if self.programs.has(wildcards.score):
            return self.programs.mem_mb(wildcards.score)
        return 4000 + 2500 * self._millions([wildcards.score])

    def outputs_runtime(self, wildcards: Any, inputs: Any) -> float:
        """For a model, five times what ResNet-18 takes."""
        score = wildcards.score
        if self.programs.has(score):
            return self.programs.runtime(score)
        runs_model = self._score(score).runner.runs_model and not self._shard_count(score)
        minutes_per_million = 4000 / self.threads(score) if runs_model else 15
        return 20 + minutes_per_million * self._sample_cost(score) * self._millions([score])

    def shard_runtime(self, wildcards: Any, inputs: Any) -> float:
        minutes_per_million = 4000 / self._model_threads() / int(wildcards.shards)
        score = wildcards.score
        return 20 + minutes_per_million * self._sample_cost(score) * self._millions([score])

    def score_mem_mb(self, wildcards: Any, inputs: Any) -> float:
        at_least = 4000 if self._score(wildcards.score).parts.task.is_heavy else 1000
        return at_least + 8000 * self._millions(self._with_against(wildcards.score))

    def score_runtime(self, wildcards: Any, inputs: Any) -> float:
        millions = self._millions(self._with_against(wildcards.score))
        return 10 + 20 * self._sample_cost(wildcards.score) * millions

    def _sample_cost(self, score: str) -> int:
        return _COST_OF_A_HEAVY_SAMPLE if self._score(score).parts.task.is_heavy else 1

    def _millions(self, scores: list[str]) -> float:
        """Of samples in their exports."""
        return sum(millions_exported(str(self._host.path(self.export(name)))) for name in scores)

    # Parts of the steps.

    def _placement(self, score: str) -> Placement | None:
        return cast("OutputsRequest", self.outputs(score).request).placement

    def _shard_count(self, score: str) -> int:
        placement = self._placement(score)
        return placement.shards if placement else 0

    def _staged(self, keys: ScoreKeys) -> dict[str, Step]:
        return {key: self._sources.staged_step(location) for key, location in keys.locations()}

    def user_code(self, score: str) -> list[str]:
        """The fingerprints of its head and its metric, if they are the user's."""
        fingerprints = []
        for role, code in self._score(score).user_code.items():
            path, _ = split_address(code.python)
            with blaming(f"scores.{score}.{role}"):
                fingerprints.append(self._sources.watch(path))
        return fingerprints

    def for_user_code(self, score: str) -> dict[str, Step]:
        """The steps whose folders its head and its metric need, by their keys in `staged`."""
        steps = self.programs.function_envs(score)
        if "metric" in self._score(score).user_code:
            kind, dataset, _ = self._names(score)
            steps[SOURCE] = self._exports.source_step(kind, dataset)
        return steps

    def _code_revision(self, result: Path) -> str:
        """It changes with any file, module or variable that users' code read when it last ran."""
        record = result / HEAD_DEPENDENCIES
        return self._host.settled(f"revision of {record}", partial(planned_revision, record))

    def _reported_checks(self, dataset: str, recipe: str) -> ReportedChecks:
        return ReportedChecks(self._host.path("results"), self._exports.scores_of(dataset, recipe))

    def _names(self, score: str) -> tuple[str, str, str]:
        return self._exports.names(*self._score(score).export)

    def _score(self, name: str) -> Score:
        return self._entry(self._config.scores, name)

    def _with_against(self, score: str) -> list[str]:
        against = self._score(score).against
        return [score, against] if against else [score]
