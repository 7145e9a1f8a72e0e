"""The step that gives a training a complete run.

The step is cheap unless a run is due, and its job decides that from the runs' own records. So it
does no harm when Snakemake repeats it for reasons of its own.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tensormill.config.model import Config
from tensormill.config.train import Train
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.named_files import possible_paths
from tensormill.core.phrases import examples
from tensormill.core.placeholders import CARRIER
from tensormill.core.text import read_text
from tensormill.core.upgrade import VERDICTS
from tensormill.fields import LongLocation, needs_staging
from tensormill.plan.conda_envs import ENV_FILE_ENDINGS, users_env
from tensormill.plan.host import Host
from tensormill.plan.results import ResultInput, find_result
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan, blaming
from tensormill.plan.step import Step
from tensormill.sources.location import is_remote, local_path
from tensormill.training import upgrade
from tensormill.training.comparison import RunComparison
from tensormill.training.definition import Training, labelled_code
from tensormill.training.inputs import TrainingInput
from tensormill.training.requests import TrainRequest
from tensormill.training.sealing import SUMMARY, current_run, damaged_files, mended_files

TRAINING = "results/train/{name}"
_NOT_CODE = ("work", "results", "logs", "benchmarks", "config.yaml", "config.schema.json")
_MAX_ENV_FILE_BYTES = 10**6


class TrainPlan(StagePlan):
    target = "train"
    section = "train"

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources
        self.step = cache(self._training_step)
        if host.is_submitter():  # whatever the targets, since any of them may make a score again
            self._remember_verdicts()

    def results(self) -> list[str]:
        return [f"{TRAINING}/{MANIFEST}".format(name=name) for name in self._config.train]

    def home(self, name: str) -> Path:
        return self._host.path(TRAINING.format(name=name))

    def conda(self, name: str) -> str | None:
        """As Snakemake's `conda` takes it."""
        typed = self._train(name).conda
        if typed is None:
            return None
        return users_env(f"train.{name}.conda", typed, self._host.uses_conda())

    def threads(self, name: str) -> int:
        return self._train(name).resources.thread_count(self._host.is_on_cluster())

    def mem_mb(self, wildcards: Any, _: Any) -> float:
        return self._train(wildcards.name).resources.memory / 1e6

    def runtime(self, wildcards: Any, _: Any) -> float:
        return self._train(wildcards.name).resources.hours * 60

    def gpus(self, name: str) -> int:
        return self._train(name).resources.gpus

    def carry_env(self, name: str) -> str:
        """Put a training's `env` in a variable that jobs inherit, and return its name."""
        carrier = CARRIER + value_digest(str(self._host.path(name)))[:16]
        os.environ[carrier] = json.dumps(self._train(name).env)
        return carrier

    def find_result(self, key: str, typed: str) -> ResultInput:
        return find_result(self._host, key, typed, self._sources.gates)

    def _training_step(self, name: str) -> Step:
        entry = self._train(name)
        home = self.home(name)
        results = self._results(name)
        training = self._training(name, results)
        with blaming(f"train.{name}.code"):
            for given in training.code.values():
                if given.kind == "path":
                    self._sources.outputs.require_outside(given.find().path)
        again = self._host.settled(
            f"is {home} forced",
            lambda: self._host.is_forced(home / MANIFEST, self.target, "run_training"),
        )
        request = TrainRequest(
            training=training, home=home, again=again, env_carrier=self.carry_env(name)
        )

        staged = [self._sources.staged_step(location) for _, location in entry.locations()]
        gates = self._gates_of_command(name)
        inputs = [step.output for step in staged]
        for result in results.values():
            gates += result.gates
            inputs += result.made_by_rule
        damage = cache(lambda: _damage(replace(training, env=entry.env), home, gates))
        # Unlike other steps', this fingerprint leaves out tensormill's own code.
        made_from = [value_digest(entry.env)]
        made_from += [step.fingerprint for step in staged]
        made_from += [result.state for result in results.values()]
        return Step(
            env=self._env_file_of(name),
            output=home / MANIFEST,
            made_from=made_from,
            is_damaged=lambda: damage() is not None or again,
            why_damaged=damage,
            stage="train",
            other_outputs=[SUMMARY],
            before=staged,
            request=request,
            inputs=inputs + gates,
        )

    def _training(self, name: str, results: Mapping[str, ResultInput]) -> Training:
        entry = self._train(name)
        given = {
            key: TrainingInput("result", str(result.folder), result.inside)
            for key, result in results.items()
        }
        data = given.get("data")
        if data is None and entry.data:
            data = self._staged(entry.data)
        code = [self._code(location) for location in entry.code]
        return Training(
            name=name,
            command=entry.command,
            cwd=entry.cwd,
            collect=entry.collect,
            secrets=entry.secrets,
            conda=self._conda_record(name),
            data=data,
            code=labelled_code(code, entry.scripts()),
            inputs={key: given[f"inputs.{key}"] for key in entry.inputs},
            not_code=self._not_code(),
            max_entries=self._config.limits.entries,
        )

    def _not_code(self) -> list[str]:
        """Our own folders, and all that the config names as data or as a destination."""
        urls = [location.url for _, location in self._config.locations()]
        urls += [entry.publish for entry in self._config.train.values() if entry.publish]
        urls += [entry.to for entry in self._config.publish.values()]
        paths = [self._host.path(name) for name in _NOT_CODE]
        paths += [local_path(url) for url in urls if not is_remote(url)]
        return sorted(map(str, paths))

    def _typed_results(self, name: str) -> dict[str, str]:
        """The paths of the results that it reads or waits for, by their keys."""
        entry = self._train(name)
        typed = {f"inputs.{key}": path for key, path in entry.inputs.items()}
        typed |= {f"after[{index}]": path for index, path in enumerate(entry.after)}
        if entry.data and entry.data_is_result():
            typed["data"] = f"{entry.data.url}/{entry.data.inside or ''}"
        return typed

    def _results(self, name: str) -> dict[str, ResultInput]:
        return {
            key: self.find_result(f"train.{name}.{key}", path)
            for key, path in self._typed_results(name).items()
        }

    def _gates_of_command(self, name: str) -> list[Path]:
        """For a command that names a score's file by its path, and not by a placeholder."""
        entry = self._train(name)
        texts = [text for word in entry.command for text in possible_paths(word) if "/" in text]
        gates = []
        with blaming(f"train.{name}.command"):
            for text in texts:
                gates += self._sources.gates(local_path(entry.cwd) / text)
        return gates

    def _remember_verdicts(self) -> None:
        for name in self._config.train:
            for typed in self._typed_results(name).values():
                path = self._host.path(str(local_path(typed)))
                if path.name in VERDICTS.values():
                    given = TrainingInput("result", str(path.parent), path.name)
                else:
                    given = TrainingInput(
                        "result", str(path.parent if path.name == MANIFEST else path)
                    )
                upgrade.remember_verdict(self.home(name), given)

    def _env_file_of(self, name: str) -> Path | None:
        conda = self.conda(name)
        return Path(conda) if conda and conda.endswith(ENV_FILE_ENDINGS) else None

    def _conda_record(self, name: str) -> Mapping[str, str] | None:
        env_file = self._env_file_of(name)
        if env_file:
            return {"sha256": value_digest(read_text(env_file, _MAX_ENV_FILE_BYTES))}
        typed = self._train(name).conda
        return {"name": typed} if typed else None

    def _code(self, location: LongLocation) -> TrainingInput:
        if needs_staging(location):
            return self._staged(location)
        return TrainingInput("path", str(local_path(location.url)), location.inside)

    def _staged(self, location: LongLocation) -> TrainingInput:
        folder = self._sources.staged_step(location.plain()).folder
        return TrainingInput("staged", str(folder), location.inside)

    def _train(self, name: str) -> Train:
        return self._entry(self._config.train, name)


def _damage(training: Training, home: Path, gates: list[Path]) -> str | None:
    """Why the job is due, beside what its fingerprint covers."""
    with blaming(f"train.{training.name}.code"):
        comparison = RunComparison(training, home, without_staged_code=True)
    if not (home / MANIFEST).exists():
        return None
    # Snakemake would not make a missing input again for a job whose output it has.
    if not all(gate.exists() for gate in gates):
        return "a check that it waits for has yet to run"
    try:
        run = current_run(home)
        listed = Manifest.read(home).outputs[f"{run.folder.name}/{MANIFEST}"]
        if file_digest(run.folder / MANIFEST) != listed:
            return "its run's files have changed"
        edited = comparison.edited_files(run)
        tidied = mended_files(run.folder).keys() | _deleted_files(home)
    except (UserError, OSError, ValueError, LookupError):
        return "its run's records cannot be read"
    if edited:
        return f"its code has changed: {examples(edited)}"
    damaged = damaged_files(run.folder)
    if damaged:
        return f"its run is damaged: {examples(damaged)}"
    if tidied:
        names = examples(sorted(tidied))
        return f"its manifest has yet to record your changes to {names}, which start no new run"
    return None


def _deleted_files(home: Path) -> set[str]:
    """Of the current run, by their paths inside it."""
    in_run = (name for name in Manifest.read(home).outputs if "/" in name)
    return {name.partition("/")[2] for name in in_run if not os.path.lexists(home / name)}
