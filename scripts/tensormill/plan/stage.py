"""What the plans of all stages share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import ClassVar, TypeVar

from tensormill.config.model import Config
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.core.request import Request
from tensormill.core.upgrade import WORK
from tensormill.plan.fingerprints import code_fingerprint
from tensormill.plan.host import Host
from tensormill.plan.step import Step

T = TypeVar("T")


class StagePlan(ABC):
    """Its methods take a job's wildcards by name, and give the job's inputs or its `Step`."""

    target: ClassVar[str]  # the rule that asks for all its results
    section: ClassVar[str]  # of config.yaml
    work_folders: ClassVar[Sequence[str]] = ()  # receipts, of the folders that `clean` looks in

    def __init__(self, host: Host, config: Config) -> None:
        self._host = host
        self._config = config

    @abstractmethod
    def results(self) -> list[str]:
        """The paths that stand for everything configured; empty if nothing is."""

    def downloads(self) -> list[str]:
        """What the `stage` target fetches beside locations, so that no job needs a network."""
        return []

    def output_folders(self) -> list[str]:
        """Those that its jobs write to, and in which no input may lie."""
        return [path.rpartition("/")[0] for path in self.results()]

    def targets(self) -> list[str]:
        if results := self.results():
            return results
        raise UserError(
            f"{self.target} has nothing to do. Add the `{self.section}:` section to config.yaml."
        )

    def _job(
        self,
        request: Request,
        *,
        script: str,
        env: str | Path,
        output: str,
        reads: Sequence[Step] = (),
        depends_on: Sequence[Step] = (),
        data: Sequence[str] = (),
        users_files: Sequence[Path] = (),
        other_outputs: Sequence[str] = (),
    ) -> Step:
        """The step of one job. `script` is a path in scripts/, and `output` is as its rule has it.

        The job waits for the steps that it `reads`, and for `users_files` that other rules make.
        It is stale when its request, its program, those steps, the steps that it `depends_on`
        without waiting for them, or one of the fingerprints in `data` has changed.
        """
        program = self._program(script, env)
        before = [*reads, *depends_on]
        top, name = output.split("/")[:2]
        return Step(
            env=self._env_file(env),
            output=self._host.path(output),
            made_from=[program, *(step.fingerprint for step in before), *data],
            stage=name if top == "results" else WORK,
            other_outputs=other_outputs,
            program=program,
            before=before,
            request=request,
            inputs=[step.output for step in reads] + list(users_files),
        )

    def _folder(self, output: str) -> Path:
        """The folder that a job fills, for its request. `output` is as its rule has it."""
        return self._host.path(output).parent

    def _program(self, script: str, env: str | Path) -> str:
        """The fingerprint of a script, the code that it imports and its env."""
        return _program_digest(self._host.root / "scripts", script, self._env_file(env))

    def _env_file(self, env: str | Path) -> Path:
        """One of ours by its stem, or a user's."""
        return env if isinstance(env, Path) else self._host.root / "envs" / f"{env}.yaml"

    def _entry(self, entries: Mapping[str, T], name: str, section: str = "") -> T:
        """A wildcard's entry in this stage's section. Users can ask for any path as a target."""
        if name not in entries:
            remedy = did_you_mean(name, entries) or " Add it to config.yaml."
            raise UserError(f"{section or self.section}.{name} is not in the config.{remedy}")
        return entries[name]


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Start an error's message with the config's key."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{key}: {error.message}", error.items) from None


@cache
def _program_digest(scripts: Path, script: str, env_file: Path) -> str:
    return value_digest([code_fingerprint(scripts, script), file_digest(env_file)])
