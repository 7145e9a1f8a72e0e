"""Activating a plain conda env without starting conda, which takes longer than most of our jobs."""

import shlex
from pathlib import Path
from typing import Any

# Activation can leave another python first on PATH; -s keeps out ~/.local's packages.
PYTHON = '"$CONDA_PREFIX/bin/python" -s'
_HOOKS = ("etc/conda/activate.d", "etc/conda/env_vars.d", "conda-meta/state")


def activate_quickly(conda: Any) -> None:
    """Has Snakemake's `Conda` class just set two variables, where conda would do no more."""
    through_conda = conda.shellcmd

    def shellcmd(self: Any, env_address: str, cmd: str) -> str:
        env = Path(env_address)
        has_hooks = any((env / hook).exists() for hook in _HOOKS)
        if PYTHON not in cmd or self.container_img or has_hooks or not (env / "bin").is_dir():
            return str(through_conda(self, env_address, cmd))
        prefix = shlex.quote(str(env.absolute()))
        return f'export CONDA_PREFIX={prefix} PATH={prefix}/bin:"$PATH"; {cmd}'

    conda.shellcmd = shellcmd
