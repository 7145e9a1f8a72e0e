"""Borrowing a rule's conda env for a one-off command, so that it is built only once."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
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

# Where an env lives is Snakemake's own business, so a job is asked.
_SNAKEFILE = """
from snakemake.deployment import conda as deployment
from tensormill.plan import conda_envs

conda_envs.adjust(deployment)

rule:
    output: "prefix"
    conda: "env.yaml"
    shell: 'printf %s "$CONDA_PREFIX" > prefix'
"""


def rule_python(env: str) -> Path:
    """The Python of envs/<env>.yaml, which is built if this is its first use."""
    env_file = workflow_root() / "envs" / f"{env}.yaml"
    notice = f"Building the {env} env, which takes a few minutes, once."
    with tempfile.TemporaryDirectory() as folder, _said_if_slow(notice):
        shutil.copyfile(env_file, Path(folder, "env.yaml"))
        Path(folder, "Snakefile").write_text(_SNAKEFILE)
        command = [sys.executable, "-P", "-m", "snakemake", "--cores", "1", "--sdm", "conda"]
        run = subprocess.run(
            [*command, "--profile", "none", "--conda-prefix", str(tools_home() / "envs")],
            cwd=folder,
            env={**os.environ, "PATH": path_with_conda()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        if run.returncode:
            raise UserError(
                f"conda could not build {env_file}. Check the network and the disk. It ended with:",
                run.stdout.strip().splitlines()[-15:],
            )
        return Path(Path(folder, "prefix").read_text(), "bin", "python")


def run_script(
    script: str, env: str, settings: Mapping[str, Any], flags: Sequence[str], work: Path
) -> None:
    """Run scripts/<script>.py as its rule would. If it fails it says why, and we exit with it."""
    command: list[str | Path] = [rule_python(env), "-s", workflow_root() / f"scripts/{script}.py"]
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
