"""Borrowing a rule's conda env for a one-off command, so that it is built only once."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tensormill.cli.conda import path_with_conda
from tensormill.core.home import tools_home, workflow_root
from tensormill.core.errors import UserError

# Where an env lives is Snakemake's own business, so a job is asked.
_SNAKEFILE = """
rule:
    output: "prefix"
    conda: "env.yaml"
    shell: 'printf %s "$CONDA_PREFIX" > prefix'
"""


def rule_python(env: str) -> Path:
    """The Python of envs/<env>.yaml, which is built if this is its first use."""
    env_file = workflow_root() / "envs" / f"{env}.yaml"
    with tempfile.TemporaryDirectory() as folder:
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
