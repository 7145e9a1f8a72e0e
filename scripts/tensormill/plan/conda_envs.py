"""The rules' conda envs, which all of a user's projects share."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.locks import locked

# Activation can leave another python first on PATH; -s keeps out ~/.local's packages.
PYTHON = '"$CONDA_PREFIX/bin/python" -s'
BUILD_LOCK = "building.lock"
# Where an env lives is Snakemake's own business, so a job is asked.
_SNAKEFILE = """
rule:
    output: "prefix"
    conda: "env.yaml"
    shell: 'printf %s "$CONDA_PREFIX" > prefix'
"""


class Envs:
    """Snakemake deletes an env that looks unfinished, even while another project is building it.

    So a run that may have to build one holds a lock, from its planning until its jobs start.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock: ExitStack | None = None
        self.is_built = cache(self._has_finished_copy)

    def lock_unless_built(self, env_file: Path) -> None:
        if self._lock is None and not self.is_built(env_file):
            self._lock = ExitStack()
            self._lock.enter_context(locked(self._folder / BUILD_LOCK))

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def python(self, env_file: Path, path: str | None = None) -> Path:
        """The Python of an env, which is built if need be. `path` is a PATH that has conda."""
        command = [sys.executable, "-P", "-m", "snakemake", "--cores", "1", "--sdm", "conda"]
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            if self._lock is None:
                self.lock_unless_built(env_file)
                stack.callback(self.unlock)
            shutil.copyfile(env_file, Path(folder, "env.yaml"))
            Path(folder, "Snakefile").write_text(_SNAKEFILE)
            run = subprocess.run(
                [*command, "--profile", "none", "--conda-prefix", str(self._folder)],
                cwd=folder,
                env={**os.environ, "PATH": path or os.environ["PATH"]},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                check=False,
            )
            if run.returncode:
                raise UserError(
                    f"conda could not build {env_file}. Check the network and the disk. "
                    "It ended with:",
                    run.stdout.strip().splitlines()[-15:],
                )
            return Path(Path(folder, "prefix").read_text(), "bin", "python")

    def _has_finished_copy(self, env_file: Path) -> bool:
        """Going by the files that Snakemake leaves. If it stops leaving them, every run locks."""
        copies = (done.with_suffix(".yaml") for done in self._folder.glob("*.env_setup_done"))
        return any(copy.exists() and copy.read_bytes() == env_file.read_bytes() for copy in copies)
