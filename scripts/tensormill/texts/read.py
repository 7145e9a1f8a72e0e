"""A dataset's file as a stream of texts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.tables import cells
from tensormill.tables.dialects import TableRow, TextFile
from tensormill.tables.table import (
    MAX_LISTED,
    Stream,
    Table,
    numbered_columns,
    of_json,
    read_delimited,
    read_json,
    read_parquet,
)

Form = Literal["plain", "questions", "words"]
_FORMATS = {
    ".tsv": "tsv",
    ".csv": "csv",
    ".parquet": "parquet",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".conll": "conll",
    ".iob": "conll",
    ".bio": "conll",
}
# The headings of GLUE's sets and their like. Pairs come first, as they share names with the others.
_TEXT_COLUMNS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("text",),
    ("sentence",),
    ("text_a",),
    ("review",),
    ("content",),
    ("文本",),
)
_LABEL_COLUMNS = ("label", "gold_label", "labels", "is_duplicate", "class", "target", "标签")
_HEADINGS = {cells.folded(name) for names in (*_TEXT_COLUMNS, _LABEL_COLUMNS) for name in names}
_LINES_FOR_FORMAT = 200
_LINES_FOR_CONLL_COLUMNS = 2000
_TAG = re.compile(r"O|[BIESM]-\S+")
_TAGGED_WORD = re.compile(rf"\S+([ \t]+\S+){{0,9}}[ \t]+({_TAG.pattern})\s*")
_COMMENT = re.compile(r"-DOCSTART-.*|# ?\w+ ?=.*")
# In a file of numbered words: GermEval's comments, and CoNLL-U's lines for a range of words.
_NO_WORD = re.compile(r"#.*|[0-9]+[-.][0-9]+")
_GERMEVAL_COLUMNS = 4  # a number, the word, its tag, and its tag within a longer name


@dataclass(frozen=True)
class TextSettings:
    """The dataset's keys of these names, and its source's `encoding`."""

    format: str | None = None
    text: Sequence[str] | None = None
    label: str | None = None
    header: bool | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, reading: Mapping[str, Any]) -> "TextSettings":
        return cls(**{key.name: reading[key.name] for key in fields(cls)})

    def is_header(self, row: Sequence[str]) -> bool:
        if self.header is not None:
            return self.header
        named = [self.label, *self.text] if self.text else [self.label]
        known = _HEADINGS | {cells.folded(name) for name in named if name and not name.isdecimal()}
        return not known.isdisjoint(cells.folded(cells.clean(cell)) for cell in row)

    def label_column(self, table: Table, default: int | None) -> int | None:
        if not self.label:
            return default
        return None if self.label.lower() == "none" else table.column(self.label, "label")


class Text(NamedTuple):
    where: str  # its line, or its id
    row: dict[str, Any]  # for a user's function
    parts: list[str]  # one text, a pair, a question and its context, or a sentence's words
    label: Any = None  # a class, a question's answers, or a tag for each word


@dataclass(frozen=True)
class Texts:
    """A fault in a row is raised, and the notes are whole, only once the texts have been read."""

    form: Form
    texts: Iterable[Text]
    notes: list[str] = field(default_factory=list)
    labelled_by: str = ""
    labels: Iterable[tuple[int, Any]] = ()  # each text's line and class; quicker than `texts`
    rows: Iterable[TableRow] | None = None  # where each is sure to be a text; quicker to count


def read_texts(path: Path, origin: str, settings: TextSettings) -> Texts:
    file_format = settings.format or _FORMATS.get(path.suffix.lower())
    if file_format == "parquet":
        return _of_table(read_parquet(path, origin), settings)
    file = TextFile.open(path, origin, settings.encoding, "set the source's `encoding`")
    file_format = file_format or _guessed_format(file)
    if file_format == "conll":
        return _conll(file, settings)
    if file_format == "lines":
        return Texts("plain", Stream(lambda: _lines(file)))
    if file_format == "json":
        document = read_json(file)
        if isinstance(document, dict) and "data" in document:
            return Texts("questions", _squad(origin, document))
        return _of_table(of_json(origin, document), settings)
    file = replace(file, is_csv=file_format == "csv")
    table = read_delimited(file, settings.is_header, guesses_header=settings.header is None)
    return replace(_of_table(table, settings), rows=table.rows)


def _guessed_format(file: TextFile) -> str:
    lines = [line for _, line in islice(file.filled_lines(), _LINES_FOR_FORMAT)]
    if lines and lines[0].lstrip().startswith(("{", "[{")):
        return "json"
    if 2 * sum(_TAGGED_WORD.fullmatch(line) is not None for line in lines) > len(lines):
        return "conll"
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return "tsv"
    raise UserError(
        f"{file.origin} does not show its format. Set `format` to tsv, csv, json, parquet or "
        "conll, or to lines if each line is one text."
    )


def _lines(file: TextFile) -> Iterator[Text]:
    for number, line in file.filled_lines():
        yield Text(f"line {number}", {"text": line}, [line])


def _of_table(table: Table, settings: TextSettings) -> Texts:
    has_questions = table.find("question") is not None and table.find("context") is not None
    form: Form = "questions" if has_questions and not settings.text else "plain"
    usual = table.find("answers") if form == "questions" else table.find(*_LABEL_COLUMNS)
    label = settings.label_column(table, usual)
    if settings.text:
        text_columns = [table.column(name, "text") for name in settings.text]
    else:
        text_columns = _text_columns(table, label, form)
    if label is not None and label in text_columns:
        raise UserError(
            f"{table.origin}: {table.columns[label]} is both text and label. Set both keys."
        )
    named = " and ".join(table.columns[index] for index in text_columns)

    def texts() -> Iterator[Text]:
        faults = []
        for number, row in table.rows:
            parts = [row[index] for index in text_columns]
            if not (isinstance(parts[0], str) and isinstance(parts[-1], str)):
                faults.append(f"line {number}: {parts!r:.80}")
                if len(faults) == MAX_LISTED:
                    break
                continue
            value = None if label is None else row[label]
            if form == "questions" and value is not None:
                value = _answers(value)
            yield Text(f"line {number}", dict(zip(table.columns, row, strict=True)), parts, value)
        if faults:
            raise UserError(
                f"{table.origin} has no text in {named} here. Correct them, or set `text`:", faults
            )

    noun = "column" if len(text_columns) == 1 else "columns"
    table.notes.insert(0, f"texts from the {noun} {named}")
    if label is None:
        return Texts(form, Stream(texts), table.notes)
    labels = Stream(lambda: ((number, row[label]) for number, row in table.rows))
    return Texts(form, Stream(texts), table.notes, f"the column {table.columns[label]}", labels)


def _text_columns(table: Table, label: int | None, form: Form) -> list[int]:
    choices = [("question", "context")] if form == "questions" else _TEXT_COLUMNS
    for names in choices:
        found = [index for index in map(table.find, names) if index is not None]
        if len(found) == len(names):
            return found
    not_texts = (label, table.find("id", "idx", "index"))
    others = [index for index in range(len(table.columns)) if index not in not_texts]
    if len(others) == 1:
        return others
    shown = table.columns
    if table.columns[:1] == ["1"]:
        shown = [f"{cell!s:.30}" for row in islice(table.rows, 1) for cell in row.cells]
    raise UserError(
        f"{table.origin} starts with {examples(shown, 8) or 'nothing'}. Name its `text` and "
        "`label` columns, by heading or by number from 1."
    )


def _answers(listed: Any) -> Any:
    """SQuAD lists objects, and Hugging Face's copy of it has one object of lists."""
    if isinstance(listed, dict):
        return listed.get("text")
    if isinstance(listed, list):
        return [answer.get("text") if isinstance(answer, dict) else answer for answer in listed]
    return [listed] if listed else []


def _squad(origin: str, document: Any) -> list[Text]:
    texts = []
    try:
        for article in document["data"]:
            for paragraph in article["paragraphs"]:
                texts += [_question(entry, paragraph["context"]) for entry in paragraph["qas"]]
    except (KeyError, TypeError) as error:
        raise UserError(
            f"{origin} is not as SQuAD's files are ({type(error).__name__}: {error}). Give each "
            "paragraph a context, and qas with an id and a question."
        ) from None
    return texts


def _question(entry: Any, context: Any) -> Text:
    parts = [entry["question"], context]
    if not all(isinstance(part, str) for part in parts):
        raise TypeError("a question or a context is no text")
    answers = _answers(entry["answers"]) if "answers" in entry else None
    return Text(str(entry["id"]), {**entry, "context": context}, parts, answers)


def _conll(file: TextFile, settings: TextSettings) -> Texts:
    top = list(_sentences(islice(file.lines(), _LINES_FOR_CONLL_COLUMNS), is_numbered=False))
    is_numbered = _has_numbered_words(top)
    if is_numbered:
        top = list(_sentences(islice(file.lines(), _LINES_FOR_CONLL_COLUMNS), is_numbered=True))
    rows = [row.cells for sentence in top for row in sentence]
    widths = Counter(map(len, rows))
    width = max(widths, key=widths.__getitem__, default=1)
    table = Table(file.origin, numbered_columns(width), [])

    word = 1 if is_numbered else 0
    if settings.text:
        word = table.column(settings.text[0], "text")
    usual_tag = width - 1 if width - 1 > word else None
    if is_numbered and width == _GERMEVAL_COLUMNS:
        is_tagged_twice = all(_TAG.fullmatch(row[2]) for row in rows if len(row) == width)
        usual_tag = 2 if is_tagged_twice else usual_tag
    tag = settings.label_column(table, usual_tag)

    def texts() -> Iterator[Text]:
        faults = []
        for sentence in _sentences(file.lines(), is_numbered):
            if uneven := [row for row in sentence if len(row.cells) != width]:
                faults += [f"line {row.line}: {' '.join(row.cells):.80}" for row in uneven]
                if len(faults) >= MAX_LISTED:
                    break
                continue
            words = [row.cells[word] for row in sentence]
            tags = None if tag is None else [row.cells[tag] for row in sentence]
            yield Text(f"line {sentence[0].line}", {"words": words, "tags": tags}, words, tags)
        if faults:
            raise UserError(
                f"{file.origin} has {width} columns on most lines. Correct these:", faults
            )

    note = f"words from column {word + 1}"
    if tag is not None:
        note += f", tags from {tag + 1}"
    return Texts("words", Stream(texts), [note])


def _sentences(lines: Iterable[str], is_numbered: bool) -> Iterator[list[TableRow]]:
    sentence: list[TableRow] = []
    for number, raw in enumerate(lines, 1):
        line = raw.strip(" \t\n")
        if not line:
            if sentence:
                yield sentence
            sentence = []
        elif not (line[0] in "-#" and _COMMENT.fullmatch(line)):
            # Not `split()`, since a word may be or hold a no-break space.
            row = line.replace("\t", " ").split(" ")
            if "" in row:
                row = list(filter(None, row))
            if not (is_numbered and _NO_WORD.fullmatch(row[0])):
                sentence.append(TableRow(number, row))
    if sentence:
        yield sentence


def _has_numbered_words(sentences: list[list[TableRow]]) -> bool:
    """Whether the first of three or more columns counts the words of each sentence."""
    has_counted = False
    for sentence in sentences:
        rows = [row.cells for row in sentence if not _NO_WORD.fullmatch(row.cells[0])]
        numbers = [cells.as_index(row[0]) for row in rows]
        start = (numbers[0] or 0) if numbers else 0
        if numbers != list(range(start, start + len(rows))):
            return False
        has_counted |= len(rows) > 1 and len(rows[0]) > 2
    return has_counted
