"""What a preflight is asked to do, and the names of its files. Planning imports this too."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.sources.location import local_path

REPORT_JSON, LINES, SUMMARY, FIXED = "report.json", "lines.tsv", "summary.txt", "fixed"
CHARACTERS = "characters.tsv"
OUTSIDE = "outside.jsonl"  # the files that were read from outside the source
FIXED_CONFIG, FIXED_DICTIONARY, FIXED_COMMAND = "config.yml", "dict.txt", "train.sh"


@dataclass(frozen=True, kw_only=True)
class Settings:
    root: Path  # where the PaddleOCR config's relative paths start
    config: Path
    overrides: list[list[str]] = field(default_factory=list)  # the KEY=VALUE words of each -o
    ranks: int = 1
    steps: int = 3
    check_model: bool = True
    checkout: Path | None = None
    python: Path | None = None  # of the env that the model check runs in, if that is the user's
    strict: bool = False
    pretrained_dict: Path | None = None
    label_encoding: str | None = None

    @classmethod
    def from_record(
        cls, record: dict[str, Any], root: Path, checkout: Path | None = None
    ) -> "Settings":
        """The record's `config` and `pretrained_dict` start from `root`."""
        if not root.is_dir():
            raise UserError(f"{root} is not a folder. Name the one where the config's paths start.")
        paths = {
            key: _typed_path(root, record[key]) if record[key] else None
            for key in ("config", "pretrained_dict")
        }
        folders = {"root": absolute(root), "checkout": checkout and absolute(checkout)}
        python = record["python"] if record["check_model"] else None
        paths["python"] = _interpreter(python) if python else None
        fields: dict[str, Any] = record | paths | folders
        return cls(**fields)


def env_name(record: dict[str, Any]) -> str:
    """Of the conda env that a preflight with these settings needs."""
    return "paddle" if record["check_model"] and not record["python"] else "ocr"


def trial_command(settings: Settings, our_python: Callable[[], Path], scripts: Path) -> list[str]:
    # Only our env is kept from the packages of `pip install --user`: the user's may rely on them.
    python = [str(settings.python)] if settings.python else [str(our_python()), "-s"]
    # -B keeps Python from writing bytecode into the user's checkout.
    return [*python, "-B", str(scripts.absolute() / "launch.py"), "ocr/try_model.py"]


def _interpreter(typed: str) -> Path:
    """A link stays a link, since that is how Python finds its venv."""
    path = local_path(typed).absolute()
    path = path / "bin" / "python" if path.is_dir() else path
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise UserError(
            f"python: there is no program at {path}. In the env that you train in, `which python` "
            "prints its path."
        )
    return path


def _typed_path(root: Path, typed: str) -> Path:
    path = root / os.path.expanduser(typed)
    return absolute(path if os.path.lexists(path) else root / typed.replace("\\", "/"))


def absolute(path: Path) -> Path:
    """Links stay as they are, unless a `..` after one could make that another file."""
    return Path(os.path.realpath(path) if ".." in path.parts else os.path.abspath(path))
