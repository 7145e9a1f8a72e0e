"""How well the two texts of each pair match, by the dataset's labels."""

import math
from collections.abc import Mapping
from contextlib import suppress

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.scoring.lazy import Export

_MATCHING = ("yes", "true", "relevant", "positive", "similar", "match", "duplicate", "paraphrase")
_NOT_MATCHING = ("no", "false", "irrelevant", "negative", "dissimilar", "mismatch", "different")


def has_labels(export: Export) -> bool:
    has_numbers = any(isinstance(text.get("truth"), int | float) for text in export.texts)
    return has_numbers or any(original.label is not None for original in export.originals)


def label_names(export: Export) -> dict[int, str]:
    """Of the classes that its pairs have. Empty if the labels are real numbers."""
    labels = {original.label for original in export.originals if original.label is not None}
    return {label: export.classes.get(label) or str(label) for label in sorted(labels)}


def pair_grades(export: Export, given: Mapping[str, float] | None) -> dict[int, float]:
    """For each original that has a label. `given` has the user's grade for each class's name."""
    names = label_names(export)
    if not names:
        truths = enumerate(text.get("truth") for text in export.texts)
        return {index: float(truth) for index, truth in truths if isinstance(truth, int | float)}
    for sample in export.samples:
        if len(sample.labels) > 1:
            raise UserError(
                f"text {sample.source} of {export.folder} has several labels. Give each pair one."
            )
    grades = _class_grades(export, names, given)
    labels = enumerate(original.label for original in export.originals)
    return {index: grades[label] for index, label in labels if label is not None}


def _class_grades(
    export: Export, names: Mapping[int, str], given: Mapping[str, float] | None
) -> dict[int, float]:
    """Classes are numbered in any order, so only their names tell which is the better match."""
    unnamed = [name for name in names.values() if name not in (given or {})]
    strangers = [name for name in given or {} if name not in names.values()]
    if unnamed and strangers:
        raise UserError(
            f"`grades` has {examples(strangers)}, but the labels of {export.folder} are "
            f"{examples(list(names.values()), 6)}. Spell them so."
        )
    grades = {}
    for label, name in names.items():
        grade = given.get(name) if given else _evident_grade(name)
        if grade is None:
            raise UserError(
                f"{export.folder} has the label '{name}', and nothing says how good a match that "
                f"is. In `grades`, give a number to each of {examples(list(names.values()), 6)}, "
                "as in `grades: {exact: 2, partial: 1, unrelated: 0}`."
            )
        grades[label] = grade
    return grades


def _evident_grade(name: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(float(name)):
            return float(name)
    word = "".join(filter(str.isalpha, name.lower()))
    if word in _MATCHING:
        return 1
    is_negated = word[:3] in ("not", "non") and word[3:] in _MATCHING
    return 0 if is_negated or word in _NOT_MATCHING else None
