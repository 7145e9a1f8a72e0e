"""Each clip's transcript: from a table, or from what came with the clips."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from tensormill.audio.clip_tree import TRANSCRIPTS, ClipTree
from tensormill.audio.kaldi import TEXT, KaldiTree
from tensormill.audio.kaldi_tables import keyed_rows, shown
from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels, Row
from tensormill.exports.listing import Listing
from tensormill.exports.own_samples import OwnSamples
from tensormill.labels.from_source import of_container_texts
from tensormill.labels.given import LabelOptions, only_file, read_given
from tensormill.labels.select import read_selection, with_selection
from tensormill.sources.clip_formats import WAV_SCP
from tensormill.sources.tree import SourceTree
from tensormill.tables.dialects import TextFile
from tensormill.tables.names import NameMatcher
from tensormill.tables.transcripts import Transcripts, match_transcripts, read_transcripts


def label_with_transcripts(
    tree: SourceTree, listing: Listing, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> Labels:
    options = LabelOptions.of(settings)
    matcher = NameMatcher([sample["source"] for sample in listing.samples()])
    inputs = {}
    selection = None
    wanted = list(matcher.sources)
    if "select" in staged:
        given = read_given("select", staged, settings)
        inputs["select"] = given.for_manifest()
        selection = read_selection(given, matcher, options.select_where)
        wanted = list(compress(wanted, selection.is_selected))

    origin = tree.origin
    found = None
    if "labels" in staged:
        origin, path = only_file(staged["labels"], settings["labels"]["inside"])
        inputs["labels"] = {"path": origin, "sha256": file_digest(path)}
        file = TextFile.open(path, origin, settings["labels"]["encoding"])
        found = _from_table(file, matcher, options.label_column, _kaldi_advice(tree, listing))
    elif options.labels != "none" and (own := _in_source(tree, listing, options.label_column)):
        origin, rows = own
        found = match_transcripts(origin, rows, matcher, [])

    labels = Labels("none", [None] * listing.count, inputs=inputs)
    if not (found or options.labels):
        labels = replace(labels, notes=_hints(tree, listing, matcher.sources))
    if found:
        texts = {matcher.sources[sample]: text for sample, text in found.by_sample.items()}
        lacking = [source for source in wanted if source not in texts]
        if lacking and (options.unlabelled == "fail" or not texts):
            count = counted(len(lacking), "clip")
            split = ""
            if "labels" in staged and texts and not selection:
                split = "If it lists one split, as Common Voice's do, give it as `select` too. "
            raise UserError(
                f"{listing.origin}: {count} with no transcript in {origin}. "
                f"{_kaldi_advice(tree, listing)}{split}"
                "Add them, or set `unlabelled: keep`, or `labels: none` for no transcripts at all:",
                lacking,
            )
        empty = [name for name, text in texts.items() if not text.strip()]
        if texts and len(empty) == len(texts):
            raise UserError(
                f"every transcript in {origin} is empty. Set `label_column` to the column that "
                "holds them, or `labels: none` for no transcripts at all."
            )
        records = [{"truth": texts[name]} if name in texts else {} for name in matcher.sources]
        notes = _notes(origin, found, lacking, empty)
        labels = replace(labels, notes=notes, unmatched=found.unmatched, texts=records)
    if options.missing != "skip":
        unmatched = [row["image"] for row in labels.unmatched]
        _require_not_passed_over(tree, selection.absent if selection else unmatched)
    return with_selection(labels, origin, selection, options)


def _require_not_passed_over(tree: SourceTree, absent: Iterable[str]) -> None:
    """Clips that a file names may be in the source, but in another format than the rest."""
    if isinstance(tree, ClipTree) and tree.passed_over:
        names = list(filter(NameMatcher(tree.passed_over).find, absent))
        if names:
            raise UserError(
                f"{tree.origin} has these clips in other formats. {tree.remedy}:", names
            )


def _from_table(
    file: TextFile, matcher: NameMatcher, column: str | None, advice: str
) -> Transcripts:
    remedy = "Name the column of transcripts as `label_column`, or set `label_type: classes`"
    found = read_transcripts(file, matcher, column, remedy)
    if found is None:
        raise UserError(
            f"{file.origin} has no line with both a clip of the dataset, such as "
            f"{matcher.sources[0]}, and a transcript. {advice}"
            "Check that it belongs to this dataset."
        )
    rows, notes = found
    return match_transcripts(file.origin, rows, matcher, notes)


def _in_source(
    tree: SourceTree, listing: Listing, column: str | None
) -> tuple[str, Iterable[Row]] | None:
    """What messages call the source's own transcripts, and their rows."""
    if tree.rows and not isinstance(tree, OwnSamples):
        found = of_container_texts(tree.origin, *tree.rows, column)
        return (f"the column `{found[0]}` of {tree.origin}", found[1]) if found else None
    if column:
        raise UserError("label_column needs a label file in `labels`, or a source with columns.")
    if isinstance(tree, OwnSamples):
        rows = tree.label_rows()
        return ("the samples' `label`", rows) if rows else None
    if isinstance(tree, KaldiTree):
        return (shown(tree, TEXT), keyed_rows(tree.files, TEXT)) if tree.has(TEXT) else None
    beside = [file["source"] for file in listing.ignored() if file["source"].endswith(TRANSCRIPTS)]
    origin = counted(len(beside), f"{TRANSCRIPTS} file")
    return (origin, _beside_clips(tree, beside)) if beside else None


def _beside_clips(tree: SourceTree, names: Iterable[str]) -> Iterator[Row]:
    for name in names:
        for row in keyed_rows(tree, name):
            yield row | {"image": posixpath.join(posixpath.dirname(name), row["image"])}


def _kaldi_advice(tree: SourceTree, listing: Listing) -> str:
    """A sentence and a space, if the clips may go by other names than the user expects."""
    if isinstance(tree, KaldiTree):
        return f"The clips go by their ids in {WAV_SCP}, unless `formats` is set. "
    for file in listing.ignored():
        folder, name = posixpath.split(file["source"])
        if folder and name == WAV_SCP:
            return f"To read Kaldi's data folder, name it as `inside`, such as {folder}. "
    return ""


def _hints(tree: SourceTree, listing: Listing, sources: Sequence[str]) -> list[str]:
    """For clips that have no labels, though the user has not said so."""
    if tree.rows:
        return ["if a column holds the transcripts or the classes, name it as `label_column`"]
    if isinstance(tree, KaldiTree):
        return []
    if advice := _kaldi_advice(tree, listing):
        return [advice.rstrip(". ")]
    if len(set(map(posixpath.dirname, sources))) > 1:
        return ["if the folders are classes, set `labels: folders`"]
    return []


def _notes(origin: str, found: Transcripts, lacking: list[str], empty: list[str]) -> list[str]:
    notes = [f"transcripts from {origin}", *found.notes]
    if lacking:
        notes.append(f"{counted(len(lacking), 'clip')} with none: {examples(lacking)}")
    if empty:
        notes.append(f"{counted(len(empty), 'clip')} with an empty one: {examples(empty)}")
    if found.unmatched:
        notes.append(f"{counted(len(found.unmatched), 'transcript')} with no clip")
    return notes
