"""Earlier names of what is now in reports/checks.py."""

from tensormill.reports.checks import PARITY, REPORTED_SCORES, SCORE, ReportedChecks

__all__ = ["PARITY", "REPORTED_SCORES", "SCORE", "Proofs"]
Proofs = ReportedChecks
