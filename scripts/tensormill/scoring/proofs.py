"""What the plan, the jobs and the report share about parity checks and scores. No NumPy here."""

from collections.abc import Sequence
from typing import NamedTuple

from tensormill.core.litter import PRIVATE

PARITY, SCORE = "parity.json", "score.json"
ZOO_SCORE, PREDICTIONS = "result.json", "predictions.tsv"
OUTPUTS = "outputs.npy"  # samples x classes, float32, under work/
OUTPUTS_RECORD = "outputs.json"
REPORTED_SCORES = f"{PRIVATE}/report.json"  # in an export: the `Proofs` that its report was given


class Proofs(NamedTuple):
    """Where an export's report finds them."""

    results: str  # the folder results/
    scores: Sequence[str]  # the names that the config has for this export
