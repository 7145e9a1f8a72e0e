"""What a preflight is asked to do, and the names of its files. Planning imports this too."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError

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
    pretrained_dict: Path | None = None
    label_encoding: str | None = None

    @classmethod
    def from_record(
        cls, record: dict[str, Any], root: Path, checkout: Path | None = None
    ) -> "Settings":
        """The record's two paths start from `root`."""
        if not root.is_dir():
            raise UserError(f"{root} is not a folder. Name the one where the config's paths start.")
        paths = {
            key: _typed_path(root, record[key]) if record[key] else None
            for key in ("config", "pretrained_dict")
        }
        folders = {"root": absolute(root), "checkout": checkout and absolute(checkout)}
        fields: dict[str, Any] = record | paths | folders
        return cls(**fields)


def trial_command(python: Path, scripts: Path) -> list[str]:
    # -B keeps Python from writing bytecode into the user's checkout.
    return [str(python), "-s", "-B", str(scripts.absolute() / "launch.py"), "ocr/try_model.py"]


def _typed_path(root: Path, typed: str) -> Path:
    path = root / os.path.expanduser(typed)
    return absolute(path if os.path.lexists(path) else root / typed.replace("\\", "/"))


def absolute(path: Path) -> Path:
    """Links stay as they are, unless a `..` after one could make that another file."""
    return Path(os.path.realpath(path) if ".." in path.parts else os.path.abspath(path))
