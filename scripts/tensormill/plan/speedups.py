"""The two places where we change Snakemake. The workflow is the same without them, only slower.

docs/speed.md has what each gains. TENSORMILL_SPEEDUPS=0 turns them off.
"""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensormill.core.home import own_conda
from tensormill.core.locks import locked
from tensormill.core.records import read_json, write_json
from tensormill.plan.conda_envs import PYTHON
from tensormill.plan.host import Host

TESTED_SNAKEMAKE = "9.27.2"
_HOOKS = ("etc/conda/activate.d", "etc/conda/env_vars.d", "conda-meta/state")


def apply(host: Host) -> None:
    is_tested = sys.modules["snakemake"].__version__ == TESTED_SNAKEMAKE
    if is_tested and host.is_own_workflow() and os.environ.get("TENSORMILL_SPEEDUPS") != "0":
        conda = sys.modules["snakemake.deployment.conda"].Conda
        _ask_once(conda)
        _activate_quickly(conda)


def _ask_once(conda: Any) -> None:
    """Every run spends two seconds asking conda about itself. Our own conda's answer is kept."""
    original_init = conda.__init__
    kept = own_conda().with_name("info.json")

    def init(self: Any, container_img: Any = None, prefix_path: Any = None, **others: Any) -> None:
        is_ours = not (container_img or prefix_path) and shutil.which("conda") == str(own_conda())
        if self.is_initialized or not is_ours:
            original_init(self, container_img, prefix_path, **others)
        elif kept.exists():
            self.container_img = None
            self.info = read_json(kept)
            self.platform = self.info["platform"]
            self.prefix_path = self.info["conda_prefix"]
        else:
            original_init(self, **others)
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
