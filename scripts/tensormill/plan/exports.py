"""The steps from a staged dataset to a result folder of tensors, for every kind of sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from tensormill.config.datasets import Dataset
from tensormill.config.model import Config
from tensormill.core.cores import usable_cores
from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, RECEIPT, REPORT
from tensormill.core.records import read_json
from tensormill.exports.ledger import Ledger
from tensormill.exports.lists import INFO, REJECTS_TABLE, SAMPLES_TABLE
from tensormill.exports.shard import TENSORS
from tensormill.plan.host import Host
from tensormill.plan.providers import RESOLVED, ProviderPlan
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.recipes.providers import provider_of
from tensormill.scoring.proofs import REPORTED_SCORES

LISTING = f"work/{{kind}}/{{dataset}}/listing/{RECEIPT}"
TASKS = f"work/{{kind}}/{{dataset}}/{{backend}}/tasks/{RECEIPT}"
SHARD = f"work/{{kind}}/{{dataset}}/{{backend}}/shard-{{shard}}-of-{{shards}}/{RECEIPT}"
_NEW_TENSORS = f"work/{{kind}}/{{dataset}}/{{backend}}/{TENSORS}/{RECEIPT}"  # never sealed
REPORT_UPDATE = f"work/{{kind}}/{{dataset}}/reports/{{recipe}}/{RECEIPT}"
RESULT = "results/{kind}/{dataset}/{recipe}"
_OLDER_FOLDERS = (
    "timm/*",
    "images/*/labels",
    "images/*/*/prepared",
    "images/*/recipes/*/gathered",
)


class KindPlan(ABC):
    """A kind of sample. Its scripts are in scripts/<name>/."""

    name: str
    envs: Mapping[str, str]  # by backend

    def __init__(self, config: Config) -> None:
        self._config = config
        self.datasets: Mapping[str, Dataset] = getattr(config, self.name)

    def backend(self, spec: Mapping[str, Any]) -> str:
        """A dataset's recipes of one backend share an env and their jobs, so they decode once."""
        return next(name for name in self.envs if name in spec)

    def options(self) -> dict[str, Any]:
        """What decides the tensors, beside the recipe."""
        return {}

    @abstractmethod
    def label_env(self, dataset: Dataset) -> str: ...


class ExportPlan(StagePlan):
    target, section = "prep_bin", "images"
    work_folders = (
        *(LISTING, TASKS, SHARD, _NEW_TENSORS, REPORT_UPDATE),
        *(f"work/{folder}/{RECEIPT}" for folder in _OLDER_FOLDERS),
    )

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
        # Each is asked for by many jobs, and the last two look at every tensor.
        self.tasks, self.tensors = cache(self._tasks), cache(self._tensors)
        self._backend, self.result = cache(self._backend_of), cache(self._result)
        self._has_tensors = cache(self._is_tallied)

    def results(self) -> list[str]:
        return [path for names in self._exports() for path in self.result_files(*names)]

    def result_files(self, kind: str, dataset: str, recipe: str) -> list[str]:
        result = RESULT.format(kind=kind, dataset=dataset, recipe=recipe)
        updates = self.report_updates(kind, dataset, recipe)
        return [f"{result}/{MANIFEST}", f"{result}/{REPORT}", *updates]

    def report_updates(self, kind: str, dataset: str, recipe: str) -> list[str]:
        """A job to redraw the report, if one of its scores has left the config or come back."""
        names, path = {"kind": kind, "dataset": dataset, "recipe": recipe}, self._host.path
        with suppress(OSError, ValueError):
            drawn_for = read_json(path(RESULT.format(**names)) / REPORTED_SCORES)["scores"]
            now = self.scores_of(dataset, recipe)
            made = {one for one in now if path(f"results/scores/{one}/{MANIFEST}").exists()}
            if not made <= set(drawn_for) <= set(now):
                return [REPORT_UPDATE.format(**names)]
        return []

    def output_folders(self) -> list[str]:
        folders = []
        for kind, dataset, recipe in self._exports():
            steps = ("listing", "reports", *self.kinds[kind].envs)
            folders += [f"work/{kind}/{dataset}/{step}" for step in steps]
            folders += [f"results/{kind}/{dataset}/{recipe}"]
        return folders

    def names(self, dataset: str, recipe: str) -> tuple[str, str, str]:
        """With the dataset's kind first, as the methods here take them."""
        return self._config.kind_of(dataset), dataset, recipe

    def scores_of(self, dataset: str, recipe: str) -> list[str]:
        return [
            name for name, one in self._config.scores.items() if one.export == (dataset, recipe)
        ]

    def spec(self, kind: str, dataset: str, recipe: str) -> dict[str, Any]:
        if recipe not in self._dataset(kind, dataset).recipes:
            raise UserError(f"{kind}.{dataset}.recipes does not list {recipe}. Add it there.")
        return self._config.spec(recipe)

    def shard_threads(self, wildcards: Any) -> int:
        """If --cores exceeds the CPU count, a shard claims several, so that none shares a CPU."""
        return 1 if self._host.is_on_cluster() else max(self._host.cores() // usable_cores(), 1)

    # The rules' inputs.

    def source(self, kind: str, dataset: str, **_: str) -> str:
        return self._sources.staged(self._dataset(kind, dataset).source.plain())

    def staged_file(self, key: str) -> Callable[..., list[str]]:
        """For a dataset's key that may name a file, such as `labels`."""

        def staged(kind: str, dataset: str, **_: str) -> list[str]:
            location = self._dataset(kind, dataset).label_locations().get(key)
            return [self._sources.staged(location)] if location else []

        return staged

    def narrowed_listing(self, kind: str, dataset: str, **_: str) -> list[str]:
        """Where `select` or `limit` choose the samples, the tensors wait for the labels."""
        is_narrowed = self._dataset(kind, dataset).is_narrowed
        return [LISTING.format(kind=kind, dataset=dataset)] * is_narrowed

    def answers(self, kind: str, dataset: str, backend: str = "", recipe: str = "") -> list[str]:
        recipes = [recipe] if recipe else self._recipes(kind, dataset, backend)
        asked = (one for one in recipes if provider_of(self.spec(kind, dataset, one)))
        return [RESOLVED.format(recipe=one) for one in asked]

    def shards(self, kind: str, dataset: str, recipe: str) -> list[str]:
        """None if the tensors are current, and only the tables or another recipe are not."""
        backend, count = self._backend(kind, dataset, recipe), self._dataset(kind, dataset).shards
        if self._has_tensors(kind, dataset, recipe) and not self._host.reruns_for_other_inputs():
            recipes = self._recipes(kind, dataset, backend)
            others = (self._has_tensors(kind, dataset, one) for one in recipes)
            if self.result(kind, dataset, recipe).is_stale or not all(others):
                return []
        names = {"kind": kind, "dataset": dataset, "backend": backend, "shards": count}
        return [SHARD.format(**names, shard=shard) for shard in range(1, count + 1)]

    # The steps.

    def listing(self, kind: str, dataset: str) -> Step:
        section = self._dataset(kind, dataset)
        locations = (location for _, location in section.locations())
        return self._step(
            *(f"{kind}/list_samples.py", self.kinds[kind].label_env(section)),
            LISTING.format(kind=kind, dataset=dataset),
            {"labelling": section.model_dump(include=section.label_keys)}
            | self._listing_settings(kind, dataset),
            *map(self._sources.step_of, locations),
        )

    def _tasks(self, kind: str, dataset: str, backend: str) -> Step:
        """It sorts the samples into done and to do, for all of a backend's recipes."""
        script, env = f"{kind}/prepare_export.py", self._env(kind, backend)
        output = TASKS.format(kind=kind, dataset=dataset, backend=backend)
        recipes = self._recipes(kind, dataset, backend)
        before = (self.tensors(kind, dataset, recipe) for recipe in recipes)
        step = self._step(script, env, output, self._listing_settings(kind, dataset), *before)
        targets = [self._target(kind, dataset, recipe) for recipe in recipes]
        return replace(step, made_from=[*step.made_from, *recipes], job_args={"targets": targets})

    def shard(self, kind: str, dataset: str, backend: str, shard: str, shards: str) -> Step:
        """All shards of an export share a fingerprint, since the bytes never depend on them."""
        script, env = f"{kind}/export_shard.py", self._env(kind, backend)
        output = SHARD.format(
            kind=kind, dataset=dataset, backend=backend, shard=shard, shards=shards
        )
        tasks = self.tasks(kind, dataset, backend)
        step = self._step(script, env, output, self._reading(kind, dataset), tasks)
        share = {"name": dataset, "shard": int(shard), "shards": int(shards)}
        return replace(step, job_args={"share": share})

    def _tensors(self, kind: str, dataset: str, recipe: str) -> Step:
        """One recipe's part in the tasks and the shards. bin/ is tallied by its fingerprint."""
        spec, env = self.spec(kind, dataset, recipe), self._env_of(kind, dataset, recipe)
        result = RESULT.format(kind=kind, dataset=dataset, recipe=recipe)
        before = [self._sources.step_of(self._dataset(kind, dataset).source.plain())]
        before += self._providers.steps_for(recipe)
        before += [self.listing(kind, dataset)] if self.narrowed_listing(kind, dataset) else []
        settings = {"spec": spec, **self._reading(kind, dataset)}
        step = self._step(f"{kind}/export_shard.py", env, result, settings, *before)
        preparing = self._program(f"{kind}/prepare_export.py", env)
        return replace(step, made_from=[*step.made_from, preparing])

    def _result(self, kind: str, dataset: str, recipe: str) -> Step:
        script, env = f"{kind}/describe_export.py", self._env_of(kind, dataset, recipe)
        output = f"{RESULT}/{MANIFEST}".format(kind=kind, dataset=dataset, recipe=recipe)
        settings = {"dataset": self._config.export_settings(dataset, recipe)}
        settings |= self._reading(kind, dataset)
        tensors = self.tensors(kind, dataset, recipe)
        return replace(
            self._step(script, env, output, settings, tensors, self.listing(kind, dataset)),
            job_args={
                "target": self._target(kind, dataset, recipe),
                "tensors_fingerprint": tensors.fingerprint,
                "proofs": self.proofs(dataset, recipe),
            },
            is_damaged=lambda: not self._has_tensors(kind, dataset, recipe),
            other_outputs=(INFO, SAMPLES_TABLE, REJECTS_TABLE, REPORT),
            survives_failure=True,
        )

    def report_update(self, kind: str, dataset: str, recipe: str) -> Step:
        """Always due, since it is asked for only then."""
        output = REPORT_UPDATE.format(kind=kind, dataset=dataset, recipe=recipe)
        step = self._step(
            "scoring/update_report.py", "images", output, {"proofs": self.proofs(dataset, recipe)}
        )
        return replace(step, is_damaged=lambda: True)

    def proofs(self, dataset: str, recipe: str) -> dict[str, Any]:
        """Where a report finds its parity check, and which scores it is to show."""
        return {
            "results": str(self._host.path("results")),
            "scores": self.scores_of(dataset, recipe),
        }

    def _target(self, kind: str, dataset: str, recipe: str) -> dict[str, Any]:
        """What a kind's scripts make an `exports.kind.Target` of."""
        answers = self.answers(kind, dataset, recipe=recipe)
        program = self._program(f"{kind}/export_shard.py", self._env_of(kind, dataset, recipe))
        return {
            "name": recipe,
            "spec": self.spec(kind, dataset, recipe),
            "answer": next((str(self._host.path(one).parent) for one in answers), None),
            "result": str(self.tensors(kind, dataset, recipe).output),
            "program": value_digest([program, self.kinds[kind].options()]),
            "outputs": self._dataset(kind, dataset).outputs,
        }

    def _is_tallied(self, kind: str, dataset: str, recipe: str) -> bool:
        tensors = self.tensors(kind, dataset, recipe)
        return Ledger(tensors.output).is_tallied(tensors.fingerprint)

    def _listing_settings(self, kind: str, dataset: str) -> dict[str, Any]:
        limit = {"max_entries": self._config.limits.entries}
        return {"reading": self._dataset(kind, dataset).reading() | limit}

    def _reading(self, kind: str, dataset: str) -> dict[str, Any]:
        return self._listing_settings(kind, dataset) | {"options": self.kinds[kind].options()}

    def _backend_of(self, kind: str, dataset: str, recipe: str) -> str:
        return self.kinds[kind].backend(self.spec(kind, dataset, recipe))

    def _recipes(self, kind: str, dataset: str, backend: str) -> list[str]:
        recipes = self._dataset(kind, dataset).recipes
        return sorted(one for one in recipes if self._backend(kind, dataset, one) == backend)

    def _env(self, kind: str, backend: str) -> str:
        return self._entry(self.kinds[kind].envs, backend)

    def _env_of(self, kind: str, dataset: str, recipe: str) -> str:
        return self._env(kind, self._backend(kind, dataset, recipe))

    def _exports(self) -> list[tuple[str, str, str]]:
        return [self.names(*export) for export in self._config.exports()]

    def _dataset(self, kind: str, name: str) -> Dataset:
        return self._entry(self.kinds[kind].datasets, name, kind)
