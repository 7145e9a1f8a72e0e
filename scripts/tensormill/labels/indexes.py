"""From labels as they are written to class indexes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from tensormill.core.errors import UserError
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, did_you_mean, examples
from tensormill.labels.classes import ClassList
from tensormill.tables import cells

_IMAGENET_CLASSES = 1000
_MAX_SUGGESTIONS = 20  # each compares with every class


@dataclass(frozen=True)
class Indexes:
    of_label: Mapping[str, int]
    classes: list[str]  # empty where the labels are bare numbers
    notes: list[str]


def by_class_list(
    origin: str, labels: Mapping[str, str], classes: ClassList, first: int = 0
) -> Indexes:
    """`labels` maps each label to where it first stands. `first` is the first class's number."""
    numbers_are_names = any(cells.as_index(name) is not None for name in classes.names)
    indexes = {}
    problems: list[str] = []
    for label, where in labels.items():
        found = classes.find(label)
        number = cells.as_integer(label)
        if not found and number is not None:
            if numbers_are_names:
                found = classes.find(str(number))
            elif 0 <= number - first < len(classes.names):
                found = {number - first}
        if len(found) == 1:
            indexes[label] = min(found)
        elif found:
            problems.append(f"{where}'{label}' fits classes {examples(sorted(map(str, found)))}")
        else:
            hint = did_you_mean(label, classes.names) if len(problems) < _MAX_SUGGESTIONS else ""
            problems.append(f"{where}'{label}' is not listed.{hint}")
    if problems:
        remedy = "Correct either of them"
        if not first and str(len(classes.names)) in labels and "0" not in labels:
            remedy += ", or set `first_label` to 1 if the labels count from 1"
        raise UserError(
            f"{origin} has labels that do not name one of the {len(classes.names):,} classes in "
            f"{classes.origin}. {remedy}:",
            problems,
        )
    notes = []
    if 0 not in indexes.values() and not cells.leading_wnid(classes.names[0]):
        notes.append(
            f"no sample is of class 0, '{classes.names[0]}'. If that line of {classes.origin} "
            "is a title, or the labels count from 1, every label is one too high"
        )
    return Indexes(indexes, classes.names, notes)


def by_own_order(
    origin: str, labels: Mapping[str, str], first: int | None, other_remedy: str
) -> Indexes:
    """Numbers are indexes, once `first` is taken off. Names are numbered in natural order.

    `other_remedy` is one more for labels that are neither, in this kind of dataset.
    """
    numeric = {label for label in labels if cells.is_numeric(label) or cells.as_index(label)}
    if not numeric:
        return _named(origin, labels)
    read = cells.as_integer if first and first < 0 else cells.as_index
    numbers = {label: read(label) for label in labels}
    indexes = {label: number for label, number in numbers.items() if number is not None}
    if len(indexes) < len(labels):
        are_mostly_names = 2 * len(numeric) < len(labels)
        odd = numeric if are_mostly_names else labels.keys() - indexes.keys()
        raise UserError(
            f"{origin}: labels must all be whole numbers from 0, or all be names. "
            f"Correct these, list the names in `classes`, or {other_remedy}:",
            [f"{where}'{label}'" for label, where in labels.items() if label in odd],
        )
    used = set(indexes.values())
    if first and min(used) < first:
        raise UserError(f"{origin} has the label {min(used)}, so `first_label` cannot be {first}.")
    notes = []
    if first is None and len(used) > 1 and min(used) == 1 and max(used) == len(used):
        notes.append(
            f"the labels run from 1 to {len(used):,}, and were kept so. Most models count from 0: "
            "for them, set `first_label` to 1"
        )
    return Indexes({label: number - (first or 0) for label, number in indexes.items()}, [], notes)


def _named(origin: str, labels: Mapping[str, str]) -> Indexes:
    names = {label: cells.leading_wnid(label) or label for label in labels}
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for label, name in names.items():
        spellings[cells.folded(name).rstrip(".")].setdefault(name, f"{labels[label]}'{name}'")
    # Single letters, as in a set of characters, do differ by case.
    if alike := [found for key, found in spellings.items() if len(found) > 1 and len(key) > 1]:
        raise UserError(
            f"{origin} spells some labels in more than one way, which would split their classes. "
            "Make them alike, or list the classes in `classes`:",
            [" and ".join(found.values()) for found in alike],
        )
    classes = sorted(set(names.values()), key=natural_key)
    index_of = {name: index for index, name in enumerate(classes)}
    indexes = {label: index_of[name] for label, name in names.items()}
    return Indexes(indexes, classes, renumbering_notes(classes))


def renumbering_notes(classes: list[str]) -> list[str]:
    """Where names numbered in order are likely not to be the model's numbers."""
    remedy = "Give `classes` to keep the model's numbers"
    if classes and all(map(cells.leading_wnid, classes)) and len(classes) < _IMAGENET_CLASSES:
        return [
            f"{counted(len(classes), 'wnid')} were numbered from 0, not as in ImageNet. {remedy}"
        ]
    numbers = [cells.as_index(name) for name in classes]
    if None not in numbers and numbers != list(range(len(classes))):
        first = next(index for index, number in enumerate(numbers) if number != index)
        return [f"the class called {classes[first]} has the label {first}. {remedy}"]
    return []
