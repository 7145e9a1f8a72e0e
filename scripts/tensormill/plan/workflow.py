"""The plan of one run: every stage's steps, and what a rule needs to run one."""

import shlex
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from tensormill.core.console import reporting_errors
from tensormill.core.errors import UserError
from tensormill.plan.conda_envs import PYTHON
from tensormill.plan.failures import repeat_errors
from tensormill.plan.host import Host
from tensormill.plan.images import ImagePlan
from tensormill.plan.meta import MetaPlan
from tensormill.plan.ocr import OcrPlan
from tensormill.plan.publishing import PublishPlan
from tensormill.plan.scoring import ParityPlan, ScorePlan
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.plan.training import TrainPlan
from tensormill.plan.weights import WeightsPlan
from tensormill.plan.wiring import lookup_plan

StepOf = Callable[..., Step]  # takes a rule's wildcards
WORK_FOLDERS = [folder for stage in StagePlan.__subclasses__() for folder in stage.work_folders]


class Plan:
    def __init__(self, workflow: Any, given_config: Mapping[str, Any]) -> None:
        self._started = time.time()
        self._host = Host(workflow)
        with reporting_errors():
            self._config = self._host.config(given_config)
            self.sources = SourcePlan(self._host, self._config)
            self.images = ImagePlan(self._host, self._config, self.sources)
            self.parity = ParityPlan(self._host, self._config, self.images)
            self.scores = ScorePlan(self._host, self._config, self.sources, self.images)
            self.weights = WeightsPlan(self._host, self._config, self.sources)
            self.meta = MetaPlan(self._host, self._config, self.sources)
            self.ocr = OcrPlan(self._host, self._config, self.sources)
            self.training = TrainPlan(self._host, self._config, self.sources)
            self.publishing = PublishPlan(self._host, self._config)

    def all_targets(self) -> list[str]:
        stages = [self.images, self.parity, self.scores, self.weights, self.meta, self.ocr]
        results = [path for stage in stages for path in stage.results()]
        if self._host.is_making_report():  # Snakemake refuses to report on what has not been made
            wanted = [*results, *self.training.results()]
            results = [path for path in wanted if self._host.path(path).exists()] or results
        if results:
            return results
        if self.training.results() or self.publishing.results():
            raise UserError("`all` leaves out `train` and `publish`. Name the one that you want.")
        sections = ", ".join(dict.fromkeys(f"`{stage.section}:`" for stage in stages))
        raise UserError(f"there is nothing to do. Add a section to config.yaml: {sections}")

    def redo_if_stale(self, step_of: StepOf) -> Callable[[Any], list[str]]:
        """For `input`. It names no file, but input functions run just before jobs are chosen."""

        def check(**wildcards: str) -> list[str]:
            self._host.guard_directory()
            # On a cluster, a job's own Snakemake has nothing to choose.
            if self._host.is_submitter() and (step := step_of(**wildcards)).is_stale():
                self._host.force(step.output)
            return []

        return lookup_plan(check)

    def command(self, step_of: StepOf) -> Callable[[Any, Any], str]:
        """For `params`: the step's script with its request, quoted for the shell."""

        # Snakemake does not compare a param whose function takes `output`, so installing
        # elsewhere reruns nothing. The fingerprint covers all that matters here.
        def command(wildcards: Any, output: Any) -> str:
            step = lookup_plan(step_of)(wildcards)
            script = self._host.root / "scripts" / f"{step.script}.py"
            return f"{self._python()} {shlex.join([str(script), '--request', step.request])}"

        return command

    def env(self, step_of: StepOf) -> Callable[[Any], str]:
        """For `conda`, in a rule whose env depends on the config."""
        return lookup_plan(lambda **wildcards: str(step_of(**wildcards).env))

    def one_real_core(self, wildcards: Any) -> int:
        """For `threads`, in a rule whose jobs slow one another down if they must share a core."""
        return self._host.cores_for_each_real_one()

    def succeeded(self) -> None:
        self._host.stop_waiting()

    def repeat_errors(self) -> None:
        repeat_errors(self._host.path("logs"), self._started)

    def _python(self) -> str:
        if not self._host.uses_conda():
            return shlex.quote(sys.executable)
        return PYTHON
