"""Finding the bundled cluster profiles by name, from any directory."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensormill.cli.packages import missing_packages
from tensormill.core.errors import UserError

_FLAG = "--profile"
_SLURM_EXECUTOR = {"snakemake_executor_plugin_slurm": "snakemake-executor-plugin-slurm"}
_BUNDLED = {
    "slurm": ["slurm"],
    "generic": ["generic"],
    "pbs": ["generic", "generic/pbs.yaml"],
    "sge": ["generic", "generic/sge.yaml"],
    "lsf": ["generic", "generic/lsf.yaml"],
}


def with_bundled_profiles(arguments: Sequence[str], root: Path) -> Iterator[str]:
    """Snakemake's arguments, with `--profile slurm` and its like pointing into `root`."""
    words = iter(arguments)
    for word in words:
        flag, equals, name = word.partition("=")
        if flag == _FLAG and not equals:
            name = next(words, "")
        if flag != _FLAG or not name:
            yield word
            continue
        for profile in _resolved(name, root):
            yield from (_FLAG, profile)


def _resolved(typed: str, root: Path) -> list[str]:
    name = typed.removeprefix("profiles/").rstrip("/")
    if name not in _BUNDLED or _is_users_own(typed):
        return [typed]
    if name == "slurm" and missing_packages(_SLURM_EXECUTOR):
        raise UserError(
            "the slurm profile needs Snakemake's Slurm executor. "
            "Run: pip install snakemake-executor-plugin-slurm"
        )
    return [str(root / "profiles" / profile) for profile in _BUNDLED[name]]


def _is_users_own(name: str) -> bool:
    """Whether Snakemake would find a profile of that name by itself."""
    own = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "snakemake").expanduser()
    for parent in (Path(), own, Path("/etc/xdg/snakemake")):
        folder = parent / name
        if any(folder.glob("config*.yaml")) or any(folder.glob("profile*.yaml")):
            return True
    return False
