"""Each clip's transcript: from LibriSpeech's files beside the clips, or from a table."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from tensormill.audio.samples import TRANSCRIPTS
from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.core.text import read_text
from tensormill.exports.labels import Labels, Row
from tensormill.exports.listing import Listing
from tensormill.image_io.image_finder import ImageFinder
from tensormill.labels import cells, table
from tensormill.labels.given import Given, only_file
from tensormill.labels.select import selected
from tensormill.labels.table import Table
from tensormill.sources.tree import SourceTree

_CLIP_COLUMNS = (
    *("path", "file", "file_name", "filename", "audio_filepath", "wav_filename", "audio", "wav"),
    "id",
)
_TEXT_COLUMNS = ("text", "sentence", "transcript", "transcription")


def label_clips(
    tree: SourceTree, listing: Listing, staged: Mapping[str, Path], settings: Mapping[str, Any]
) -> Labels:
    finder = ImageFinder([one["source"] for one in listing.samples()])
    if "select" not in staged:
        return _transcripts(tree, listing, staged, settings, finder, finder.sources)
    location = settings["select"]
    given = Given.read(staged["select"], location["inside"], location["encoding"])
    wanted, notes = selected(given, finder, settings["select_where"])
    labels = _transcripts(tree, listing, staged, settings, finder, compress(finder.sources, wanted))
    inputs = labels.inputs | {"select": {"path": given.origin, "sha256": given.sha256}}
    return replace(labels, selected=wanted, notes=labels.notes + notes, inputs=inputs)


def _transcripts(
    tree: SourceTree,
    listing: Listing,
    staged: Mapping[str, Path],
    settings: Mapping[str, Any],
    finder: ImageFinder,
    wanted: Iterable[str],
) -> Labels:
    sources, notes, inputs = finder.sources, [], {}
    files = [one["source"] for one in listing.ignored() if one["source"].endswith(TRANSCRIPTS)]
    if "labels" in staged:
        origin, path = only_file(staged["labels"], settings["labels"]["inside"])
        found = _table(origin, path, settings["labels"]["encoding"], settings["label_column"])
        rows, notes = _rows(found, settings["label_column"]), found.notes
        inputs["labels"] = {"path": origin, "sha256": file_digest(path)}
    elif files and settings["labels"] != "none":
        origin = counted(len(files), f"{TRANSCRIPTS} file")
        rows = [row for name in files for row in _beside_clips(tree, name)]
    else:
        return Labels("none", [None] * len(sources))
    texts, unmatched = _paired(origin, rows, finder)
    missing = [source for source in wanted if source not in texts]
    if missing and (settings["unlabelled"] == "fail" or not texts):
        raise UserError(
            f"{listing.origin}: {counted(len(missing), 'clip')} with no transcript in {origin}. "
            "Add them, or set `unlabelled: keep`, or `labels: none` for no transcripts at all:",
            missing,
        )
    notes.insert(0, f"transcripts from {origin}")
    notes += [f"{counted(len(missing), 'clip')} with none: {examples(missing)}"] * bool(missing)
    notes += [f"{counted(len(unmatched), 'transcript')} with no clip"] * bool(unmatched)
    records = [{"truth": texts[one]} if one in texts else {} for one in sources]
    return Labels("none", [None] * len(sources), [], notes, unmatched, inputs, records)


def _beside_clips(tree: SourceTree, name: str) -> Iterator[Row]:
    text = read_text(Path(tree.path(name)), cells.MAX_FILE_BYTES, f"{name} in {tree.origin}")
    for line, (clip, words) in _id_and_words(text):
        yield Row(line=line, image=posixpath.join(posixpath.dirname(name), clip), label=words)


def _id_and_words(text: str) -> list[table.Line]:
    lines = ((n, line.split(None, 1)) for n, line in enumerate(text.split("\n"), 1))
    return [(number, [*parts, ""][:2]) for number, parts in lines if parts]


def _table(origin: str, path: Path, encoding: str | None, column: str | None) -> Table:
    text = read_text(path, cells.MAX_FILE_BYTES, origin, encoding, "set its `encoding`")
    if text.lstrip().startswith(("{", "[")):
        return table.of_json(origin, table.read_json(origin, text))
    is_csv = path.suffix.lower() == ".csv"
    if not (is_csv or re.search(r"(?m)^[^\s,;|]*[\t,;|]", text)):  # Kaldi's form
        return Table(origin, ["1", "2"], _id_and_words(text))
    return table.read_delimited(origin, text, is_csv, _header_test(column))


def _header_test(column: str | None) -> Callable[[Sequence[str]], bool]:
    known = set(map(cells.folded, (*_CLIP_COLUMNS, *_TEXT_COLUMNS, column or "text")))
    known -= {column} if column and column.isdecimal() else set()
    return lambda row: sum(cells.folded(cells.clean(cell)) in known for cell in row) > 1


def _rows(found: Table, column: str | None) -> list[Row]:
    clip = found.find(*_CLIP_COLUMNS) or 0
    text = found.column(column, "label_column") if column else found.find(*_TEXT_COLUMNS)
    if text is None and len(found.columns) != 2:
        raise UserError(
            f"{found.origin} has the columns {examples(found.columns, 12)}. "
            "Name the one with the transcripts as `label_column`."
        )
    text = 1 - clip if text is None else text
    return [
        Row(line=line, image=cells.clean(str(row[clip])), label=str(row[text]).strip())
        for line, row in found.rows
        if row[text] is not None
    ]


def _paired(origin: str, rows: list[Row], finder: ImageFinder) -> tuple[dict[str, str], list[Row]]:
    texts: dict[str, str] = {}
    unmatched, problems = [], []
    for row in rows:
        found = finder.find(row["image"])
        clips = [finder.sources[sample] for sample in found.samples] if found else []
        if not clips:
            unmatched.append(row)
        elif clips[1:]:
            problems.append(f"line {row['line']}: {row['image']} fits {examples(clips)}")
        elif texts.setdefault(clips[0], row["label"]) != row["label"]:
            problems.append(f"line {row['line']}: {clips[0]} has another transcript already")
    if problems:
        raise UserError(f"{origin} must give each clip one transcript. Correct these:", problems)
    return texts, unmatched
