"""The `scores` section. An entry's keys are declared in scoring/, by the parts that use them."""

from collections.abc import Iterator, Mapping

from tensormill.core.phrases import did_you_mean
from tensormill.scoring.entry import Score

__all__ = ["Score", "score_problems"]

# Keys that change what a measure means, so that a difference would say nothing of the model.
_WAYS_TO_MEASURE = ("protocol", "voc_pixels", "missing_files")


def score_problems(scores: Mapping[str, Score], exports: Mapping[str, str]) -> Iterator[str]:
    """Names that lead nowhere. `exports` gives each one's kind."""
    for name, score in scores.items():
        if problem := _export_problem(score, exports):
            yield f"scores.{name}.{score.kind}: {problem}"
        if score.against is None:
            continue
        others = [other for other in scores if other != name]
        if score.against not in others:
            remedy = did_you_mean(score.against, others) or " Name another entry of `scores`."
            yield f"scores.{name}.against: there is no other score '{score.against}'.{remedy}"
        elif cause := _mismatch(score, scores[score.against]):
            yield f"scores.{name}.against: '{score.against}' {cause}. Use the same."


def _export_problem(score: Score, exports: Mapping[str, str]) -> str | None:
    named = getattr(score, score.kind)
    if named not in exports:
        likely = next((export for export in exports if export.startswith(f"{named}/")), named)
        choices = ", ".join(exports) or f"none; add `{score.kind}:`"
        remedy = did_you_mean(likely, exports) or f" There are: {choices}."
        return f"there is no export '{named}'.{remedy}"
    if exports[named] != score.kind:
        return f"'{named}' holds {exports[named]}. Use that as the key."
    return None


def _mismatch(score: Score, other: Score) -> str | None:
    dataset, _ = score.export
    other_dataset, _ = other.export
    if dataset != other_dataset:
        return "is on another dataset"
    if not (score.parts.task.metrics and other.parts.task.metrics):
        return None  # only the outputs are compared
    if other.task != score.task:
        return "has another task"
    if getattr(other, "truth", None) != getattr(score, "truth", None):
        return "has another truth"
    for key in _WAYS_TO_MEASURE:
        if getattr(other, key, None) != getattr(score, key, None):
            return f"has another `{key}`"
    return None
