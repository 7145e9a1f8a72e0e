"""The steps that upload runs and results."""

import subprocess
from dataclasses import replace
from pathlib import Path

from tensormill.config.model import Config
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, RECEIPT
from tensormill.plan.conda_envs import Envs
from tensormill.plan.host import Host
from tensormill.plan.remote import storage_command
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.plan.training import TrainPlan
from tensormill.training.requests import PublishRequest
from tensormill.training.runs import unfinished_runs

PUBLISHED = f"work/publish/{{what}}/{{name}}/{RECEIPT}"
PUBLISH_LOG = "logs/publish/{what}/{name}.log"
PUBLISHABLE = ("run", "failed", "result")  # the values of the wildcard `what`
_SCRIPT = "training/publish_result.py"


class PublishPlan(StagePlan):
    target = "publish"
    section = "publish"
    work_folders = (PUBLISHED,)

    def __init__(self, host: Host, config: Config, envs: Envs, training: TrainPlan) -> None:
        super().__init__(host, config)
        self._envs = envs
        self._training = training
        self._destinations = {
            name: entry.publish for name, entry in config.train.items() if entry.publish
        }
        self._asked_for: set[str] = set()  # the trainings that this run is to publish

    def results(self) -> list[str]:
        runs = [PUBLISHED.format(what="run", name=name) for name in self._destinations]
        return runs + [PUBLISHED.format(what="result", name=name) for name in self._config.publish]

    def targets(self) -> list[str]:
        results = self.results()
        if not results:
            raise UserError(
                "publish has nothing to do. Add the `publish:` section to config.yaml, "
                "or a `publish:` key to an entry of `train:`."
            )
        return results

    def failed_targets(self) -> list[str]:
        if not self._destinations:
            raise UserError(
                "publish_failed has nothing to do. Add a `publish:` key to an entry of `train:`."
            )
        return [PUBLISHED.format(what="failed", name=name) for name in self._destinations]

    def step(self, what: str, name: str) -> Step:
        """The job runs every time, since only the destination knows what it still holds."""
        output = PUBLISHED.format(what=what, name=name)
        if what == "result":
            request, inputs = self._of_result(name)
        else:
            request, inputs = self._of_training(name, is_failed=what == "failed")
        request = replace(request, out=self._folder(output))
        step = self._job(request, script=_SCRIPT, env="storage", output=output, users_files=inputs)
        return replace(step, is_damaged=lambda: True)

    def save_failed_runs(self) -> None:
        """For `onerror`: no job follows a failed training, whose node may have no network."""
        for name in sorted(self._asked_for):
            home = self._training.home(name)
            if unfinished_runs(home) and not (home / MANIFEST).exists():
                log = self._host.path(PUBLISH_LOG.format(what="failed", name=name))
                command = storage_command(self._host, self._envs)
                command += [_SCRIPT, "--request", self.step("failed", name).request_argument()]
                subprocess.run([*command, "--log", str(log)], check=False)

    def _of_training(self, name: str, *, is_failed: bool) -> tuple[PublishRequest, list[Path]]:
        """The request, and the files that its job waits for."""
        if name not in self._destinations:
            raise UserError(f"train.{name}.publish is not in the config. Add it to config.yaml.")
        entry = self._config.train[name]
        request = PublishRequest(
            what="failed" if is_failed else "run",
            folder=self._training.home(name),
            to=self._destinations[name],
            storage=self._config.storage.plain(),
            secrets=tuple(entry.secrets),
            allow_secrets=tuple(entry.allow_secrets),
            env_carriers=(self._training.carry_env(name),),
        )
        if is_failed:
            return request, []
        self._asked_for.add(name)
        return request, [request.folder / MANIFEST]

    def _of_result(self, name: str) -> tuple[PublishRequest, list[Path]]:
        key = f"publish.{name}.result"
        entry = self._entry(self._config.publish, name)
        result = self._training.find_result(key, entry.result)
        if result.inside:
            raise UserError(f"{key}: a result is published whole. Name {result.folder} instead.")
        trainings = self._config.train
        request = PublishRequest(
            what="result",
            folder=result.folder,
            to=entry.to,
            replace=entry.replace,
            storage=self._config.storage.plain(),
            secrets=tuple(secret for train in trainings.values() for secret in train.secrets),
            allow_secrets=tuple(entry.allow_secrets),
            env_carriers=tuple(map(self._training.carry_env, trainings)),
        )
        return request, result.made_by_rule + result.gates
