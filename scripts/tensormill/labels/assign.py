"""Giving each image its label: from a label file, or from the folder that it lies in."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing
from tensormill.labels.class_file import read_class_list
from tensormill.labels.class_list import ClassList
from tensormill.labels.devkit import Devkit
from tensormill.labels.from_file import labels_from_file
from tensormill.labels.given import Given
from tensormill.labels.indexes import Indexes, by_class_list, renumbering_notes
from tensormill.pictures.class_folders import ClassFolders, find_class_folders


def label_images(
    listing: Listing, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> Labels:
    """`staged` has the folders of `labels` and `classes`, where the settings give locations."""
    given = {
        key: Given.read(folder, settings[key]["inside"], settings[key]["encoding"])
        for key, folder in staged.items()
    }
    classes = class_list(given["classes"]) if "classes" in given else None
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


def class_list(given: Given) -> ClassList:
    if isinstance(given.content, Devkit):
        return given.content.classes()
    return read_class_list(given.origin, given.content)


def labels_from_folders(listing: Listing, sources: list[str], classes: ClassList | None) -> Labels:
    folders = find_class_folders(listing.origin, sources, listing.empty_folders)
    notes = _notes(folders, sources)
    if classes is not None and not folders.with_images:
        raise UserError(
            f"{listing.origin} has no class folders for {classes.origin} to number. Give `labels`."
        )
    if classes is not None:
        indexes = by_class_list(listing.origin, dict.fromkeys(folders.with_images, ""), classes)
    elif len(folders.with_images) > 1:
        places = {name: index for index, name in enumerate(folders.names)}
        indexes = Indexes(places, folders.names, renumbering_notes(folders.names))
        if folders.empty:
            notes.append(
                f"{counted(len(folders.empty), 'empty folder')} kept as a class, "
                f"so that later labels do not shift: {examples(folders.empty)}"
            )
    else:
        return Labels("none", [None] * len(sources))
    labels = [indexes.of_label.get(folders.class_of(source) or "") for source in sources]
    return Labels("class folders", labels, indexes.classes, indexes.notes + notes)


def _notes(folders: ClassFolders, sources: list[str]) -> list[str]:
    notes = []
    if strays := [source for source in sources if folders.class_of(source) is None]:
        notes.append(
            f"{counted(len(strays), 'image')} outside the class folders, "
            f"exported with no label: {examples(strays)}"
        )
    depth = folders.parent.count("/") + 1
    if nested := [source for source in sources if source.count("/") > depth]:
        notes.append(
            f"{counted(len(nested), 'image')} in subfolders, "
            f"labelled by the class folder above: {examples(nested)}"
        )
    return notes
