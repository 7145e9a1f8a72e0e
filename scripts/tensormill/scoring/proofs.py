"""The names that the plan, the jobs and the report share. No NumPy here."""

PARITY, SCORE, ZOO_SCORE, PREDICTIONS = (
    "parity.json",
    "score.json",
    "result.json",
    "predictions.tsv",
)
OUTPUTS = "outputs.npy"  # samples x classes, float32, under work/
OUTPUTS_RECORD = "outputs.json"
