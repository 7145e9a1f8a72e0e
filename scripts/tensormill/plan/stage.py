"""What the plans of all stages share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from tensormill.config.model import Config
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.plan.fingerprints import code_fingerprint
from tensormill.plan.host import Host
from tensormill.plan.step import Step

T = TypeVar("T")


class StagePlan(ABC):
    target: ClassVar[str]  # the rule that asks for all its results
    section: ClassVar[str]  # of config.yaml
    work_folders: ClassVar[Sequence[str]] = ()  # what `tensormill clean` may delete

    def __init__(self, host: Host, config: Config) -> None:
        self._host = host
        self._config = config

    @abstractmethod
    def results(self) -> list[str]:
        """The paths that stand for everything configured; empty if nothing is."""

    def targets(self) -> list[str]:
        if results := self.results():
            return results
        raise UserError(
            f"{self.target} has nothing to do. Add the `{self.section}:` section to config.yaml."
        )

    def _step(
        self, script: str, env: str, output: str, settings: Mapping[str, Any], *before: Step
    ) -> Step:
        env_file = self._host.root / "envs" / f"{env}.yaml"
        made_from = [self._program(script, env), *(step.fingerprint for step in before)]
        return Step(script, env_file, self._host.path(output), settings, made_from)

    def _program(self, script: str, env: str) -> str:
        """The fingerprint of a script, the code that it imports and its env."""
        root = self._host.root
        return _program_digest(root / "scripts" / f"{script}.py", root / "envs" / f"{env}.yaml")

    def _entry(self, entries: Mapping[str, T], name: str) -> T:
        """A wildcard's entry in this stage's section. Users can ask for any path as a target."""
        if name not in entries:
            remedy = did_you_mean(name, entries) or " Add it to config.yaml."
            raise UserError(f"{self.section}.{name} is not in the config.{remedy}")
        return entries[name]


@cache
def _program_digest(script: Path, env_file: Path) -> str:
    return value_digest([code_fingerprint(script), file_digest(env_file)])
