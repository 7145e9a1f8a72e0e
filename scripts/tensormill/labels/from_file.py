"""From rows of images and labels to each sample's class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels, Row
from tensormill.exports.lists import SAMPLES_TABLE, UNMATCHED_TABLE, VAL_LABELS
from tensormill.labels.classes import ClassList
from tensormill.labels.given import Devkit, Given, LabelOptions
from tensormill.labels.indexes import Indexes, by_class_list, by_own_order
from tensormill.labels.label_file import NO_RIGHT_LABEL, LabelRows, read_label_rows
from tensormill.tables import cells
from tensormill.tables.names import MatchedRows, NameMatcher


@dataclass(frozen=True)
class Labeller:
    matcher: NameMatcher
    classes: ClassList | None
    options: LabelOptions
    selected: list[bool] | None = None  # only these need a label

    def from_file(self, given: Given) -> Labels:
        if isinstance(given.content, Devkit):
            labeller = replace(self, classes=self.classes or given.content.classes())
            return labeller.from_rows(given.origin, LabelRows(given.content.rows()))
        options = self.options
        found = read_label_rows(given, self.matcher, options)
        numbers = {cells.as_index(row["label"]) for row in found.rows}
        if given.is_matlab and options.first_label is None and numbers.isdisjoint({0, None}):
            options = replace(options, first_label=1)
            found.notes.append(
                "MATLAB counts from 1, so 1 was taken off each label; `first_label: 0` keeps them"
            )
        return replace(self, options=options).from_rows(given.origin, found)

    def from_rows(self, origin: str, found: LabelRows) -> Labels:
        sources = self.matcher.sources
        noun = self.options.noun
        labelled = (row for row in found.rows if not cells.is_missing(row["label"]))
        matched = self.matcher.match(origin, labelled)
        indexes = self._indexes(origin, found, matched)
        right = {sample: _distinct(rows, indexes) for sample, rows in matched.by_sample.items()}
        if not (found.has_lists or self.options.multi_label):
            _refuse_conflicts(origin, matched, sources, right, noun)
        notes = found.notes + indexes.notes + self._unlabelled_notes(origin, matched)
        if matched.unmatched:
            notes.append(
                f"{counted(len(matched.unmatched), 'label')} with no {noun} "
                f"(see {UNMATCHED_TABLE}): {examples([row['image'] for row in matched.unmatched])}"
            )
        if empty := [sources[sample] for sample in sorted(right) if not right[sample]]:
            notes.append(f"{counted(len(empty), noun)} with no right label: {examples(empty)}")
        several = {sources[sample]: labels for sample, labels in right.items() if len(labels) > 1}
        if several:
            notes.append(several_labels_note(len(several), noun))
        first = [next(iter(right.get(sample, ())), None) for sample in range(len(sources))]
        return Labels(origin, first, indexes.classes, notes, matched.unmatched, several=several)

    def _indexes(self, origin: str, found: LabelRows, matched: MatchedRows) -> Indexes:
        rows = [row for own in matched.by_sample.values() for row in own]
        if self.classes is None:
            # Entries for absent images count too, so that a subset keeps its classes' numbers.
            rows += _entries_among(matched.unmatched, rows)
        first_lines: dict[str, str] = {}
        for row in rows:
            if row["label"] not in first_lines and row["label"] != NO_RIGHT_LABEL:
                first_lines[row["label"]] = f"line {row['line']}: "
        first = self.options.first_label
        if self.classes:
            return by_class_list(origin, first_lines, self.classes, first or 0)
        if found.classes and not found.are_indexes:
            index_of = {name: index for index, name in enumerate(found.classes)}
            return Indexes(index_of, found.classes, [])
        remedy = "set `multi_label` for several a line"
        indexes = by_own_order(origin, first_lines, 0 if found.classes else first, remedy)
        are_named = max(indexes.of_label.values(), default=0) < len(found.classes)
        return replace(indexes, classes=found.classes) if are_named else indexes

    def _unlabelled_notes(self, origin: str, matched: MatchedRows) -> list[str]:
        sources = self.matcher.sources
        noun = self.options.noun
        wanted = [
            index for index in range(len(sources)) if not self.selected or self.selected[index]
        ]
        unlabelled = [sources[sample] for sample in wanted if sample not in matched.by_sample]
        if not unlabelled:
            return []
        count = counted(len(unlabelled), noun)
        if self.options.unlabelled == "keep" and matched.by_sample:
            return [f"{count} with no label: {examples(unlabelled)}"]
        absent = examples([f"{row['image']} on line {row['line']}" for row in matched.unmatched])
        also = f", and labels with no {noun} ({absent})" if absent else ""
        raise UserError(
            f"{origin} has no label for {count} of {len(wanted):,}{also}. Add them, or set "
            "`unlabelled` to keep to export them with none, or leave them out with `select`:",
            unlabelled,
        )


def several_labels_note(count: int, noun: str) -> str:
    return (
        f"{counted(count, noun)} with several right labels. {SAMPLES_TABLE} has "
        f"them all and a score accepts any, but {VAL_LABELS} has only the first"
    )


def _distinct(rows: list[Row], indexes: Indexes) -> list[int]:
    labels = (row["label"] for row in rows if row["label"] != NO_RIGHT_LABEL)
    return list(dict.fromkeys(indexes.of_label[label] for label in labels))


def _entries_among(unmatched: list[Row], matched: list[Row]) -> list[Row]:
    """Without footers such as `Total, 3`, whose label is not of the others' kind."""
    kinds = {cells.is_numeric(row["label"]) for row in matched}
    has_suffix = {"." in row["image"] for row in matched}
    return [
        row
        for row in unmatched
        if cells.is_numeric(row["label"]) in kinds and ("." in row["image"]) in has_suffix
    ]


def _refuse_conflicts(
    origin: str,
    matched: MatchedRows,
    sources: Sequence[str],
    right: dict[int, list[int]],
    noun: str,
) -> None:
    conflicts = []
    for sample in sorted(right):
        if len(right[sample]) > 1:
            rows = matched.by_sample[sample]
            said = [f"'{row['label']}' on line {row['line']}" for row in rows]
            conflicts.append(f"{sources[sample]}: {examples(said, 5)}")
    if conflicts:
        raise UserError(
            f"{origin} gives conflicting labels. Keep one for each {noun}, or set `multi_label` "
            "if all are right:",
            conflicts,
        )
