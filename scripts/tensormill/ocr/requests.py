"""What a preflight is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from tensormill.core.request import Request, Untracked


@dataclass(frozen=True, kw_only=True)
class PreflightRequest(Request):
    """config/ocr.py describes the settings."""

    out: Untracked[Path]
    source: Untracked[Path]
    checkout: Untracked[Path | None]
    # Whether those two are the workflow's staging folders, and not the user's folders themselves.
    are_staged: Untracked[bool]
    inside: str | None = None  # the part of the staged source that is used
    checkout_inside: str | None = None
    cores: Untracked[int | None] = None  # None: the threads that Snakemake gives the job

    config: str  # a path from the source
    overrides: list[list[str]]  # the KEY=VALUE words of each -o
    ranks: int
    steps: int
    check_model: bool
    python: str | None
    strict: bool
    pretrained_dict: str | None  # a path from the source
    label_encoding: str | None

    def env(self) -> str:
        """The name of the conda env that it needs."""
        return "paddle" if self.check_model and not self.python else "ocr"
