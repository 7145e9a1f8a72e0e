"""What a dataset's clips are labelled with: classes, or transcripts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.audio.clip_tree import NOISE_FOLDER, ClipTree
from tensormill.audio.kaldi import SPEAKERS, KaldiTree
from tensormill.audio.kaldi_tables import keyed_rows, shown
from tensormill.audio.transcripts import label_with_transcripts
from tensormill.core.errors import UserError
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing
from tensormill.labels.assign import label_with_classes
from tensormill.labels.from_folders import CLASS_FOLDERS
from tensormill.labels.from_source import holds_classes
from tensormill.labels.given import LabelOptions
from tensormill.labels.label_file import LabelRows
from tensormill.sources.tree import SourceTree


def label_clips(
    tree: SourceTree, listing: Listing, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> Labels:
    options = LabelOptions.of(settings)
    has_classes = settings["label_type"] == "classes"
    if tree.rows and not (settings["label_type"] or settings["labels"]):
        has_classes = holds_classes(tree.origin, *tree.rows, options.label_column)
    if not has_classes:
        return label_with_transcripts(tree, listing, staged, settings)

    speakers = None
    if isinstance(tree, KaldiTree) and tree.has(SPEAKERS) and not settings["labels"]:
        rows = [row | {"label": row["label"].strip()} for row in keyed_rows(tree.files, SPEAKERS)]
        speakers = shown(tree, SPEAKERS), LabelRows(rows)
    labels = label_with_classes(tree, listing, staged, settings, "clip", speakers)
    if labels.method == "none" and settings["label_type"]:
        raise UserError(
            f"{tree.origin} has no classes of its own. Give a table of them as `labels`, or name "
            "its column of classes as `label_column`."
        )
    if (
        labels.method == CLASS_FOLDERS
        and "classes" not in staged
        and NOISE_FOLDER in labels.classes
    ):
        raise UserError(
            f"{NOISE_FOLDER} in {tree.origin} is no class, and would shift the others' numbers. "
            "Remove `pattern`, or list the classes in `classes`."
        )
    if isinstance(tree, ClipTree) and labels.method == CLASS_FOLDERS and tree.passed_over:
        raise UserError(
            f"{tree.origin} has clips in other formats, which their classes would lack. "
            f"{tree.remedy}:",
            tree.passed_over,
        )
    return labels
