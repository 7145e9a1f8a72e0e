"""Two changes to how Snakemake handles conda envs. Each has a test in tests/workflow."""

import shlex
from pathlib import Path
from typing import Any

from tensormill.core.locks import locked

# Activation can leave another python first on PATH; -s keeps out ~/.local's packages.
PYTHON = '"$CONDA_PREFIX/bin/python" -s'
BUILD_LOCK = "building.lock"
_HOOKS = ("etc/conda/activate.d", "etc/conda/env_vars.d", "conda-meta/state")


def adjust(deployment: Any) -> None:
    """Takes the module `snakemake.deployment.conda`."""
    if not hasattr(deployment, "adjusted_by_tensormill"):  # a workflow may use us as two modules
        deployment.adjusted_by_tensormill = True
        _activate_quickly(deployment.Conda)
        _build_in_turn(deployment.Env)


def _activate_quickly(conda: Any) -> None:
    """Where conda would only set two variables, we do. Starting it takes longer than most jobs."""
    through_conda = conda.shellcmd

    def shellcmd(self: Any, env_address: str, cmd: str) -> str:
        env = Path(env_address)
        has_hooks = any((env / hook).exists() for hook in _HOOKS)
        if PYTHON not in cmd or self.container_img or has_hooks or not (env / "bin").is_dir():
            return str(through_conda(self, env_address, cmd))
        prefix = shlex.quote(str(env.absolute()))
        return f'export CONDA_PREFIX={prefix} PATH={prefix}/bin:"$PATH"; {cmd}'

    conda.shellcmd = shellcmd


def _build_in_turn(env: Any) -> None:
    """Projects share their envs, and one would delete as broken what another is still building."""
    unguarded = env.create

    def create(self: Any, dryrun: bool = False) -> Any:
        address = Path(self.address)
        if dryrun or self.is_containerized or address.with_suffix(".env_setup_done").exists():
            return unguarded(self, dryrun)
        with locked(address.with_name(BUILD_LOCK)):
            return unguarded(self, dryrun)

    env.create = create
