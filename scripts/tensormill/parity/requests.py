"""The request of a parity check."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensormill.core.request import Request, Untracked
from tensormill.reports.checks import ReportedChecks


@dataclass(frozen=True, kw_only=True)
class ParityRequest(Request):
    spec: dict[str, Any]  # the recipe
    seed: int
    samples: int | None  # how many to compare; None for all
    export: Untracked[Path]
    source: Untracked[Path]  # the staged dataset
    resolved_recipe: Untracked[Path | None]  # the provider's folder, if the recipe has one
    out: Untracked[Path]
    checks: Untracked[ReportedChecks]  # for the export's report
