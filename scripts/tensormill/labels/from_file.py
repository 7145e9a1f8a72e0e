"""From a table of images and labels to each sample's class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels, Row
from tensormill.exports.lists import SAMPLES_TABLE, UNMATCHED_TABLE, VAL_LABELS
from tensormill.image_io.image_finder import ImageFinder
from tensormill.labels import cells
from tensormill.labels.class_list import ClassList
from tensormill.labels.devkit import Devkit
from tensormill.labels.given import Given
from tensormill.labels.indexes import Indexes, by_class_list, by_own_order
from tensormill.labels.label_file import NO_RIGHT_LABEL, LabelTable, read_label_table
from tensormill.labels.options import LabelOptions


@dataclass(frozen=True)
class Labeller:
    finder: ImageFinder
    classes: ClassList | None
    options: LabelOptions
    selected: list[bool] | None = None  # only these need a label

    def from_file(self, given: Given) -> Labels:
        if isinstance(given.content, Devkit):
            labeller = replace(self, classes=self.classes or given.content.classes())
            return labeller.from_table(given.origin, LabelTable(given.content.rows(), []))
        options = self.options
        table = read_label_table(given, self.finder, options.label_column, options.multi_label)
        numbers = {cells.as_index(row["label"]) for row in table.rows}
        if given.is_matlab and options.first_label is None and not numbers & {0, None}:
            note = (
                "MATLAB counts from 1, so 1 was taken off each label; `first_label: 0` keeps them"
            )
            options = replace(options, first_label=1)
            table = replace(table, notes=[*table.notes, note])
        return replace(self, options=options).from_table(given.origin, table)

    def from_table(self, origin: str, table: LabelTable) -> Labels:
        sources = self.finder.sources
        rows = [row for row in table.rows if not cells.is_missing(row["label"])]
        about, unmatched = _match(origin, rows, sources, self.finder)
        indexes = self._indexes(origin, table, about, unmatched)
        own = {
            sample: list(dict.fromkeys(indexes.of_label[one] for one in _labels(rows)))
            for sample, rows in about.items()
        }
        if not (table.has_lists or self.options.multi_label):
            _refuse_conflicts(origin, about, sources, own)
        notes = table.notes + indexes.notes + self._unlabelled_notes(origin, about, unmatched)
        if unmatched:
            notes.append(
                f"{counted(len(unmatched), 'label')} with no image (see {UNMATCHED_TABLE}): "
                + examples([row["image"] for row in unmatched])
            )
        if empty := [sources[sample] for sample in sorted(own) if not own[sample]]:
            notes.append(f"{counted(len(empty), 'image')} with no right label: {examples(empty)}")
        if several := {sources[sample]: one for sample, one in own.items() if one[1:]}:
            notes.append(
                f"{counted(len(several), 'image')} with several right labels. {SAMPLES_TABLE} has "
                f"them all and a score accepts any, but {VAL_LABELS} has only the first"
            )
        first = [next(iter(own.get(sample, ())), None) for sample in range(len(sources))]
        return Labels(origin, first, indexes.classes, notes, unmatched, several=several)

    def _indexes(
        self, origin: str, table: LabelTable, about: dict[int, list[Row]], unmatched: list[Row]
    ) -> Indexes:
        # Entries for absent images count towards the classes, so that a subset keeps its numbers.
        counting = [row for own in about.values() for row in own]
        if self.classes is None:
            counting += _entries_among(unmatched, counting)
        places = {row["label"]: f"line {row['line']}: " for row in reversed(counting)}
        places = {one: place for one, place in reversed(places.items()) if one != NO_RIGHT_LABEL}
        first = self.options.first_label
        if self.classes:
            return by_class_list(origin, places, self.classes, first or 0)
        if table.classes and not table.are_indexes:
            return Indexes({name: n for n, name in enumerate(table.classes)}, table.classes, [])
        indexes = by_own_order(origin, places, 0 if table.classes else first)
        is_named = max(indexes.of_label.values(), default=0) < len(table.classes)
        return replace(indexes, classes=table.classes) if is_named else indexes

    def _unlabelled_notes(
        self, origin: str, about: dict[int, list[Row]], unmatched: list[Row]
    ) -> list[str]:
        sources = self.finder.sources
        wanted = [n for n in range(len(sources)) if not self.selected or self.selected[n]]
        unlabelled = [sources[sample] for sample in wanted if sample not in about]
        count = counted(len(unlabelled), "image")
        if unlabelled and not (self.options.keeps_unlabelled and about):
            absent = examples([f"{row['image']} on line {row['line']}" for row in unmatched])
            also = f", and labels with no image ({absent})" if unmatched else ""
            raise UserError(
                f"{origin} has no label for {count} of {len(wanted):,}{also}. Add them, or set "
                "`unlabelled` to keep to export them with none, or leave them out with `select`:",
                unlabelled,
            )
        return [f"{count} with no label: {examples(unlabelled)}"] if unlabelled else []


def _labels(rows: list[Row]) -> list[str]:
    return [row["label"] for row in rows if row["label"] != NO_RIGHT_LABEL]


def _match(
    origin: str, rows: list[Row], sources: Sequence[str], finder: ImageFinder
) -> tuple[dict[int, list[Row]], list[Row]]:
    """The rows about each sample, and the rows about none."""
    about: dict[int, list[Row]] = {}
    exactness: dict[int, tuple[bool, ...]] = {}
    unmatched, ambiguous = [], []
    for row in rows:
        found = finder.find(row["image"]) if row["image"] else None
        if found is None:
            unmatched.append(row)
        elif len(found.samples) > 1:
            fitting = examples([sources[sample] for sample in found.samples[:3]])
            ambiguous.append(f"line {row['line']}: {row['image']} could be {fitting}")
        elif found.exactness[2:] < exactness.setdefault(found.samples[0], ()):
            unmatched.append(row)  # a.png, where the file also has the dataset's a.jpg
        else:
            [sample] = found.samples
            if found.exactness[2:] > exactness[sample]:
                unmatched += about.pop(sample, [])
            exactness[sample] = found.exactness[2:]
            about.setdefault(sample, []).append(row)
    if ambiguous:
        raise UserError(f"{origin} has names that fit several images. Give their paths:", ambiguous)
    return about, sorted(unmatched, key=lambda row: row["line"])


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
    origin: str, about: dict[int, list[Row]], sources: Sequence[str], own: dict[int, list[int]]
) -> None:
    conflicts = [
        f"{sources[sample]}: " + examples([f"'{r['label']}' on line {r['line']}" for r in rows], 5)
        for sample, rows in sorted(about.items())
        if own[sample][1:]
    ]
    if conflicts:
        raise UserError(
            f"{origin} gives conflicting labels. Keep one for each image, or set `multi_label` "
            "if all are right:",
            conflicts,
        )
