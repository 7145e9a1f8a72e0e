"""Giving each sample its label."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.core.records import write_json, write_records
from tensormill.images.labels.class_file import read_class_list
from tensormill.images.labels.class_list import ClassList
from tensormill.images.labels.devkit import Devkit
from tensormill.images.labels.from_file import labels_from_file
from tensormill.images.labels.from_folders import labels_from_folders
from tensormill.images.labels.given import Given
from tensormill.images.labels.labelling import LABELS, SUMMARY, UNMATCHED, Labels
from tensormill.images.listing import Listing


def label_images(
    listing: Listing, out: Path, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> None:
    """`staged` has the folders of `labels` and `classes`, where the settings give locations."""
    given = {key: Given.read(folder, settings[key]["inside"]) for key, folder in staged.items()}
    classes = _class_list(given["classes"]) if "classes" in given else None
    sources = [sample["source"] for sample in listing.samples()]
    if "labels" in given:
        column, keep = settings["label_column"], settings["unlabelled"] == "keep"
        labels = labels_from_file(given["labels"], sources, classes, column, keep)
    elif settings["labels"] == "none":
        labels = Labels("none", [None] * len(sources))
    else:
        labels = labels_from_folders(listing, sources, classes)

    write_records(out / LABELS, ({"label": label} for label in labels.of_samples))
    write_records(out / UNMATCHED, labels.unmatched)
    summary = {
        "method": labels.method,
        "classes": labels.classes,
        "class_count": len(labels.classes) or len(set(labels.of_samples) - {None}),
        "notes": labels.notes,
        "unmatched_count": len(labels.unmatched),
        "inputs": {key: {"path": one.origin, "sha256": one.sha256} for key, one in given.items()},
    }
    write_json(out / SUMMARY, summary)


def _class_list(given: Given) -> ClassList:
    if isinstance(given.content, Devkit):
        return given.content.classes()
    return read_class_list(given.origin, given.content)
