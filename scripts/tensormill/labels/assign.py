"""Giving each image its label, from wherever the settings and the source say."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing
from tensormill.image_io.image_finder import ImageFinder
from tensormill.labels import from_source
from tensormill.labels.class_file import read_class_list
from tensormill.labels.class_list import ClassList
from tensormill.labels.devkit import Devkit
from tensormill.labels.from_file import Labeller
from tensormill.labels.from_folders import labels_from_folders
from tensormill.labels.given import Given
from tensormill.labels.options import LabelOptions
from tensormill.labels.select import read_ids, selected
from tensormill.sources.tree import SourceTree

_LIKE_A_LABEL_FILE = re.compile(r"(?i).*(metadata|label|class|annot).*\.(csv|tsv|txt|jsonl?|mat)")


def label_images(
    tree: SourceTree, listing: Listing, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> Labels:
    """`staged` has the folder of each of the settings that is a location."""
    given = {
        key: Given.read(folder, settings[key]["inside"], settings[key]["encoding"])
        for key, folder in staged.items()
    }
    options = LabelOptions.of(settings)
    classes = class_list(given["classes"], options.first_label) if "classes" in given else None
    finder = ImageFinder([sample["source"] for sample in listing.samples()])
    if "image_ids" in given:
        finder.ids = read_ids(given["image_ids"], finder)
    wanted, notes = None, list[str]()
    if "select" in given:
        wanted, notes = selected(given["select"], finder, settings.get("select_where"))
    labeller = Labeller(finder, classes, options, wanted)
    if "labels" in given:
        labels = labeller.from_file(given["labels"])
    elif settings["labels"] == "none":
        labels = Labels("none", [None] * listing.count)
    else:
        labels = _labels_in_source(tree, listing, labeller)
    inputs = {key: {"path": one.origin, "sha256": one.sha256} for key, one in given.items()}
    return replace(labels, inputs=inputs, selected=wanted, notes=labels.notes + notes)


def class_list(given: Given, first_label: int | None = None) -> ClassList:
    if isinstance(given.content, Devkit):
        return given.content.classes()
    return read_class_list(given.origin, given.text, first_label or 0)


def _labels_in_source(tree: SourceTree, listing: Listing, labeller: Labeller) -> Labels:
    sources, classes, options = list(labeller.finder.sources), labeller.classes, labeller.options
    if tree.rows:
        found = from_source.of_rows(tree.origin, *tree.rows, options.label_column, bool(classes))
        if found is None:
            return Labels("none", [None] * len(sources))
        return labeller.from_table(f"the column `{found[0]}` of {tree.origin}", found[1])
    if options.label_column:
        raise UserError("label_column needs a label file in `labels`, or a source with columns.")
    others = [one["source"] for one in listing.ignored()]
    sidecars = from_source.sidecars_among(others, sources)
    if not options.insists_on_folders and (table := from_source.of_class_files(tree, sidecars)):
        return labeller.from_table(f"the {from_source.CLASS_FILE} files of {tree.origin}", table)
    labels = labels_from_folders(listing, sources, list(sidecars), classes, options)
    likely = (one for one in others if _LIKE_A_LABEL_FILE.fullmatch(posixpath.basename(one)))
    if labels.method == "none" and (name := next(likely, None)):
        return replace(labels, notes=[f"if {name} holds the labels, give it as `labels`"])
    return labels
