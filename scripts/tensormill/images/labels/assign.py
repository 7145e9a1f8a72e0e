"""Giving each sample its label."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing
from tensormill.images.labels.class_file import read_class_list
from tensormill.images.labels.class_list import ClassList
from tensormill.images.labels.devkit import Devkit
from tensormill.images.labels.from_file import labels_from_file
from tensormill.images.labels.from_folders import labels_from_folders
from tensormill.images.labels.given import Given


def label_images(
    listing: Listing, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> Labels:
    """`staged` has the folders of `labels` and `classes`, where the settings give locations."""
    given = {
        key: Given.read(folder, settings[key]["inside"], settings[key]["encoding"])
        for key, folder in staged.items()
    }
    classes = _class_list(given["classes"]) if "classes" in given else None
    sources = [sample["source"] for sample in listing.samples()]
    if "labels" in given:
        column, keep = settings["label_column"], settings["unlabelled"] == "keep"
        labels = labels_from_file(given["labels"], sources, classes, column, keep)
    elif settings["labels"] == "none":
        labels = Labels("none", [None] * len(sources))
    else:
        labels = labels_from_folders(listing, sources, classes)
    inputs = {key: {"path": one.origin, "sha256": one.sha256} for key, one in given.items()}
    return replace(labels, inputs=inputs)


def _class_list(given: Given) -> ClassList:
    if isinstance(given.content, Devkit):
        return given.content.classes()
    return read_class_list(given.origin, given.content)
