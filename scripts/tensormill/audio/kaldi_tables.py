"""The tables of Kaldi's data folder: each line has an id, and then its value."""

import math
import posixpath
import re
import shlex
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from tensormill.core.errors import UserError
from tensormill.exports.labels import Row
from tensormill.sources.clip_formats import format_of_name
from tensormill.sources.tree import SourceTree
from tensormill.tables import cells
from tensormill.tables.dialects import Spaced, TableRow, TextFile

_SHELL_SYNTAX = re.compile(r"[|&;<>$`*?(){}]")
_ARCHIVE_OFFSET = re.compile(r".*\.ark:\d+")
_FILE = "FILE"
# Commands that write a file's own samples, once its path is replaced by FILE.
_PLAIN_COMMAND = re.compile(
    r"cat FILE"
    r"|flac(?=.* (-[cds]*d|--decode))( (-[cds]+|--decode|--stdout|--silent|FILE))+"
    r"|sox( -t (wav|flac))? FILE -t wav -"
)


class Utterance(NamedTuple):
    recording: str
    start: float = 0  # in seconds
    end: float | None = None  # None for the recording's end
    channel: int | None = None  # from 0

    @property
    def is_whole(self) -> bool:
        return self == Utterance(self.recording)


def keyed_rows(tree: SourceTree, name: str) -> Iterator[Row]:
    """Each line's first word, and the rest. LibriSpeech's transcripts have that form too."""
    file = TextFile.open(Path(tree.path(name)), shown(tree, name), None, "save it as UTF-8")
    for number, line in file.filled_lines():
        row = TableRow(number, Spaced.FIRST_WORD.cut(line))
        yield Row(line=number, image=row.cell(0), label=row.cell(1))


def shown(tree: SourceTree, name: str) -> str:
    return f"{name} in {tree.origin}"


def read_recordings(tree: SourceTree, name: str) -> dict[str, str]:
    """Each recording's path, as wav.scp has it. A command is never run."""
    paths = {}
    commands = []
    for row in _distinct_rows(tree, name):
        value = cells.clean(row["label"])
        path = _file_of_command(value.removesuffix("|")) if value.endswith("|") else value
        if path and not _ARCHIVE_OFFSET.fullmatch(path):
            paths[row["image"]] = path
        else:
            commands.append(f"line {row['line']}: {value[:120] or 'only an id'}")
    if commands:
        raise UserError(
            f"{shown(tree, name)} has lines that name no file, and commands are never run. If a "
            "command only decodes, resamples or mixes to mono, put its file's path in its place. "
            "Otherwise save what it writes as a WAV file, and list that:",
            commands,
        )
    return paths


def read_segments(tree: SourceTree, name: str, recordings: Container[str]) -> dict[str, Utterance]:
    utterances = {}
    problems = []
    for row in _distinct_rows(tree, name):
        utterance = _segment(row["label"].split())
        if utterance is None:
            problems.append(f"line {row['line']}: {row['image']} {row['label'][:80]}")
        elif utterance.recording not in recordings:
            problems.append(f"line {row['line']}: wav.scp lacks {utterance.recording}")
        else:
            utterances[row["image"]] = utterance
    if problems:
        raise UserError(
            f"{shown(tree, name)} needs on each line an id, a recording of wav.scp, a start and a "
            "later end in seconds, and perhaps a channel. Correct these:",
            problems,
        )
    return utterances


def _distinct_rows(tree: SourceTree, name: str) -> list[Row]:
    rows: dict[str, Row] = {}
    for row in keyed_rows(tree, name):
        first = rows.setdefault(row["image"], row)
        if first["label"].split() != row["label"].split():
            raise UserError(
                f"{shown(tree, name)} has the id {row['image']} on lines {first['line']} and "
                f"{row['line']}. Keep one."
            )
    if not rows:
        raise UserError(f"{shown(tree, name)} is empty. Fill it, or remove it.")
    return list(rows.values())


def _file_of_command(command: str) -> str | None:
    """None unless the command only decodes one WAV or FLAC file."""
    if _SHELL_SYNTAX.search(command):
        return None
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        return None
    files = [word for word in arguments if format_of_name(word) in ("wav", "flac")]
    if len(files) != 1:
        return None
    words = [_FILE if word == files[0] else word for word in arguments]
    is_plain = _PLAIN_COMMAND.fullmatch(" ".join([posixpath.basename(program), *words]))
    return files[0] if is_plain else None


def _segment(fields: list[str]) -> Utterance | None:
    if len(fields) not in (3, 4):
        return None
    try:
        start, end = float(fields[1]), float(fields[2])
        channel = int(fields[3]) if len(fields) == 4 else None
    except ValueError:
        return None
    runs_to_the_end = end == -1
    if not (0 <= start < math.inf and (runs_to_the_end or start < end < math.inf)):
        return None
    if channel is not None and channel < 0:
        return None
    return Utterance(fields[0], start, None if runs_to_the_end else end, channel)
