"""A dataset's file as a stream of texts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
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
from tensormill.texts import headings

Form = Literal["plain", "questions", "words", "stream"]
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
MAX_STREAM_CHARACTERS = 12 * 10**6  # a tokenizer needs over 100 bytes of memory for each
_ROW_SEPARATOR = "\n\n"  # as transformers' guide to perplexity joins WikiText's rows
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
    target: Sequence[str] | None = None
    group: str | None = None
    header: bool | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, reading: Mapping[str, Any]) -> "TextSettings":
        return cls(**{key.name: reading[key.name] for key in fields(cls)})

    def named_headings(self) -> list[str]:
        names = [*(self.text or ()), *(self.target or ()), self.label, self.group]
        return [name for name in names if name and not name.isdecimal()]

    def refuse_columns(self, origin: str, *keys: str) -> None:
        """For a file that has no such columns."""
        for key in keys:
            if getattr(self, key) not in (None, "none"):
                raise UserError(f"{origin} is not read as a table of texts. Remove `{key}`.")

    def is_header(self, row: Sequence[str]) -> bool:
        if self.header is not None:
            return self.header
        known = headings.HEADINGS | set(map(cells.folded, self.named_headings()))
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
    targets: list[str] | None = None  # what a model should write for it
    group: str | None = None


@dataclass(frozen=True)
class Texts:
    """A fault in a row is raised, and the notes are whole, only once the texts have been read."""

    form: Form
    texts: Iterable[Text]
    notes: list[str] = field(default_factory=list)
    labelled_by: str = ""
    labels: Iterable[tuple[int, Any]] = ()  # each text's line and class; quicker than `texts`
    rows: Iterable[TableRow] | None = None  # where each is sure to be a text; quicker to count
    label_names: Sequence[str] = ()  # by number, where the file itself names its labels


def read_texts(path: Path, origin: str, settings: TextSettings) -> Texts:
    is_stream = settings.format == "stream"
    file_format = _FORMATS.get(path.suffix.lower())
    if not is_stream:
        file_format = settings.format or file_format
    texts = _read_as(file_format, path, origin, settings)
    return _joined(origin, texts) if is_stream and texts.form != "stream" else texts


def _read_as(file_format: str | None, path: Path, origin: str, settings: TextSettings) -> Texts:
    if file_format == "parquet":
        return _of_table(read_parquet(path, origin), settings)
    file = TextFile.open(path, origin, settings.encoding, "set the source's `encoding`")
    if settings.format == "stream" and not file_format:
        settings.refuse_columns(origin, "text", "header")
        return _stream(origin, file.lines(), "", [])
    file_format = file_format or _guessed_format(file)
    if file_format == "conll":
        settings.refuse_columns(origin, "target", "group")
        return _conll(file, settings)
    if file_format == "lines":
        settings.refuse_columns(origin, "target", "group")
        return Texts("plain", Stream(lambda: _lines(file)))
    if file_format == "json":
        document = read_json(file)
        if isinstance(document, dict) and "data" in document:
            settings.refuse_columns(origin, "target", "group")
            return Texts("questions", _squad(origin, document))
        return _of_table(of_json(origin, document), settings)
    file = headings.with_even_votes(replace(file, is_csv=file_format == "csv"))
    table = read_delimited(file, settings.is_header, guesses_header=settings.header is None)
    return replace(_of_table(table, settings), rows=table.rows)


def _joined(origin: str, rows: Texts) -> Texts:
    def pieces() -> Iterator[str]:
        for text in rows.texts:
            if rows.form != "plain" or len(text.parts) > 1:
                raise UserError(f"{origin} has more than one text on a row. Name one as `text`.")
            yield text.parts[0]
        rows.notes.append("the rows are joined with a blank line between them")

    return _stream(origin, pieces(), _ROW_SEPARATOR, rows.notes)


def _stream(origin: str, pieces: Iterable[str], separator: str, notes: list[str]) -> Texts:
    kept = []
    size = 0
    for piece in pieces:
        kept.append(piece)
        size += len(piece) + len(separator)
        if size > MAX_STREAM_CHARACTERS:
            raise UserError(
                f"{origin} has over {MAX_STREAM_CHARACTERS:,} characters, too many for one "
                "stream. Name a file with a part of it."
            )
    text = separator.join(kept)
    if not text.strip():
        raise UserError(f"{origin} holds no text. Check that it is the right file.")
    return Texts("stream", [Text("line 1", {"text": text}, [text])], notes)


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
        "conll; to lines if each line is one text; or to stream if the whole file is one."
    )


def _lines(file: TextFile) -> Iterator[Text]:
    for number, line in file.filled_lines():
        yield Text(f"line {number}", {"text": line}, [line])


@dataclass(frozen=True)
class _Columns:
    """The indexes of a table's columns, by what they hold."""

    form: Form
    texts: list[int]
    label: int | None
    targets: list[int]
    group: int | None

    def text_of(self, table: Table, number: int, row: list[Any]) -> Text:
        """A ValueError says what is wrong with the row."""
        parts = [row[index] for index in self.texts]
        label = None if self.label is None else row[self.label]
        if self.form == "words":
            [parts] = parts
            _require_tagged_words(parts, label)
        elif not (isinstance(parts[0], str) and isinstance(parts[-1], str)):
            raise ValueError(f"{parts!r:.80}")
        elif self.form == "questions" and label is not None:
            label = _answers(label)
        targets = _references([row[index] for index in self.targets]) if self.targets else None
        group = None if self.group is None else _group(row[self.group])
        by_heading = dict(zip(table.columns, row, strict=True))
        return Text(f"line {number}", by_heading, parts, label, targets, group)


def _require_tagged_words(words: Any, tags: Any) -> None:
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise ValueError(f"{words!r:.80} is no list of words")
    if tags is None:
        return
    if not isinstance(tags, list) or not all(isinstance(tag, str | int) for tag in tags):
        raise ValueError(f"{tags!r:.80} is no list of tags")
    if len(tags) != len(words):
        raise ValueError(f"{counted(len(words), 'word')}, but {counted(len(tags), 'tag')}")


def _references(row_cells: list[Any]) -> list[str]:
    """A cell holds one or a list. Texts may differ in their number, so a cell may be empty."""
    references = []
    for cell in row_cells:
        for value in cell if isinstance(cell, list) else [cell]:
            if isinstance(value, dict | list | bytes):
                raise ValueError(f"the target {value!r:.80} is no text")
            if cells.as_text(value).strip():
                references.append(cells.as_text(value))
    return references


def _group(cell: Any) -> str:
    group = cells.clean(cells.as_text(cell))
    if not group:
        raise ValueError("its group is empty")
    return group


def _of_table(table: Table, settings: TextSettings) -> Texts:
    table = _with_inner_columns(table, settings.named_headings())
    columns = _choose_columns(table, settings)
    named = " and ".join(table.columns[index] for index in columns.texts)

    def texts() -> Iterator[Text]:
        faults = []
        for number, row in table.rows:
            try:
                text = columns.text_of(table, number, row)
            except ValueError as error:
                faults.append(f"line {number}: {error}")
                if len(faults) == MAX_LISTED:
                    break
            else:
                yield text
        if faults:
            raise UserError(
                f"{table.origin} has no usable text in {named} here. Correct them, or set `text`:",
                faults,
            )

    noun = "column" if len(columns.texts) == 1 else "columns"
    note = f"{'words' if columns.form == 'words' else 'texts'} from the {noun} {named}"
    label = columns.label
    if columns.targets:
        note += f", targets from {' and '.join(table.columns[i] for i in columns.targets)}"
    if columns.form == "words" and label is not None:
        note += f", tags from {table.columns[label]}"
    table.notes.insert(0, note)
    if label is None:
        return Texts(columns.form, Stream(texts), table.notes)
    return Texts(
        columns.form,
        Stream(texts),
        table.notes,
        labelled_by=f"the column {table.columns[label]}",
        labels=Stream(lambda: ((number, row[label]) for number, row in table.rows)),
        label_names=table.class_names.get(table.columns[label], ()),
    )


def _first_cells(table: Table) -> list[Any]:
    return next((row.cells for row in table.rows), [None] * len(table.columns))


def _with_inner_columns(table: Table, names: list[str]) -> Table:
    """The hub keeps a translation as one cell, whose keys are named as `translation.en` or `en`."""
    lacking = [name for name in dict.fromkeys(names) if table.find(name) is None]
    inner: dict[str, tuple[int, str]] = {}
    for index, cell in enumerate(_first_cells(table) if lacking else ()):
        for name in lacking:
            key = name.removeprefix(f"{table.columns[index]}.")
            if isinstance(cell, dict) and key in cell:
                if name in inner:
                    raise UserError(
                        f"{table.origin} has {name} in two columns. Name one, as in "
                        f"{table.columns[index]}.{name}."
                    )
                inner[name] = index, key
    if not inner:
        return table

    def rows() -> Iterator[TableRow]:
        for number, row in table.rows:
            more = [
                row[i].get(key) if isinstance(row[i], dict) else None for i, key in inner.values()
            ]
            yield TableRow(number, row + more)

    return replace(table, columns=[*table.columns, *inner], rows=Stream(rows))


def _choose_columns(table: Table, settings: TextSettings) -> _Columns:
    targets = [table.column(name, "target") for name in settings.target or ()]
    group = table.column(settings.group, "group") if settings.group else None
    question, context = table.find("question"), table.find("context")
    form: Form = "plain"
    if settings.text:
        texts = [table.column(name, "text") for name in settings.text]
    elif question is not None and context is not None and not targets:
        form, texts = "questions", [question, context]
    else:
        usual = headings.usual_texts(table) or ()
        texts = [index for index in usual if index not in targets]
        if not texts:
            label = settings.label_column(table, headings.usual_label(table))
            texts = [_only_other_column(table, [label, group, *targets])]
    first_text = _first_cells(table)[texts[0]]
    if isinstance(first_text, dict) and first_text:
        inner = examples([f"{table.columns[texts[0]]}.{key}" for key in first_text])
        raise UserError(f"{table.origin} has {inner}. Name one as `text`, and any `target`.")
    if len(texts) == 1 and isinstance(first_text, list):
        form = "words"

    if form == "questions":
        usual_label = table.find("answers")
    elif targets or settings.format == "stream":
        usual_label = None
    else:
        usual_label = headings.usual_label(
            table, is_pair=len(texts) == 2, has_words=form == "words"
        )
    label = settings.label_column(table, usual_label)
    for index in texts:
        if index == label or index in targets:
            key = "label" if index == label else "target"
            raise UserError(
                f"{table.origin}: {table.columns[index]} is both text and {key}. Set both keys."
            )
    if form == "words" and targets:
        raise UserError(f"{table.origin} holds lists of words, which take tags. Remove `target`.")
    return _Columns(form, texts, label, targets, group)


def _only_other_column(table: Table, taken: list[int | None]) -> int:
    not_texts = [*taken, table.find("id", "idx", "index")]
    others = [index for index in range(len(table.columns)) if index not in not_texts]
    if len(others) == 1:
        return others[0]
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
