"""What the plan, the jobs and the report share about parity checks and scores. No NumPy here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE

PARITY, SCORE = "parity.json", "score.json"
ZOO_SCORE, PREDICTIONS = "result.json", "predictions.tsv"
WORST = "worst.json"  # a score's pictures, for the reports
OUTPUTS_RECORD = "outputs.json"  # under work/
REPORTED_SCORES = f"{PRIVATE}/report.json"  # in an export: the `Proofs` that its report was given


class Proofs(NamedTuple):
    """Where an export's report finds them."""

    results: str  # the folder results/
    scores: Sequence[str]  # the names that the config has for this export


def require_passed(result: Path, score: Mapping[str, Any]) -> None:
    if failures := score.get("failures"):
        raise UserError(f"{result} is written, but it fails:", failures)


def weight_files(model: Path) -> list[Path]:
    """Beside an ONNX model, as PyTorch and Optimum name them."""
    names = (f"{model.name}.data", f"{model.name}_data", f"{model.stem}.data")
    return [path for name in names if (path := model.parent / name).is_file()]
