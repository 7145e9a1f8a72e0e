"""Borrowing a rule's conda env for a one-off command, so that it is built only once."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Timer
from typing import Any

from tensormill.cli.conda import path_with_conda
from tensormill.core.console import say
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.home import tools_home, workflow_root
from tensormill.plan.conda_envs import Envs


def rule_python(env: str) -> Path:
    """The Python of envs/<env>.yaml, which is built if this is its first use."""
    return env_python(workflow_root() / "envs" / f"{env}.yaml")


def env_python(env_file: Path) -> Path:
    with _said_if_slow(f"Building the {env_file.stem} env, which takes a few minutes, once."):
        return Envs(tools_home() / "envs").python(env_file, path_with_conda())


def run_script(
    script: str, env: str, settings: Mapping[str, Any], flags: Sequence[str], work: Path
) -> None:
    """Run a script of scripts/ as its rule would. If it fails it says why, and we exit with it."""
    command: list[str | Path] = [
        rule_python(env),
        "-s",
        workflow_root() / "scripts/launch.py",
        script,
    ]
    command += ["--request", json.dumps({"fingerprint": None, "settings": settings})]
    command += ["--log", work.absolute() / "log", *flags]
    environment = {**os.environ, "OMP_NUM_THREADS": str(usable_cores())}
    status = subprocess.run(command, env=environment, check=False).returncode
    if status < 0:
        raise UserError(f"{script} was killed by signal {-status}. It may need more memory.")
    if status:
        raise SystemExit(status)


@contextmanager
def _said_if_slow(notice: str) -> Iterator[None]:
    timer = Timer(10, say, [notice])  # an env that exists is found sooner
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
