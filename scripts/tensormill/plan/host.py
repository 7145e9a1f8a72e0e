"""What we read of the Snakemake run that we are part of. Nothing here changes it.

Little of this is Snakemake's public interface, so pyproject.toml pins its minor version.
"""

import os
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from tensormill.config.load import check_config, load_config
from tensormill.config.model import Config
from tensormill.core.cores import usable_cores
from tensormill.core.digests import value_digest
from tensormill.core.records import read_json, write_json

T = TypeVar("T")
_CONFIG = Path("config.yaml")


class Host:
    def __init__(self, workflow: Any, root: Path) -> None:
        self._workflow = workflow
        self._modifier = workflow.modifier  # differs for each `module`, and only while it is parsed
        self.root = root  # the folder of our Snakefile
        self._facts: dict[str, Any] = {}

    def config(self, given: Mapping[str, Any]) -> Config:
        """A module's config, else --configfile, else ./config.yaml, else the demo's. Never a mix.

        Files are read again here, because Snakemake lets a repeated key through.
        """
        if self.is_module():
            return check_config(given, "the module's config")
        files = self.config_files() or [self.root / _CONFIG]
        return load_config(files, self._workflow.config_settings.config)

    def config_files(self) -> list[Path]:
        """The user's. A module has none, and nor has the demo."""
        if self.is_module():
            return []
        given = [Path(file) for file in self._workflow.config_settings.configfiles]
        return given or ([_CONFIG] if _CONFIG.exists() else [])

    def settled(self, question: str, find_out: Callable[[], T]) -> T:
        """The run's one answer to `question`, which must be something that JSON can hold.

        Each job on a cluster reads the Snakefile again. Left to itself it would walk a million
        files, or take its node's hardware for the one that was planned with.
        """
        if question not in self._facts:
            path = self.scratch() / f"{value_digest(question)}.json"
            if not self.is_submitter():
                with suppress(FileNotFoundError):  # the submitting Snakemake has ended
                    return cast(T, self._facts.setdefault(question, read_json(path)["answer"]))
            self._facts[question] = find_out()
            if self.is_submitter():
                write_json(path, {"answer": self._facts[question]}, durable=False)
        return cast(T, self._facts[question])

    def scratch(self) -> Path:
        """A temporary folder that ends with the run. Jobs on a cluster are told of it."""
        return Path(self._workflow.sourcecache.runtime_cache_path, "tensormill")

    def path(self, path: str) -> Path:
        """Where a path written in a rule really is, given a module's `prefix`."""
        return Path(self._modifier.path_modifier.replace_prefix(path))

    def is_made_by_rule(self, path: Path) -> bool:
        return any(rule.is_producer(str(path)) for rule in self._workflow.rules)

    def logs_of(self, output: Path, wildcards: Mapping[str, str]) -> list[Path]:
        """The log and the benchmark of the job that makes `output`."""
        patterns = []
        for rule in self._workflow.rules:
            if rule.is_producer(str(output)):
                patterns += [*rule.log, rule.benchmark]
        return [Path(pattern.apply_wildcards(wildcards)) for pattern in patterns if pattern]

    def is_module(self) -> bool:
        return bool(self._modifier.skip_configfile)

    def is_own_workflow(self) -> bool:
        """False where someone's Snakefile uses or includes ours."""
        return (
            Path(str(self._workflow.main_snakefile)).absolute()
            == self.root.absolute() / "Snakefile"
        )

    def uses_conda(self) -> bool:
        methods = self._workflow.deployment_settings.deployment_method
        return any(str(method) == "conda" for method in methods)

    def conda_prefix(self) -> Path:
        """The folder of the envs."""
        prefix = self._workflow.deployment_settings.conda_prefix or ".snakemake/conda"
        return Path(prefix).expanduser().absolute()

    def is_submitter(self) -> bool:
        """False in a cluster's compute job, which reads the Snakefile again."""
        return bool(self._workflow.is_main_process)

    def is_dry_run(self) -> bool:
        return self._executor_is("dryrun_exec")

    def plans_jobs(self) -> bool:
        """False for --unlock, --report, --dag and their like."""
        return self._workflow.executor_plugin is not None

    def _executor_is(self, setting: str) -> bool:
        """By the public interface of Snakemake's executor plugins."""
        plugin = self._workflow.executor_plugin
        return plugin is not None and bool(getattr(plugin.common_settings, setting))

    def starts_jobs(self) -> bool:
        return self.is_submitter() and self.plans_jobs() and not self.is_dry_run()

    def takes_lock(self) -> bool:
        """As a module, we leave the lock to our user's workflow."""
        return (
            self.starts_jobs() and self._workflow.execution_settings.lock and not self.is_module()
        )

    def lock_database(self) -> Any:
        """What holds Snakemake's lock under `--persistence-backend db`, else None."""
        backend = self._workflow.workflow_settings.persistence_backend
        return self._workflow.persistence if backend.name == "DB" else None

    def calls_onstart(self) -> bool:
        is_ours = self.starts_jobs() and self.is_own_workflow()
        return is_ours and not self._workflow.execution_settings.no_hooks

    def is_on_cluster(self) -> bool:
        return not self.is_submitter() or self._executor_is("non_local_exec")

    def cores(self) -> int:
        """What --cores says."""
        return int(self._workflow.resource_settings.cores or 1)

    def local_cores(self) -> int:
        """Those of --cores that this machine has."""
        return min(self.cores(), usable_cores())

    def jobs(self) -> int:
        """What --jobs says, on a cluster."""
        return int(self._workflow.resource_settings.nodes or 1)

    def reruns_for_other_inputs(self) -> bool:
        """Whether a job reruns because its list of inputs has changed. Our profile says no."""
        return any(
            str(trigger) == "input" for trigger in self._workflow.dag_settings.rerun_triggers
        )

    def is_forced(self, output: Path, *rules: str) -> bool:
        """Whether the user forces `output`, or one of these rules."""
        settings = self._workflow.dag_settings
        named = {*settings.forcerun, *(settings.targets if settings.forcetargets else ())}
        ours = {*map(self._modifier.modify_rulename, rules), os.path.abspath(output)}
        is_named = any(ours & {str(name), os.path.abspath(name)} for name in named)
        # A cluster's job is always started with --force.
        return self.is_submitter() and (settings.forceall or is_named)

    def is_making_report(self) -> bool:
        """And running no job first."""
        return self.is_given("--report") and not self.is_given("--report-after-run")

    def is_given(self, flag: str) -> bool:
        return any(word.partition("=")[0] == flag for word in sys.argv[1:])

    def only_pretends(self) -> bool:
        """Whether jobs are reported as done though they have not run."""
        at_once = self._workflow.remote_execution_settings.immediate_submit
        return self.is_dry_run() or self._executor_is("touch_exec") or bool(at_once)

    def is_silenced(self) -> bool:
        """By `--quiet all`."""
        return any(str(topic) == "all" for topic in self._workflow.output_settings.quiet or ())

    def outputs_after(self, outputs: Collection[Path]) -> set[Path]:
        """The outputs of this run's job that makes these, and of all that have to wait for it."""
        dag = self._workflow.dag
        first = (job for job in dag.jobs if any(Path(path) in outputs for path in job.output))
        return {Path(path) for job in dag.bfs(dag.depending, *first) for path in job.output}

    def unfinished_outputs(self) -> set[Path]:
        """Of this run's jobs that are waiting, are running or have failed."""
        return {Path(path) for job in self._workflow.dag.needrun_jobs() for path in job.output}
