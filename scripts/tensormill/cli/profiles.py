"""Finding the bundled cluster profiles by name, from any directory."""

import importlib.util
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensormill.core.errors import UserError

_FLAG = "--profile"
_BUNDLED = {
    "slurm": ["slurm"],
    "generic": ["generic"],
    **{name: ["generic", f"generic/{name}.yaml"] for name in ("pbs", "sge", "lsf")},
}


def with_bundled_profiles(arguments: Sequence[str], root: Path) -> Iterator[str]:
    """Snakemake's arguments, with `--profile slurm` and its like pointing into `root`."""
    words = iter(arguments)
    for word in words:
        flag, equals, name = word.partition("=")
        if flag != _FLAG or not (equals or (name := next(words, ""))):
            yield word
            continue
        for profile in _resolved(name, root):
            yield from (_FLAG, profile)


def _resolved(typed: str, root: Path) -> list[str]:
    name = typed.removeprefix("profiles/").rstrip("/")
    if name not in _BUNDLED or _is_users_own(typed):
        return [typed]
    if name == "slurm" and not importlib.util.find_spec("snakemake_executor_plugin_slurm"):
        raise UserError(
            "the slurm profile needs Snakemake's Slurm executor. "
            "Run: pip install snakemake-executor-plugin-slurm"
        )
    return [str(root / "profiles" / profile) for profile in _BUNDLED[name]]


def _is_users_own(name: str) -> bool:
    """Whether Snakemake would find a profile of that name by itself."""
    own = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "snakemake").expanduser()
    folders = (start / name for start in (Path(), own, Path("/etc/xdg/snakemake")))
    return any(any(one.glob(f"{stem}*.yaml")) for one in folders for stem in ("config", "profile"))
