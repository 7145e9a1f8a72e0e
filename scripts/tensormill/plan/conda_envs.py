"""Changes to how Snakemake handles conda envs."""

import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensormill.core.home import own_conda
from tensormill.core.locks import locked
from tensormill.core.records import read_json, write_json

# Activation can leave another python first on PATH; -s keeps out ~/.local's packages.
PYTHON = '"$CONDA_PREFIX/bin/python" -s'
BUILD_LOCK = "building.lock"
_HOOKS = ("etc/conda/activate.d", "etc/conda/env_vars.d", "conda-meta/state")


def adjust(deployment: Any) -> None:
    """Takes the module `snakemake.deployment.conda`."""
    if not hasattr(deployment, "adjusted_by_tensormill"):  # a workflow may use us as two modules
        deployment.adjusted_by_tensormill = True
        _ask_once(deployment.Conda)
        _activate_quickly(deployment.Conda)
        _build_in_turn(deployment.Env)


def _ask_once(conda: Any) -> None:
    """Every run spends two seconds asking conda about itself. Our own conda's answer is kept."""
    asking, kept = conda.__init__, own_conda().with_name("info.json")

    def init(self: Any, container_img: Any = None, prefix_path: Any = None, **others: Any) -> None:
        is_ours = not (container_img or prefix_path) and shutil.which("conda") == str(own_conda())
        if self.is_initialized or not is_ours:
            asking(self, container_img, prefix_path, **others)
        elif kept.exists():
            self.container_img, self.info = None, read_json(kept)
            self.platform, self.prefix_path = self.info["platform"], self.info["conda_prefix"]
        else:
            asking(self, **others)
            with suppress(OSError), locked(kept.with_suffix(".lock")):
                write_json(kept, {key: self.info[key] for key in ("platform", "conda_prefix")})

    conda.__init__ = init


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
