"""The steps from a staged dataset to a result folder of tensors, for every kind of sample."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from tensormill.config.datasets import Dataset
from tensormill.config.model import Config
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, RECEIPT, REPORT
from tensormill.core.ownership import OwnedFolder
from tensormill.core.records import read_json
from tensormill.core.request import Request
from tensormill.core.upgrade import OLDER_WORK_FOLDERS
from tensormill.core.user_code import Dependencies, DependencyRecord, planned_revision
from tensormill.exports.ledger import Ledger
from tensormill.exports.lists import INFO, REJECTS_TABLE, SAMPLES_TABLE
from tensormill.exports.requests import (
    DescribeRequest,
    PlannedRecipe,
    SampleReading,
    ShardRequest,
    TasksRequest,
)
from tensormill.exports.shard import TENSORS, must_be_repeated
from tensormill.plan.demos import DEMO
from tensormill.plan.host import Host
from tensormill.plan.kinds import KindPlan
from tensormill.plan.providers import ProviderPlan
from tensormill.plan.sizes import DatasetSize, default_shards
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.reports.checks import REPORTED_SCORES
from tensormill.sources.location import local_path
from tensormill.sources.requests import StageRequest

LISTING = f"work/{{kind}}/{{dataset}}/listing/{RECEIPT}"
TASKS = f"work/{{kind}}/{{dataset}}/{{backend}}/tasks/{RECEIPT}"
SHARD = f"work/{{kind}}/{{dataset}}/{{backend}}/shard-{{shard}}-of-{{shards}}/{RECEIPT}"
REPORT_UPDATE = f"work/{{kind}}/{{dataset}}/reports/{{recipe}}/{RECEIPT}"
RESULT = "results/{kind}/{dataset}/{recipe}"
_NEW_TENSORS = f"work/{{kind}}/{{dataset}}/{{backend}}/{TENSORS}/{RECEIPT}"  # it never gets one


@dataclass(frozen=True, kw_only=True)
class _TensorSettings(Request):
    """What decides one recipe's tensors. No job gets it, since recipes share their jobs."""

    spec: dict[str, Any]
    reading: SampleReading
    max_pixels: int
    code_revision: str | None


class ExportPlan(StagePlan):
    target = "prep_bin"
    section = "images"
    work_folders = (LISTING, TASKS, SHARD, _NEW_TENSORS, REPORT_UPDATE, *OLDER_WORK_FOLDERS)

    def __init__(
        self,
        host: Host,
        config: Config,
        sources: SourcePlan,
        kinds: Sequence[KindPlan],
        providers: ProviderPlan,
    ) -> None:
        super().__init__(host, config)
        self._sources = sources
        self._providers = providers
        self.kinds = {kind.name: kind for kind in kinds}
        # Many jobs ask for each of these, and the last two look at every tensor.
        self.tasks = cache(self._tasks)
        self.tensors = cache(self._tensors)
        self._backend = cache(self._backend_of)
        self.result = cache(self._result)
        self._has_tensors = cache(self._is_tallied)

    def results(self) -> list[str]:
        return [path for names in self._exports() for path in self.result_files(*names)]

    def result_files(self, kind: str, dataset: str, recipe: str) -> list[str]:
        result = RESULT.format(kind=kind, dataset=dataset, recipe=recipe)
        updates = self.report_updates(kind, dataset, recipe)
        return [f"{result}/{MANIFEST}", f"{result}/{REPORT}", *updates]

    def report_updates(self, kind: str, dataset: str, recipe: str) -> list[str]:
        """A job to redraw the report, if one of its scores has left the config or come back."""
        with suppress(OSError, ValueError):
            record = read_json(self._result_folder(kind, dataset, recipe) / REPORTED_SCORES)
            configured = set(self.scores_of(dataset, recipe))
            scores = self._host.path("results/scores")
            made = {score for score in configured if (scores / score / MANIFEST).exists()}
            if not made <= set(record["scores"]) <= configured:
                return [REPORT_UPDATE.format(kind=kind, dataset=dataset, recipe=recipe)]
        return []

    def output_folders(self) -> list[str]:
        folders = []
        for kind, dataset, recipe in self._exports():
            for name in ("listing", "reports", *self.kinds[kind].envs):
                folders.append(f"work/{kind}/{dataset}/{name}")
            folders.append(RESULT.format(kind=kind, dataset=dataset, recipe=recipe))
        return folders

    def names(self, dataset: str, recipe: str) -> tuple[str, str, str]:
        """With the dataset's kind first, as the methods here take them."""
        return self._config.kind_of(dataset), dataset, recipe

    def scores_of(self, dataset: str, recipe: str) -> list[str]:
        scores = self._config.scores
        return [name for name, score in scores.items() if score.export == (dataset, recipe)]

    def spec(self, kind: str, dataset: str, recipe: str) -> dict[str, Any]:
        if recipe not in self._dataset(kind, dataset).recipes:
            raise UserError(f"{kind}.{dataset}.recipes does not list {recipe}. Add it there.")
        return self._config.spec(recipe)

    def shard_threads(self, wildcards: Any) -> int:
        """If --cores exceeds the CPU count, a shard claims several, so that none shares a CPU."""
        return 1 if self._host.is_on_cluster() else max(self._host.cores() // usable_cores(), 1)

    def source_step(self, kind: str, dataset: str) -> Step:
        return self._sources.staged_step(self._dataset(kind, dataset).source.plain())

    def shards(self, kind: str, dataset: str, recipe: str) -> list[str]:
        """Those that `describe_export` waits for.

        It needs none if its tensors are current, and only its tables or another recipe are not.
        """
        backend = self._backend(kind, dataset, recipe)
        if self._has_tensors(kind, dataset, recipe) and not self._host.reruns_for_other_inputs():
            if self.result(kind, dataset, recipe).is_stale:
                return []
            for other in self._recipes(kind, dataset, backend):
                if not self._has_tensors(kind, dataset, other):
                    return []
        count = self._shard_count(kind, dataset, backend)
        return [
            SHARD.format(kind=kind, dataset=dataset, backend=backend, shard=shard, shards=count)
            for shard in range(1, count + 1)
        ]

    def size(self, kind: str, dataset: str) -> DatasetSize:
        source = self.source_step(kind, dataset).request
        assert isinstance(source, StageRequest)
        paths = [part.path for part in source.parts]
        return DatasetSize(kind, self._dataset(kind, dataset), paths, self._config.limits.entries)

    def _shard_count(self, kind: str, dataset: str, backend: str) -> int:
        section = self._dataset(kind, dataset)
        if section.shards:
            return section.shards
        if local_path(section.source.plain().url).is_relative_to(DEMO):
            return 1

        def choose() -> int:
            recipes = self._recipes(kind, dataset, backend)
            if all(self._has_tensors(kind, dataset, recipe) for recipe in recipes):
                # Where other inputs rerun a job, another --cores would make them again.
                earlier = Ledger(self._result_folder(kind, dataset, recipes[0])).shards
                if earlier:
                    return earlier
            return default_shards(self._host, self.size(kind, dataset), backend)

        tasks = self._host.path(TASKS.format(kind=kind, dataset=dataset, backend=backend))
        return self._host.settled(f"shards of {tasks}", choose)

    # The steps.

    def listing(self, kind: str, dataset: str) -> Step:
        section = self._dataset(kind, dataset)
        output = LISTING.format(kind=kind, dataset=dataset)
        source = self.source_step(kind, dataset)
        label_steps = {
            key: self._sources.staged_step(location)
            for key, location in section.label_locations().items()
        }
        providers = self._env_of_samples(kind, dataset)
        request = self.kinds[kind].listing_request(
            dataset,
            source=source.folder,
            label_files={key: step.folder for key, step in label_steps.items()},
            out=self._folder(output),
            resolved=providers[0].folder if providers else None,
        )
        env = self.kinds[kind].label_env(section)
        if section.sample_function:
            # In a result, so that cleaning work/ makes nothing stale.
            record = Ledger(self._result_folder(kind, dataset, section.recipes[0])).listing_record
            revision = self._host.settled(f"revision of {record}", lambda: planned_revision(record))
            request = replace(request, code_revision=revision, dependency_record=record)
            if env == "images":  # it may import what the recipe's function may
                env = self._env(kind, "python")
        return self._job(
            request,
            script=f"{kind}/list_samples.py",
            env=env,
            output=output,
            reads=[source, *label_steps.values(), *providers],
        )

    def _tasks(self, kind: str, dataset: str, backend: str) -> Step:
        """It sorts the samples into done and to do, for all of a backend's recipes."""
        output = TASKS.format(kind=kind, dataset=dataset, backend=backend)
        recipes = self._recipes(kind, dataset, backend)
        source = self.source_step(kind, dataset)
        listings = self._listing_if_narrowed(kind, dataset)
        providers = [step for recipe in recipes for step in self._providers.steps_for(recipe)]
        for recipe in recipes:
            self._keep_first_revision(kind, dataset, recipe)
        request = TasksRequest(
            source=source.folder,
            reading=self.kinds[kind].reading(dataset),
            recipes=[self._planned_recipe(kind, dataset, recipe) for recipe in recipes],
            listing=listings[0].folder if listings else None,
            out=self._folder(output),
        )
        return self._job(
            request,
            script=f"{kind}/prepare_export.py",
            env=self._env(kind, backend),
            output=output,
            reads=[source, *listings, *providers],
            depends_on=[self.tensors(kind, dataset, recipe) for recipe in recipes],
            data=recipes,
        )

    def shard(self, kind: str, dataset: str, backend: str, shard: str, shards: str) -> Step:
        """All shards of an export share a fingerprint, since the bytes never depend on them."""
        output = SHARD.format(
            kind=kind, dataset=dataset, backend=backend, shard=shard, shards=shards
        )
        source = self.source_step(kind, dataset)
        tasks = self.tasks(kind, dataset, backend)
        has_own_samples = self._dataset(kind, dataset).sample_function
        listings = [self.listing(kind, dataset)] if has_own_samples else []
        request = ShardRequest(
            source=source.folder,
            reading=self.kinds[kind].reading(dataset),
            dataset=dataset,
            tasks=tasks.folder,
            shard=int(shard),
            shards=int(shards),
            listing=listings[0].folder if listings else None,
            out=self._folder(output),
        )
        step = self._job(
            request,
            script=f"{kind}/export_shard.py",
            env=self._env(kind, backend),
            output=output,
            reads=[source, *listings],
            depends_on=[tasks],  # the rule names it, for its resources
        )
        return replace(step, is_damaged=lambda: must_be_repeated(step.folder))

    def _tensors(self, kind: str, dataset: str, recipe: str) -> Step:
        """One recipe's part in the tasks and the shards. bin/ is tallied by its fingerprint."""
        env = self._env_of(kind, dataset, recipe)
        settings = _TensorSettings(
            spec=self.spec(kind, dataset, recipe),
            reading=self.kinds[kind].reading(dataset),
            max_pixels=self.kinds[kind].max_pixels(),
            code_revision=self._code_revision(kind, dataset, recipe),
        )
        return self._job(
            settings,
            script=f"{kind}/export_shard.py",
            env=env,
            output=RESULT.format(kind=kind, dataset=dataset, recipe=recipe),
            depends_on=[
                self.source_step(kind, dataset),
                *self._providers.steps_for(recipe),
                *self._listing_if_narrowed(kind, dataset),
            ],
            data=[self._program(f"{kind}/prepare_export.py", env)],
        )

    def _result(self, kind: str, dataset: str, recipe: str) -> Step:
        source = self.source_step(kind, dataset)
        listing = self.listing(kind, dataset)
        tensors = self.tensors(kind, dataset, recipe)
        request = self.kinds[kind].describe_request(
            dataset,
            self._planned_recipe(kind, dataset, recipe),
            source=source.folder,
            listing=listing.folder,
        )
        request = replace(
            request,
            tensors_fingerprint=tensors.fingerprint,
            code_revision=self._code_revision(kind, dataset, recipe),
            results=self._host.path("results"),
            scores=tuple(self.scores_of(dataset, recipe)),
        )
        step = self._job(
            request,
            script=f"{kind}/describe_export.py",
            env=self._env_of(kind, dataset, recipe),
            output=f"{RESULT}/{MANIFEST}".format(kind=kind, dataset=dataset, recipe=recipe),
            reads=[source, *self._providers.steps_for(recipe)],
            depends_on=[tensors, listing],  # the rule names the listing, for its resources
            other_outputs=(INFO, SAMPLES_TABLE, REJECTS_TABLE, REPORT),
        )
        return replace(
            step,
            is_damaged=lambda: not self._has_tensors(kind, dataset, recipe),
            why_damaged=Ledger(step.folder).why_not_tallied,
            survives_failure=True,
        )

    def result_with_shards(self, kind: str, dataset: str, recipe: str) -> Step:
        """For the rule's request. Which shards it reads depends on whether `result` is stale."""
        step = self.result(kind, dataset, recipe)
        assert isinstance(step.request, DescribeRequest)
        shards = tuple(map(self._folder, self.shards(kind, dataset, recipe)))
        return replace(step, request=replace(step.request, shards=shards))

    def _listing_if_narrowed(self, kind: str, dataset: str) -> list[Step]:
        """Where `samples`, `select` or `limit` choose the samples, the tensors wait for that."""
        return [self.listing(kind, dataset)] if self._dataset(kind, dataset).is_narrowed else []

    def _env_of_samples(self, kind: str, dataset: str) -> list[Step]:
        """A `samples` function runs in the env of the dataset's first recipe that names one."""
        section = self._dataset(kind, dataset)
        if section.sample_function:
            for recipe in section.recipes:
                if self._config.spec(recipe).get("python", {}).get("env"):
                    return self._providers.steps_for(recipe)
        return []

    def _planned_recipe(self, kind: str, dataset: str, recipe: str) -> PlannedRecipe:
        providers = self._providers.steps_for(recipe)
        return self.kinds[kind].planned_recipe(
            dataset,
            recipe,
            resolved=providers[0].folder if providers else None,
            result=self._result_folder(kind, dataset, recipe),
            program=self._program(f"{kind}/export_shard.py", self._env_of(kind, dataset, recipe)),
        )

    def _code_revision(self, kind: str, dataset: str, recipe: str) -> str | None:
        """It stands for all that a user's function reads: see core/user_code.py."""
        if "python" not in self.spec(kind, dataset, recipe):
            return None
        record = Ledger(self._result_folder(kind, dataset, recipe)).dependency_record
        return self._host.settled(f"revision of {record}", lambda: planned_revision(record))

    def _keep_first_revision(self, kind: str, dataset: str, recipe: str) -> None:
        """It is drawn at random, and a run that takes up a failed one must get the same."""
        revision = self._code_revision(kind, dataset, recipe)
        record = Ledger(self._result_folder(kind, dataset, recipe)).dependency_record
        if revision and self._host.starts_jobs() and not record.exists():
            OwnedFolder(self._result_folder(kind, dataset, recipe)).make_private()
            DependencyRecord(Dependencies(), revision).write(record)

    def _is_tallied(self, kind: str, dataset: str, recipe: str) -> bool:
        tensors = self.tensors(kind, dataset, recipe)
        return self._host.settled(
            f"tally of {tensors.output}",
            lambda: Ledger(tensors.output).is_tallied(tensors.fingerprint),
        )

    def _result_folder(self, kind: str, dataset: str, recipe: str) -> Path:
        return self._host.path(RESULT.format(kind=kind, dataset=dataset, recipe=recipe))

    def _backend_of(self, kind: str, dataset: str, recipe: str) -> str:
        return self.kinds[kind].backend(self.spec(kind, dataset, recipe))

    def _recipes(self, kind: str, dataset: str, backend: str) -> list[str]:
        recipes = self._dataset(kind, dataset).recipes
        return sorted(name for name in recipes if self._backend(kind, dataset, name) == backend)

    def _env(self, kind: str, backend: str) -> str:
        return self._entry(self.kinds[kind].envs, backend)

    def _env_of(self, kind: str, dataset: str, recipe: str) -> str:
        return self._env(kind, self._backend(kind, dataset, recipe))

    def _exports(self) -> list[tuple[str, str, str]]:
        return [self.names(dataset, recipe) for dataset, recipe in self._config.exports()]

    def _dataset(self, kind: str, name: str) -> Dataset:
        return self._entry(self.kinds[kind].datasets, name, kind)
