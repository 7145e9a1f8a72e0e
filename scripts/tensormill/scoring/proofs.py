"""What the plan, the jobs and the report share about parity checks and scores. No NumPy here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.reports.checks import PARITY, REPORTED_SCORES, SCORE, WORST, ReportedChecks

__all__ = ["PARITY", "REPORTED_SCORES", "SCORE", "WORST", "Proofs"]
ZOO_SCORE, PREDICTIONS = "result.json", "predictions.tsv"
OUTPUTS_RECORD = "outputs.json"  # under work/
Proofs = ReportedChecks


def require_passed(result: Path, score: Mapping[str, Any]) -> None:
    if failures := score.get("failures"):
        raise UserError(f"{result} is written, but it fails:", failures)


def weight_files(model: Path) -> list[Path]:
    """Beside an ONNX model, as PyTorch and Optimum name them."""
    names = (f"{model.name}.data", f"{model.name}_data", f"{model.stem}.data")
    return [path for name in names if (path := model.parent / name).is_file()]
