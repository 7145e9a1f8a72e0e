"""From labels as they are written to class indexes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from tensormill.core.errors import UserError
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, did_you_mean, examples
from tensormill.labels import cells
from tensormill.labels.class_list import ClassList

_IMAGENET_CLASSES = 1000
_MOST_SUGGESTIONS = 20  # each compares with every class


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
    indexes, problems = {}, []
    for label, where in labels.items():
        found, number = classes.find(label), cells.as_index(label)
        if not found and number is not None:
            as_position = {number - first} if 0 <= number - first < len(classes.names) else set()
            found = classes.find(str(number)) if numbers_are_names else as_position
        if len(found) == 1:
            indexes[label] = min(found)
        elif found:
            problems.append(f"{where}'{label}' fits classes {examples(sorted(map(str, found)))}")
        else:
            hint = did_you_mean(label, classes.names) if len(problems) < _MOST_SUGGESTIONS else ""
            problems.append(f"{where}'{label}' is not listed.{hint}")
    if problems:
        is_from_one = not first and str(len(classes.names)) in labels and "0" not in labels
        raise UserError(
            f"{origin} has labels that do not name one of the {len(classes.names):,} classes in "
            f"{classes.origin}. Correct either of them"
            + (", or set `first_label` to 1 if the labels count from 1:" if is_from_one else ":"),
            problems,
        )
    notes = []
    if 0 not in indexes.values() and not cells.leading_wnid(classes.names[0]):
        notes.append(
            f"no sample is of class 0, '{classes.names[0]}'. If that line of {classes.origin} "
            "is a title, or the labels count from 1, every label is one too high"
        )
    return Indexes(indexes, classes.names, notes)


def by_own_order(origin: str, labels: Mapping[str, str], first: int | None = None) -> Indexes:
    """Numbers are indexes, once `first` is taken off. Names are numbered in natural order."""
    numeric = {label for label in labels if cells.is_numeric(label) or cells.as_index(label)}
    if not numeric:
        return _named(origin, labels)
    indexes = {label: index for label in labels if (index := cells.as_index(label)) is not None}
    if len(indexes) < len(labels):
        mostly_names = 2 * len(numeric) < len(labels)
        odd = numeric if mostly_names else labels.keys() - indexes.keys()
        raise UserError(
            f"{origin}: labels must all be whole numbers from 0, or all be names. "
            "Correct these, list the names in `classes`, or set `multi_label` for several a line:",
            [f"{where}'{label}'" for label, where in labels.items() if label in odd],
        )
    used = set(indexes.values())
    if first and min(used) < first:
        raise UserError(f"{origin} has the label {min(used)}, so `first_label` cannot be {first}.")
    from_one = first is None and len(used) > 1 and min(used) == 1 and max(used) == len(used)
    note = (
        f"the labels run from 1 to {len(used):,}, and were kept so. Most models count from 0: "
        "for them, set `first_label` to 1"
    )
    return Indexes({one: n - (first or 0) for one, n in indexes.items()}, [], [note] * from_one)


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
    places = {name: index for index, name in enumerate(classes)}
    indexes = {label: places[name] for label, name in names.items()}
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
