"""Labels from a label file or the devkit."""

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels, Row
from tensormill.exports.lists import UNMATCHED_TABLE
from tensormill.labels import cells
from tensormill.labels.class_list import ClassList
from tensormill.labels.devkit import Devkit
from tensormill.labels.given import Given
from tensormill.labels.indexes import by_class_list, by_own_order
from tensormill.labels.label_file import read_label_table
from tensormill.pictures.image_finder import ImageFinder


def labels_from_file(
    given: Given, sources: list[str], classes: ClassList | None, column: str | None, keep: bool
) -> Labels:
    """`keep` lets images with no label through."""
    finder, notes = ImageFinder(sources), []
    if isinstance(given.content, Devkit):
        rows, classes = given.content.rows(), classes or given.content.classes()
    else:
        table = read_label_table(given.origin, given.content, finder, column)
        rows, notes = table.rows, table.notes
    rows = [row for row in rows if not cells.is_missing(row["label"])]
    about, unmatched = _match(given.origin, rows, sources, finder)

    # Entries for absent images count towards the classes, so that a subset keeps its numbers.
    counting = [row for own in about.values() for row in own]
    if classes is None:
        counting += _entries_among(unmatched, counting)
    places = {row["label"]: f"line {row['line']}: " for row in reversed(counting)}
    places = dict(reversed(places.items()))
    indexes = (
        by_class_list(given.origin, places, classes)
        if classes
        else by_own_order(given.origin, places)
    )
    _refuse_conflicts(given.origin, about, sources, dict(indexes.of_label))
    notes += indexes.notes + _unlabelled_notes(given.origin, about, unmatched, sources, keep)
    if unmatched:
        notes.append(
            f"{counted(len(unmatched), 'label')} with no image (see {UNMATCHED_TABLE}): "
            + examples([row["image"] for row in unmatched])
        )
    labels = [
        indexes.of_label[about[sample][0]["label"]] if sample in about else None
        for sample in range(len(sources))
    ]
    return Labels(given.origin, labels, indexes.classes, notes, unmatched)


def _match(
    origin: str, rows: list[Row], sources: list[str], finder: ImageFinder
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
    origin: str, about: dict[int, list[Row]], sources: list[str], indexes: dict[str, int]
) -> None:
    conflicts = [
        f"{sources[sample]}: " + examples([f"'{r['label']}' on line {r['line']}" for r in rows], 5)
        for sample, rows in sorted(about.items())
        if len({indexes[row["label"]] for row in rows}) > 1
    ]
    if conflicts:
        raise UserError(f"{origin} gives conflicting labels. Keep one for each image:", conflicts)


def _unlabelled_notes(
    origin: str, about: dict[int, list[Row]], unmatched: list[Row], sources: list[str], keep: bool
) -> list[str]:
    unlabelled = [source for sample, source in enumerate(sources) if sample not in about]
    count = counted(len(unlabelled), "image")
    if unlabelled and not (keep and about):
        absent = examples([f"{row['image']} on line {row['line']}" for row in unmatched])
        also = f", and labels with no image ({absent})" if unmatched else ""
        raise UserError(
            f"{origin} has no label for {count} of {len(sources):,}{also}. Add them, or set "
            "`unlabelled` to keep to export them with none:",
            unlabelled,
        )
    return [f"{count} with no label: {examples(unlabelled)}"] if unlabelled else []
