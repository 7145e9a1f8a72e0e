"""The Snakemake run that we are part of.

This is the only module that reaches into Snakemake's `workflow` object, most of which is not a
documented interface. Each use has a test in tests/workflow.
"""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tensormill.config.load import check_config, load_config
from tensormill.config.model import Config
from tensormill.core.console import reporting_errors
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.run_lock import sole_run
from tensormill.plan.handover import Handover


class Host:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._modifier = workflow.modifier  # differs for each `module`, and only while it is parsed
        self.root = Path(str(workflow.current_basedir)).parent  # we are made in rules/common.smk
        # Jobs on a cluster are told of this temporary folder, which ends with the run.
        shared = Path(workflow.sourcecache.runtime_cache_path, "tensormill")
        self.settled = Handover(shared, is_job=not self.is_submitter()).settled

    def config(self, given: Mapping[str, Any]) -> Config:
        """A module's config, else --configfile, else ./config.yaml, else the demo's. Never a mix.

        Files are read again here, because Snakemake lets a repeated key through.
        """
        if self._modifier.skip_configfile:
            return check_config(given, "the module's config")
        settings = self._workflow.config_settings
        own = Path("config.yaml")
        files = settings.configfiles or [own if own.exists() else self.root / own]
        return load_config([Path(file) for file in files], settings.config)

    def path(self, path: str) -> Path:
        """Where a path written in a rule really is, given a module's `prefix`."""
        return Path(self._modifier.path_modifier.replace_prefix(path))

    def is_made_by_rule(self, path: Path) -> bool:
        return any(rule.is_producer(str(path)) for rule in self._workflow.rules)

    def uses_conda(self) -> bool:
        methods = self._workflow.deployment_settings.deployment_method
        return any(str(method) == "conda" for method in methods)

    def is_submitter(self) -> bool:
        """False in a cluster's compute job, which reads the Snakefile again."""
        return bool(self._workflow.is_main_process)

    def is_dry_run(self) -> bool:
        return bool(self._workflow.dryrun)

    def plans_jobs(self) -> bool:
        """False for --unlock, --report, --dag and their like."""
        return self._workflow.executor_plugin is not None

    def python_of_maker(self, output: Path) -> Path:
        """The Python of the rule that makes `output`. Its env is built now, if need be."""
        rule = next(rule for rule in self._workflow.rules if rule.is_producer(str(output)))
        return Path(rule.expand_conda_env({}).get_conda_env(self._workflow).create(), "bin/python")

    def is_on_cluster(self) -> bool:
        return not self.is_submitter() or bool(self._workflow.non_local_exec)

    def cores_for_each_real_one(self) -> int:
        """More than 1 where --cores names at least twice as many as this machine has."""
        if self.is_on_cluster():
            return 1
        return max(int(self._workflow.resource_settings.cores or 1) // usable_cores(), 1)

    def is_forced(self, output: Path, target: str) -> bool:
        """Whether the user forces `output`, its rule, or the rule `target`. Ask before `force`."""
        dag, name = self._workflow.dag, self._modifier.modify_rulename(target)
        forced = (rule.name == name or rule.is_producer(str(output)) for rule in dag.forcerules)
        # A cluster's job is always started with --force.
        return self.is_submitter() and (str(output) in dag.forcefiles or any(forced))

    def is_making_report(self) -> bool:
        flags = {word.partition("=")[0] for word in sys.argv[1:]}
        return "--report" in flags and "--report-after-run" not in flags

    def guard_directory(self) -> None:
        """Take our lock just before Snakemake takes its own, if it is going to.

        Call it once jobs are being planned. As a module, we leave the lock to our user's workflow.
        """
        records = self._workflow.persistence
        # Snakemake replaces `lock` itself for a dry run, for --nolock and inside a cluster's job.
        if "lock" in vars(records) or self._modifier.skip_configfile:
            return
        snakemakes_lock = records.lock

        @contextmanager
        def both_locks() -> Iterator[None]:
            with ExitStack() as stack:
                with reporting_errors():
                    stack.enter_context(sole_run())
                    if records.locked:
                        raise UserError(
                            f"{Path.cwd()} is locked by another machine's run, or another "
                            "workflow's. If that has ended, run this once with --unlock."
                        )
                stack.enter_context(snakemakes_lock())
                yield

        records.lock = both_locks

    def ignore_changed_inputs(self, output: Path) -> None:
        """Let the job that makes `output` have other inputs than last time, and not run for it."""
        records = self._workflow.persistence
        usual = records._input_changed
        records._input_changed = lambda job, file: str(file) != str(output) and usual(job, file)

    def stop_waiting(self) -> None:
        """The scheduler leaves a timer that would keep a finished run alive for another second."""
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()

    def force(self, output: Path) -> None:
        """Have the job that makes `output` run, as --forcerun would."""
        self._workflow.dag.forcefiles.add(str(output))
