"""Where a user's data is."""

import os
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean


@dataclass(frozen=True)
class Location:
    url: str
    sha256: str | None = None
    inside: str | None = None
    encoding: str | None = None


def local_path(url: str) -> Path:
    """The path that a user typed, with `~` and Windows separators understood."""
    path = Path(os.path.expanduser(url))
    return path if os.path.lexists(path) else Path(os.path.expanduser(url.replace("\\", "/")))


def require_existing(path: Path) -> None:
    if path.exists():
        return
    neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
    start = "" if path.is_absolute() else f" Relative paths start from {Path.cwd()}."
    remedy = did_you_mean(path.name, neighbours) or start or " Check the path."
    raise UserError(f"{path} does not exist.{remedy}")


def require_apart(source: Path, output: Path) -> None:
    """Refuse to write into an input, or to read an input that a rerun would replace."""
    real_source, real_output = Path(os.path.realpath(source)), Path(os.path.realpath(output))
    if real_output.is_relative_to(real_source):
        raise UserError(
            f"{source} contains {output}, so the output would land in its own input. "
            "Keep the data in a folder of its own, and name that."
        )
