"""Giving each image or clip its class, from wherever the settings and the source say."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing
from tensormill.exports.own_samples import OwnSamples
from tensormill.labels.from_file import Labeller
from tensormill.labels.from_folders import labels_from_folders, refuse_other_folder_labels
from tensormill.labels.from_source import CLASS_FILE, of_class_files, of_container_rows
from tensormill.labels.given import LabelOptions, read_given
from tensormill.labels.label_file import LabelRows
from tensormill.labels.select import read_ids, read_selection, with_selection
from tensormill.sources.tree import SourceTree
from tensormill.tables.names import NameMatcher

_LIKE_A_LABEL_FILE = re.compile(r"(?i).*(metadata|label|class|annot).*\.(csv|tsv|txt|jsonl?|mat)")


def label_images(
    tree: SourceTree, listing: Listing, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> Labels:
    return label_with_classes(tree, listing, staged, settings, "image")


def label_with_classes(
    tree: SourceTree,
    listing: Listing,
    staged: Mapping[str, Path],
    settings: Mapping[str, Any],
    noun: str,
    own: tuple[str, LabelRows] | None = None,
) -> Labels:
    """`staged` has the folder of each of the settings that is a location.

    `own` is the name and the content of a table in the source that only this kind knows.
    """
    given = {key: read_given(key, staged, settings) for key in staged}
    options = replace(LabelOptions.of(settings), noun=noun)
    classes = given["classes"].class_list(options.first_label) if "classes" in given else None
    matcher = NameMatcher([sample["source"] for sample in listing.samples()])
    if "image_ids" in given:
        matcher.ids = read_ids(given["image_ids"], matcher)
    selection = None
    if "select" in given:
        selection = read_selection(given["select"], matcher, options.select_where)
    labeller = Labeller(matcher, classes, options, selection.is_selected if selection else None)
    if "labels" in given:
        labels = labeller.from_file(given["labels"])
    elif options.labels == "none":
        labels = Labels("none", [None] * listing.count)
    elif own and not options.label_column:
        labels = labeller.from_rows(*own)
    else:
        labels = _labels_in_source(tree, listing, labeller)
    labels = replace(labels, inputs={key: file.for_manifest() for key, file in given.items()})
    return with_selection(labels, labels.method, selection, options)


def _labels_in_source(tree: SourceTree, listing: Listing, labeller: Labeller) -> Labels:
    sources = labeller.matcher.sources
    options = labeller.options
    if isinstance(tree, OwnSamples) and not options.label_column:
        if options.labels == "folders":
            return labels_from_folders(listing, sources, labeller.classes, options)
        own_rows = list(tree.label_rows())
        if own_rows:
            own = LabelRows(own_rows, has_lists=True)
            return labeller.from_rows("the samples' `label`", own)
        if labeller.classes or options.labels:
            raise UserError(
                "the samples have no class as their `label`. Yield a name or a whole number, or "
                "remove `classes` and `labels`."
            )
        has_values = any(tree.label_of(source) is not None for source in sources)
        notes = ["the samples' `label` is no class, so only your own metric gets it"]
        return Labels("none", [None] * len(sources), notes=notes if has_values else [])
    if tree.rows:
        table, folder = tree.rows
        by_name = labeller.classes is not None
        found = of_container_rows(tree.origin, table, folder, options.label_column, by_name)
        if found is None:
            return Labels("none", [None] * len(sources))
        column, rows = found
        return labeller.from_rows(f"the column `{column}` of {tree.origin}", rows)
    if options.label_column:
        raise UserError("label_column needs a label file in `labels`, or a source with columns.")
    others = [file["source"] for file in listing.ignored()]
    class_files = [] if options.labels == "folders" else of_class_files(tree, others, sources)
    if class_files:
        origin = f"the {CLASS_FILE} files of {tree.origin}"
        labels = labeller.from_rows(origin, LabelRows(class_files))
        # The folders of an opened source are named after its archives.
        if options.labels != "cls" and not tree.is_opened:
            refuse_other_folder_labels(listing, sources, labels, labeller.classes, options)
        return labels
    if options.labels == "cls":
        raise UserError(f"{tree.origin} has no {CLASS_FILE} files. Remove `labels: cls`.")
    labels = labels_from_folders(listing, sources, labeller.classes, options)
    if labels.method == "none":
        for name in others:
            if _LIKE_A_LABEL_FILE.fullmatch(posixpath.basename(name)):
                return replace(labels, notes=[f"if {name} holds the labels, give it as `labels`"])
    return labels
