"""Each text's class or real number, its answers, its tags or its targets."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing
from tensormill.labels.classes import ClassList
from tensormill.labels.from_file import several_labels_note
from tensormill.labels.given import LabelOptions, read_given
from tensormill.labels.indexes import Indexes, by_class_list, by_own_order
from tensormill.tables import cells
from tensormill.texts.read import Texts
from tensormill.texts.real_labels import real_values
from tensormill.texts.samples import Rows, text_name
from tensormill.texts.tags import named_tags

_Written = tuple[str, ...]  # a text's labels as the file spells them; most have one
_EXAMPLES = 3


@dataclass
class _Column:
    """The column of labels. Texts with the same labels share one tuple, to save memory."""

    of_texts: list[_Written] = field(default_factory=list)
    first_lines: dict[_Written, list[str]] = field(default_factory=dict)  # a few of each

    def labels(self) -> dict[str, str]:
        """Each label, with where it first stands."""
        found: dict[str, str] = {}
        for written, lines in self.first_lines.items():
            for label in written:
                found.setdefault(label, f"{lines[0]}: ")
        return found


def label_texts(
    tree: Rows, listing: Listing, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> Labels:
    options = LabelOptions.of(settings)
    classes = None
    inputs = {}
    if "classes" in staged:
        given = read_given("classes", staged, settings)
        classes = given.class_list(options.first_label)
        inputs["classes"] = given.for_manifest()
    found = tree.found
    if found.form == "plain" and found.labelled_by:
        labels = _of_column(tree, classes, options)
    elif options.first_label is not None or options.no_label is not None:
        raise UserError(
            f"{tree.origin} has no column of classes. Remove `first_label` and `no_label`."
        )
    else:
        truths = _own_truths(tree, classes)
        texts = _records(found, truths)
        labels = Labels("none", [None] * listing.count, notes=list(found.notes), texts=texts)
    first = next(iter(found.texts))
    if first.targets is not None:
        labels.notes.extend(_untargeted_notes(found))
    groups = None if first.group is None else [str(text.group) for text in found.texts]
    return replace(labels, inputs=inputs, groups=groups)


def _of_column(tree: Rows, classes: ClassList | None, options: LabelOptions) -> Labels:
    """Its labels are classes or real numbers."""
    found = tree.found
    column = _read_column(found)
    _refuse_vectors(tree.origin, column)
    given = column.labels()
    if options.no_label is not None:
        given = _without(given, options.no_label)
    values = None if classes else real_values(tree.origin, given)
    if values:
        return _of_real_numbers(tree, column, values, options)
    indexes = _indexes(tree.origin, given, classes, options)
    if not classes and options.first_label is None:
        indexes = _with_own_names(indexes, found.label_names)
    right = {written: _classes_of(written, indexes) for written in column.first_lines}
    notes = found.notes + _unlabelled_notes(column, right) + indexes.notes
    labels = []
    several = {}
    for index, written in enumerate(column.of_texts):
        own = right[written]
        labels.append(own[0] if own else None)
        if len(own) > 1:
            several[text_name(index)] = own
    if several:
        notes.append(several_labels_note(len(several), "text"))
    method = found.labelled_by if indexes.of_label else "none"
    texts = _records(found, repeat(None))
    return Labels(method, labels, indexes.classes, notes, texts=texts, several=several)


def _of_real_numbers(
    tree: Rows, column: _Column, values: dict[str, float], options: LabelOptions
) -> Labels:
    found = tree.found
    cause = f"{tree.origin} has real numbers in {found.labelled_by}"
    if options.first_label is not None:
        raise UserError(f"{cause}, which are no classes. Remove `first_label`.")
    if next(iter(found.texts)).targets is not None:
        raise UserError(f"{cause}, and a text has only one truth. Remove `label` or `target`.")
    right = {}
    for written, lines in column.first_lines.items():
        if len(written) > 1:
            raise UserError(f"{cause}, and {lines[0]} has several. Give one, or set `label: none`.")
        right[written] = [values[label] for label in written if label in values]
    scale = f"real numbers from {min(values.values()):g} to {max(values.values()):g}"
    notes = [*found.notes, f"labels from {found.labelled_by}: {scale}"]
    notes += _unlabelled_notes(column, right)
    truths = (next(iter(right[written]), None) for written in column.of_texts)
    return Labels("none", [None] * len(column.of_texts), notes=notes, texts=_records(found, truths))


def _own_truths(tree: Rows, classes: ClassList | None) -> Iterator[Any]:
    """Each text's answers or tags."""
    found = tree.found
    if found.form != "words":
        return (text.label for text in found.texts)
    return named_tags(tree.origin, found, classes)


def _records(found: Texts, truths: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for text, truth in zip(found.texts, truths, strict=False):
        record: dict[str, Any] = {"id": text.where, "form": found.form, "parts": text.parts}
        if text.targets:
            record["truth"] = text.targets
        elif truth is not None:
            record["truth"] = truth
        if text.group is not None:
            record["group"] = text.group
        yield record


def _untargeted_notes(found: Texts) -> list[str]:
    lines = [text.where for text in found.texts if not text.targets]
    return [f"{counted(len(lines), 'text')} with no target: {examples(lines)}"] if lines else []


def _read_column(found: Texts) -> _Column:
    column = _Column()
    known: dict[str, _Written] = {}
    for number, label in found.labels:
        key = repr(label)
        if key not in known:
            known[key] = _as_written(label)
        written = known[key]
        column.of_texts.append(written)
        lines = column.first_lines.setdefault(written, [])
        if len(lines) < _EXAMPLES:
            lines.append(f"line {number}")
    return column


def _as_written(value: Any) -> _Written:
    values = value if isinstance(value, list) else [value]
    labels = [cells.clean(cells.as_text(item)) for item in values]
    if isinstance(value, str) and labels[0].startswith("[") and labels[0].endswith("]"):
        listed = cells.listed_values(labels[0])  # as pandas saves a list
        if "'" in value or '"' in value or all(map(cells.is_numeric, listed)):
            labels = listed
    return tuple(label for label in labels if not cells.is_missing(label))


def _refuse_vectors(origin: str, column: _Column) -> None:
    """A list holds a text's right classes. A flag for each class would be misread as those."""
    lists = list(column.first_lines)
    repeating = [written for written in lists if len(set(written)) < len(written)]
    are_flags = {frozenset(written) for written in lists} == {frozenset("01")}
    if repeating or are_flags:
        written = (repeating or lists)[0]
        raise UserError(
            f"{origin}: {column.first_lines[written][0]} has the labels "
            f"[{examples(written, 8)}], which look like a flag for each class or a tag for each "
            "word. List only the text's right classes, or set `label` to another column or to none."
        )


def _indexes(
    origin: str, labels: dict[str, str], classes: ClassList | None, options: LabelOptions
) -> Indexes:
    """Of the labels that are classes. The others stand for no label."""
    first = options.first_label
    if options.no_label is None and (first or 0) >= 0 and not (classes and classes.find("-1")):
        numbers = set(map(cells.as_integer, labels))
        if numbers == {-1, 1} and first is None and (classes is None or len(classes.names) == 2):
            return _by_sign(labels, classes)
        _refuse_unclear_minus_one(origin, labels)
        labels = _without(labels, "-1")  # withheld, as in GLUE's test sets and in SNLI
    if not labels:
        return Indexes({}, [], [])
    if classes:
        return by_class_list(origin, labels, classes, first or 0)
    remedy = "set `first_label` to the lowest, or `label` to none"
    indexes = by_own_order(origin, labels, first, remedy)
    if indexes.classes:
        order = examples(indexes.classes, 6)
        note = f"numbered from 0 as {order}. Give `classes` if the model's order differs"
        indexes.notes.insert(0, note)
    indexes.notes.extend(_codes_notes(indexes))
    return indexes


def _with_own_names(indexes: Indexes, names: Sequence[str]) -> Indexes:
    """With their names, the classes can be paired with those of a model that has another order."""
    numbers = indexes.of_label.values()
    if indexes.classes or not numbers or max(numbers) >= len(names):
        return indexes
    return Indexes(indexes.of_label, list(names), [])


def _codes_notes(indexes: Indexes) -> list[str]:
    """They are never renumbered unasked, since the file may merely lack some of the classes."""
    used = sorted(set(indexes.of_label.values()))
    if indexes.classes or used[0] <= len(used):
        return []
    return [
        f"the labels {examples([str(number) for number in used])} were kept as class numbers. If "
        "they are codes, list all the codes in `classes`, in the model's order"
    ]


def _classes_of(written: _Written, indexes: Indexes) -> list[int]:
    known = (label for label in written if label in indexes.of_label)
    return list(dict.fromkeys(indexes.of_label[label] for label in known))


def _without(labels: dict[str, str], unwanted: str) -> dict[str, str]:
    number = cells.as_integer(unwanted)
    if number is None:
        return {label: where for label, where in labels.items() if label != unwanted}
    return {label: where for label, where in labels.items() if cells.as_integer(label) != number}


def _by_sign(labels: dict[str, str], classes: ClassList | None) -> Indexes:
    names = classes.names if classes else ["-1", "+1"]
    indexes = {label: 0 if cells.as_integer(label) == -1 else 1 for label in labels}
    note = (
        "the label -1 is class 0, and +1 is class 1. If -1 stands for no label, set `no_label: -1`"
    )
    return Indexes(indexes, names, [note])


def _refuse_unclear_minus_one(origin: str, labels: dict[str, str]) -> None:
    """Beside 0 and 1 alone, -1 could as well be the class of negative texts."""
    where = {cells.as_integer(label): line for label, line in labels.items()}
    if -1 in where and len(where) > 1 and where.keys() <= {-1, 0, 1}:
        raise UserError(
            f"{origin}: {where[-1]}the label -1 could be a class, or stand for no label. Set "
            "`first_label: -1` if it is the first class, or else `no_label: -1`."
        )


def _unlabelled_notes(column: _Column, right: Mapping[_Written, Sequence[float]]) -> list[str]:
    counts = Counter(written for written in column.of_texts if not right[written])
    notes = []
    for written, count in counts.items():
        lines = ", ".join(column.first_lines[written])
        more = f" and {count - _EXAMPLES:,} more" if count > _EXAMPLES else ""
        cause = f", as {written[0]} stands for none" if written else ""
        notes.append(f"{counted(count, 'text')} with no label{cause}: {lines}{more}")
    return notes
