"""A device's generated texts or token ids as one file for all the samples."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.core.records import Record
from tensormill.exports.labels import Row
from tensormill.scoring.lazy import Export, np
from tensormill.scoring.outputs import Layout, Named, Outputs, OutputsRecord, layout_of
from tensormill.scoring.runners.base import TEXT
from tensormill.tables import cells
from tensormill.tables.dialects import TextFile, is_quoted_by_a_spreadsheet, unquoted
from tensormill.tables.names import NameMatcher, closest_matcher
from tensormill.tables.sample_table import best_name_column
from tensormill.tables.transcripts import match_transcripts, read_transcripts

# `text` comes late, as NeMo's manifests keep the truth under that, beside `pred_text`.
_HEADINGS = ["pred_text", "prediction", "pred", "hypothesis", "hyp", "answer", "output"]
_HEADINGS += ["generated_text", "translation_text", "translation"]
_HEADINGS += ["text", "transcript", "transcription", "ids", "token_ids", "tokens"]
_REMEDY = "Give the column of results the heading `prediction`"
_TOP_LINES = 20
_MAX_NAME_LENGTH = 200
_MIN_TO_TELL = 3  # lines, by which to take their first words for names


@dataclass(frozen=True, kw_only=True)
class ListedTexts(Record):
    file_name = "texts.json"

    of_rows: list[str | None]  # for each of the export's samples
    strays: list[str]
    assumptions: list[str]

    @classmethod
    def is_in(cls, folder: Path) -> bool:
        return (folder / cls.file_name).exists()

    def record(self, origin: str) -> OutputsRecord:
        digest = value_digest(self.of_rows)
        return OutputsRecord(origin=origin, sha256=digest, names=["0"], head=TEXT)


class ListedOutputs(Outputs):
    def __init__(self, folder: Path, record: OutputsRecord) -> None:
        super().__init__(record)
        listed = ListedTexts.read(folder)
        self._texts = listed.of_rows
        self.strays = listed.strays
        self.assumptions = listed.assumptions

    def has(self, row: int) -> bool:
        return self._texts[row] is not None

    def remedy(self, all_are_bad: bool) -> str:
        return "Correct the file, or run the device again"

    def layout(self, row: int) -> Layout:
        return layout_of(self.read(row).values())

    def read(self, row: int) -> Named:
        data = (self._texts[row] or "").encode(errors="replace")
        return {self.names[0]: np.frombuffer(data, np.uint8)}


def read_listed(file: TextFile, export: Export) -> ListedTexts:
    """Its entries name their samples, or are in their order."""
    lines = [line.removesuffix("\n") for line in file.lines()]
    filled = [line.strip() for line in lines if line.strip()]
    if not filled:
        raise UserError(f"{file.origin} is empty. Check that the device has finished.")
    if re.match(r'{\s*"', filled[0]):
        return _from_json_lines(file, export)
    for separator, columns in ((r"\t", 3), ("[,;|]", 3), (r"\s+", 1)):
        cut = [re.split(separator, line, maxsplit=columns) for line in filled]
        # Without a text after it, a number is no name: it may be the text.
        names = _Names.found([row[:columns] for row in cut if len(row) > 1], len(filled), export)
        if names:
            return names.paired(file.origin, *_table_rows(file, names.matcher))
    _refuse_other_names(file.origin, filled, export)
    if is_quoted_by_a_spreadsheet(file, "\t") or None not in map(unquoted, filled):
        lines = [line if (text := unquoted(line)) is None else text for line in lines]
    if cells.folded(lines[0]).replace(" ", "_") in _HEADINGS and len(lines) > _count(export, lines):
        lines = lines[1:]
    return _in_order(file.origin, lines, export)


@dataclass(frozen=True)
class _Names:
    """What a file calls the samples: the names of their tensors, or of their sources."""

    export: Export
    matcher: NameMatcher
    column: int
    are_tensors: bool

    @classmethod
    def found(cls, rows: Sequence[Sequence[str]], count: int, export: Export) -> "_Names | None":
        """None unless half of `count` entries, or else most samples, have a name in one column."""
        table = [[cells.clean(cell) for cell in row] for row in rows]
        every_cell = [cell for row in table for cell in row]
        stems = [sample.stem for sample in export.samples]
        sources = [original.source for original in export.originals]
        choices = []
        for names in (stems, sources):
            matcher = closest_matcher(every_cell, names)
            column, fit = best_name_column(table, matcher)
            # A few texts of a long file may start with a number that is a sample's name.
            has_all = 2 * fit.found > len(names) and not all(map(str.isdigit, names))
            if column is not None and (2 * fit.found > count or has_all):
                choices.append((fit.found, cls(export, matcher, column, names is stems)))
        return max(choices, key=lambda choice: choice[0])[1] if choices else None

    def paired(self, origin: str, rows: list[Row], notes: list[str]) -> ListedTexts:
        found = match_transcripts(origin, rows, self.matcher, notes)
        texts = [found.by_sample.get(index) for index in range(len(self.matcher.sources))]
        of_rows = texts if self.are_tensors else _over_windows(texts, self.export)
        return ListedTexts(of_rows=of_rows, strays=found.absent, assumptions=notes)


def _table_rows(file: TextFile, matcher: NameMatcher) -> tuple[list[Row], list[str]]:
    top = [line for _, line in islice(file.filled_lines(), _TOP_LINES)]
    headings = {
        heading
        for line in top
        for heading in map(cells.clean, re.split(r"[\t,;|]", line))
        if not any(map(matcher.find, map(cells.clean, re.split(r"[\s,;|]", line))))
    }
    by_key = {heading.lower(): heading for heading in headings}
    column = next((by_key[key] for key in _HEADINGS if key in by_key), None)
    found = read_transcripts(file, matcher, column, _REMEDY)
    if found is None:
        raise UserError(f"{file.origin} is no table of names and texts. Put a tab between them.")
    return found


def _from_json_lines(file: TextFile, export: Export) -> ListedTexts:
    records = {number: _record(file.origin, number, line) for number, line in file.filled_lines()}
    keys = list(next(iter(records.values())))
    key = next((key for key in _HEADINGS if key in keys), None)
    if key is None:
        raise UserError(f"{file.origin} has the keys {examples(keys, 12)}. {_REMEDY}.")
    lacking = [f"line {number}" for number, record in records.items() if record.get(key) is None]
    if lacking:
        raise UserError(f"{file.origin} has records with no `{key}`. Correct these:", lacking)
    texts = [str(record[key]) for record in records.values()]
    others = [other for other in keys if other not in _HEADINGS]
    table = [[str(record.get(other, "")) for other in others] for record in records.values()]
    names = _Names.found(table, len(table), export)
    if names:
        rows = [
            Row(line=number, image=cells.clean(row[names.column]), label=text)
            for number, row, text in zip(records, table, texts, strict=True)
        ]
        return names.paired(file.origin, rows, [])
    for index, other in enumerate(others):
        if cells.is_name_heading(other):
            raise _about_other_samples(file.origin, [row[index] for row in table], export)
    return _in_order(file.origin, texts, export)


def _record(origin: str, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(f"{origin}, line {number}, is no JSON object. Correct it.")
    return record


def _refuse_other_names(origin: str, lines: Sequence[str], export: Export) -> None:
    """Read in order, such lines would be scored with their names as words."""
    first_words = [line.split()[0] for line in lines if re.search(r"\s.*[^\W\d_]", line)]
    names = {word for word in first_words if re.search(r"\d|\.\w{3}", word)}
    if len(names) >= max(0.9 * len(lines), _MIN_TO_TELL):
        raise _about_other_samples(origin, first_words, export)
    stems = {sample.stem for sample in export.samples}
    if 2 * sum(_holds_one_of(word, stems) for word in first_words) > len(lines):
        raise _about_other_samples(origin, first_words, export)
    if 2 * sum(bool(re.search(r"[^\W\d_].*\t|\t.*[^\W\d_]", line)) for line in lines) > len(lines):
        raise _about_other_samples(origin, [line.partition("\t")[0] for line in lines], export)


def _holds_one_of(word: str, stems: set[str]) -> bool:
    """Whether it is a sample's name with something around it, as in `test_NAME_0:`."""
    edges = [match.start() for match in re.finditer(r"[\W_]", word[:_MAX_NAME_LENGTH])]
    starts, stops = [0] + [edge + 1 for edge in edges], [*edges, len(word)]
    return any(word[start:stop] in stems for start in starts for stop in stops)


def _about_other_samples(origin: str, names: Sequence[str], export: Export) -> UserError:
    stems = [sample.stem for sample in export.samples]
    return UserError(
        f"{origin} is about {examples([name[:40] for name in names])}, and the export holds "
        f"{examples(stems)}. Give each line such a name, or no name at all."
    )


def _count(export: Export, lines: Sequence[str]) -> int:
    """Of the texts that so many lines may be: one for each tensor, or for each text or clip."""
    return len(export.samples if len(lines) >= len(export.samples) else export.originals)


def _in_order(origin: str, lines: Sequence[str], export: Export) -> ListedTexts:
    """A blank line is an empty text, unless there are just enough lines without any."""
    filled = [line for line in lines if line.strip()]
    count = _count(export, lines)
    if len(filled) in (len(export.samples), len(export.originals)) and len(lines) != count:
        texts = filled
    elif len(lines) >= count and not "".join(lines[count:]).strip():
        texts = list(lines[:count])
    else:
        raise UserError(
            f"{origin} has {counted(len(lines), 'line')} with no names, and the export has "
            f"{counted(len(export.originals), export.noun)}. Write one line for each, in the "
            "order of samples.tsv, or start each line with its sample's name and a tab."
        )
    is_by_tensor = len(texts) == len(export.samples)
    return ListedTexts(
        of_rows=list(texts) if is_by_tensor else _over_windows(texts, export),
        strays=[],
        assumptions=[f"the lines of {origin} are in the order of samples.tsv"],
    )


def _over_windows(texts: Sequence[str | None], export: Export) -> list[str | None]:
    """The text of a whole clip goes with its first window."""
    of_rows: list[str | None] = []
    for text, original in zip(texts, export.originals, strict=True):
        rest = None if text is None else ""
        of_rows += [text] + [rest] * (len(original.rows) - 1)
    return of_rows
