"""The step that gives a training a complete run.

The step is cheap unless a run is due, and its job decides that from the runs' own records. So it
does no harm when Snakemake repeats it for reasons of its own.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from tensormill.config.fields import LongLocation
from tensormill.config.model import Config
from tensormill.config.train import Train, needs_staging
from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST
from tensormill.core.text import read_text
from tensormill.plan.host import Host
from tensormill.plan.results import Result, find_result
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan, blaming
from tensormill.plan.step import Step
from tensormill.sources.location import is_remote, local_path, require_existing
from tensormill.training.code import code_digests, edits
from tensormill.training.definition import ENV_CARRIER, Training, labelled_code
from tensormill.training.given import Given
from tensormill.training.sealing import SUMMARY, current_run

TRAINING = "results/train/{name}"
_NOT_CODE = ("work", "results", "logs", "benchmarks", "config.yaml", "config.schema.json")
_THREADS_ON_A_CLUSTER, _ALL_CORES = 4, 4096  # Snakemake cuts a job's threads down to --cores


class TrainPlan(StagePlan):
    target, section = "train", "train"

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources
        self.step = cache(self._training_step)

    def results(self) -> list[str]:
        return [f"{TRAINING}/{MANIFEST}".format(name=name) for name in self._config.train]

    def inputs(self, name: str) -> list[str]:
        staged = [self._sources.staged(one) for _, one in self._train(name).locations()]
        return staged + [path for one in self._results(name).values() for path in one.rule_inputs]

    def conda(self, name: str) -> str | None:
        """As Snakemake's `conda` takes it."""
        if (typed := self._train(name).conda) is None:
            return None
        if not self._host.uses_conda():
            raise UserError(f"train.{name}.conda needs Snakemake's conda. Pass `--sdm conda`.")
        if not typed.endswith((".yaml", ".yml")) and not {"/", "\\"} & set(typed):
            return typed
        with blaming(f"train.{name}.conda"):
            require_existing(local_path(typed))
        return str(local_path(typed).absolute())

    def threads(self, name: str) -> int:
        default = _THREADS_ON_A_CLUSTER if self._host.is_on_cluster() else _ALL_CORES
        return self._train(name).resources.threads or default

    def mem_mb(self, wildcards: Any, _: Any) -> float:
        return self._train(wildcards.name).resources.memory / 1e6

    def runtime(self, wildcards: Any, _: Any) -> float:
        return self._train(wildcards.name).resources.hours * 60

    def gpus(self, name: str) -> int:
        return self._train(name).resources.gpus

    def _training_step(self, name: str) -> Step:
        entry, training = self._train(name), self._training(name)
        home = self._host.path(TRAINING.format(name=name))
        # Snakemake logs commands, so values that may be secret go by way of the environment.
        os.environ[self._carrier(name)] = json.dumps(entry.env)
        with blaming(f"train.{name}.code"):
            for one in (one for one in training.code.values() if one.kind == "path"):
                self._sources.outputs.require_outside(one.find().path)
        conda = self.conda(name) or ""
        # Unlike other steps', this fingerprint leaves out tensormill's own code.
        before = [self._sources.step_of(one) for _, one in entry.locations()]
        made_from = [
            value_digest(entry.env),
            *(step.fingerprint for step in before),
            *(one.state for one in self._results(name).values()),
        ]
        again = self._host.settled(
            f"is {home} forced",
            lambda: self._host.is_forced(home / MANIFEST, self.target, "run_training"),
        )
        return Step(
            *(Path(conda) if conda.endswith((".yaml", ".yml")) else None, home / MANIFEST),
            settings={"training": asdict(training)},
            made_from=made_from,
            job_args={"again": again, "carrier": self._carrier(name)},
            is_damaged=lambda: _code_differs(training, home) or again,
            stage="train",
            other_outputs=[SUMMARY],
            before=before,
        )

    def _training(self, name: str) -> Training:
        entry, results = self._train(name), self._results(name)
        given = {key: Given("result", str(one.folder), one.inside) for key, one in results.items()}
        data = given.get("data") or (self._staged(entry.data) if entry.data else None)
        code = labelled_code(
            [self._staged(one) if needs_staging(one) else _in_place(one) for one in entry.code],
            entry.scripts(),
        )
        others: list[str | None] = [one.url for _, one in self._config.locations()]
        others += [one.publish for one in self._config.train.values()]
        others += [one.to for one in self._config.publish.values()]
        not_code = [str(self._host.path(one)) for one in _NOT_CODE]
        not_code += [str(local_path(one)) for one in others if one and not is_remote(one)]
        return Training(
            name=name,
            **entry.model_dump(include={"command", "cwd", "collect", "secrets"}),
            conda=self._conda_record(name),
            data=data,
            code=code,
            inputs={key: given[f"inputs.{key}"] for key in entry.inputs},
            not_code=sorted(not_code),
            max_entries=self._config.limits.entries,
        )

    def _results(self, name: str) -> dict[str, Result]:
        entry = self._train(name)
        typed = {f"inputs.{key}": path for key, path in entry.inputs.items()}
        typed |= {f"after[{place}]": path for place, path in enumerate(entry.after)}
        if entry.data and entry.data_is_result():
            typed["data"] = f"{entry.data.url}/{entry.data.inside or ''}"
        return {key: find_result(self._host, f"train.{name}.{key}", typed[key]) for key in typed}

    def _conda_record(self, name: str) -> Mapping[str, str] | None:
        if (spec := self.conda(name)) and spec.endswith((".yaml", ".yml")):
            return {"sha256": value_digest(read_text(Path(spec), 10**6))}
        return {"name": typed} if (typed := self._train(name).conda) else None

    def _staged(self, location: LongLocation) -> Given:
        folder = self._host.path(self._sources.staged(location.plain())).parent
        return Given("staged", str(folder), location.inside)

    def _carrier(self, name: str) -> str:
        return ENV_CARRIER + value_digest(str(self._host.path(name)))[:16]

    def _train(self, name: str) -> Train:
        return self._entry(self._config.train, name)


def _in_place(location: LongLocation) -> Given:
    return Given("path", str(local_path(location.url)), location.inside)


def _code_differs(training: Training, home: Path) -> bool:
    """Of the code that is used where it is. Staged code is in its source's fingerprint."""
    roots = {label: one.find().path for label, one in training.code.items() if one.kind == "path"}
    with blaming(f"train.{training.name}.code"):
        now = code_digests(roots, [*map(Path, training.not_code), *training.collected_in_code()])
    try:
        run = current_run(home)
    except (UserError, OSError, ValueError, LookupError):
        return (home / MANIFEST).exists()
    staged = training.code.keys() - roots.keys()
    changed = edits(now, run.inputs["code"], run.written_among_code)
    return any(name.partition("/")[0] not in staged for name in changed)
