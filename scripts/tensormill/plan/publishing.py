"""The steps that upload runs and results."""

import subprocess
from dataclasses import replace
from typing import Any

from tensormill.config.model import Config
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, RECEIPT
from tensormill.plan.conda_envs import Envs
from tensormill.plan.host import Host
from tensormill.plan.remote import storage_command
from tensormill.plan.results import Result, find_result
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.plan.training import TRAINING, TrainPlan

PUBLISHED = f"work/publish/{{what}}/{{name}}/{RECEIPT}"
PUBLISH_LOG = "logs/publish/{what}/{name}.log"
RUN, FAILED, RESULT = PUBLISHABLE = ("run", "failed", "result")
_SCRIPT = "training/publish_result.py"


class PublishPlan(StagePlan):
    target, section = "publish", "publish"
    work_folders = (PUBLISHED,)

    def __init__(
        self, host: Host, config: Config, envs: Envs, training: TrainPlan | None = None
    ) -> None:
        super().__init__(host, config)
        self._envs = envs
        self._destinations = {
            name: one.publish for name, one in config.train.items() if one.publish
        }
        self._asked_for: set[str] = set()  # the trainings that this run is to publish

    def results(self) -> list[str]:
        runs = (PUBLISHED.format(what=RUN, name=name) for name in self._destinations)
        return [*runs, *(PUBLISHED.format(what=RESULT, name=name) for name in self._config.publish)]

    def targets(self) -> list[str]:
        if results := self.results():
            return results
        raise UserError(
            "publish has nothing to do. Add the `publish:` section to config.yaml, "
            "or a `publish:` key to an entry of `train:`."
        )

    def failed_targets(self) -> list[str]:
        if not self._destinations:
            raise UserError(
                "publish_failed has nothing to do. Add a `publish:` key to an entry of `train:`."
            )
        return [PUBLISHED.format(what=FAILED, name=name) for name in self._destinations]

    def inputs(self, what: str, name: str) -> list[str]:
        if what == RESULT:
            return self._result(name).rule_inputs
        if what == FAILED:
            return []
        self._asked_for.add(name)
        return [f"{TRAINING}/{MANIFEST}".format(name=name)]

    def step(self, what: str, name: str) -> Step:
        """Always due: only the destination knows what it still holds."""
        settings: dict[str, Any] = {"what": what, "replace": False}
        if what == RESULT:
            settings |= self._config.publish[name].model_dump(include={"to", "replace"})
            settings["folder"] = str(self._result(name).folder)
        elif name in self._destinations:
            settings["to"] = self._destinations[name]
            settings["folder"] = str(self._host.path(TRAINING.format(name=name)))
        else:
            raise UserError(f"train.{name}.publish is not in the config. Add it to config.yaml.")
        return replace(
            self._step(_SCRIPT, "storage", PUBLISHED.format(what=what, name=name), settings),
            job_args={"storage": self._config.storage.plain().as_record()},
            is_damaged=lambda: True,
        )

    def save_failed_runs(self) -> None:
        """For `onerror`: no job follows a failed training, whose node may have no network."""
        for name in sorted(self._asked_for):
            if not self._host.path(self.inputs(RUN, name)[0]).exists():
                step = self.step(FAILED, name)
                log = self._host.path(PUBLISH_LOG.format(what=FAILED, name=name))
                flags = ["--request", step.request(), "--out", str(step.output), "--log", str(log)]
                subprocess.run(
                    [*storage_command(self._host, self._envs), _SCRIPT, *flags], check=False
                )

    def _result(self, name: str) -> Result:
        key = f"publish.{name}.result"
        result = find_result(self._host, key, self._entry(self._config.publish, name).result)
        if result.inside:
            raise UserError(f"{key}: a result is published whole. Name {result.folder} instead.")
        return result
