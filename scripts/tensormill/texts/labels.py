"""Each text's class, its answers or its tags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing
from tensormill.labels import cells
from tensormill.labels.assign import class_list
from tensormill.labels.given import Given
from tensormill.labels.indexes import by_class_list, by_own_order
from tensormill.texts.read import Text
from tensormill.texts.samples import Rows

_WITHHELD = "-1"  # as in GLUE's test sets


def label_texts(
    tree: Rows, listing: Listing, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> Labels:
    found, notes = tree.found, list(tree.found.notes)
    records: list[dict[str, Any]] = [
        {"id": one.where, "form": found.form, "parts": one.parts} for one in found.texts
    ]
    if found.form != "plain":
        for record, text in zip(records, found.texts, strict=True):
            record |= {} if text.label is None else {"truth": text.label}
    written = [_as_written(one) if found.form == "plain" else None for one in found.texts]
    pairs = list(zip(written, found.texts, strict=True))
    firsts = {label: f"{one.where}: " for label, one in reversed(pairs) if label}
    if not firsts:
        return Labels("none", [None] * len(records), notes=notes, texts=records)
    if missing := [one.where for label, one in pairs if not label]:
        notes.append(f"{counted(len(missing), 'text')} with no label: {examples(missing)}")
    inputs = {}
    if "classes" in staged:
        location = settings["classes"]
        given = Given.read(staged["classes"], location["inside"], location["encoding"])
        indexes = by_class_list(tree.origin, firsts, class_list(given))
        inputs["classes"] = {"path": given.origin, "sha256": given.sha256}
    else:
        indexes = by_own_order(tree.origin, firsts)
        if indexes.classes:
            order = examples(indexes.classes, 6)
            notes.append(f"numbered from 0 as {order}. Give `classes` if the model's order differs")
    labels = [indexes.of_label[label] if label else None for label in written]
    notes += indexes.notes
    return Labels(found.labelled_by, labels, indexes.classes, notes, inputs=inputs, texts=records)


def _as_written(text: Text) -> str | None:
    label = cells.clean(str(int(text.label) if isinstance(text.label, bool) else text.label))
    return None if text.label is None or cells.is_missing(label) or label == _WITHHELD else label
