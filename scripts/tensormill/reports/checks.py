"""Where a report finds the checks of an export: its parity and its scores. No NumPy here."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.junk_files import PRIVATE
from tensormill.core.request import Request, Untracked

PARITY = "parity.json"
SCORE = "score.json"
WORST = "worst.json"  # a score's worst samples, with their pictures
REPORTED_SCORES = f"{PRIVATE}/report.json"  # in an export: the scores that its report was given


@dataclass(frozen=True)
class ReportedChecks:
    results: Path  # the folder results/
    scores: Sequence[str]  # the names that the config has for this export


@dataclass(frozen=True, kw_only=True)
class UpdateReportRequest(Request):
    checks: Untracked[ReportedChecks]
    export: Untracked[Path]
    out: Untracked[Path]
