"""A dataset's file as a list of texts."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size, examples
from tensormill.core.text import read_text
from tensormill.labels import cells, table
from tensormill.labels.table import Table

Form = Literal["plain", "questions", "words"]
_FORMATS = {
    ".tsv": "tsv",
    ".csv": "csv",
    ".parquet": "parquet",
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".conll", ".iob", ".bio"), "conll"),
}
# The headings of GLUE's sets and their like. Pairs come first, as they share names with the others.
_TEXT_COLUMNS = (
    *(("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2")),
    *(("question", "sentence"), ("text_a", "text_b"), ("text1", "text2")),
    *(("text",), ("sentence",), ("text_a",), ("review",), ("content",), ("文本",)),
)
_LABEL_COLUMNS = ("label", "gold_label", "labels", "is_duplicate", "class", "target", "标签")
_HEADINGS = {cells.folded(one) for names in (*_TEXT_COLUMNS, _LABEL_COLUMNS) for one in names}
_TAGGED = re.compile(r"\S+([ \t]+\S+){0,9}[ \t]+(O|[BIESM]-\S+)\s*")
_COMMENT = re.compile(r"-DOCSTART-.*|# ?\w+ ?=.*")


class Text(NamedTuple):
    where: str  # its line, or its id
    row: dict[str, Any]  # for a user's function
    parts: list[str]  # one text, a pair, a question and its context, or a sentence's words
    label: Any = None  # a class, a question's answers, or a tag for each word


@dataclass(frozen=True)
class Texts:
    form: Form
    texts: list[Text]
    notes: list[str]
    labelled_by: str = ""


def read_texts(path: Path, origin: str, settings: Mapping[str, Any]) -> Texts:
    """`settings` has `format`, `text`, `label`, `header` and `encoding`."""
    form = settings["format"] or _FORMATS.get(path.suffix.lower())
    if form == "parquet":
        return _of_table(_parquet(path, origin), settings)
    remedy = "set the source's `encoding`"
    text = read_text(path, cells.MAX_FILE_BYTES, origin, settings["encoding"], remedy)
    form = form or _guessed_format(origin, text)
    if form == "conll":
        return _conll(origin, text, settings)
    if form == "lines":
        lines = ((n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        return Texts("plain", [Text(f"line {n}", {"text": one}, [one]) for n, one in lines], [])
    if form != "json":
        found = table.read_delimited(origin, text, form == "csv", _header_test(settings))
        return _of_table(found, settings)
    document = table.read_json(origin, text)
    if isinstance(document, dict) and "data" in document:
        return Texts("questions", _squad(origin, document), [])
    return _of_table(table.of_json(origin, document), settings)


def _guessed_format(origin: str, text: str) -> str:
    lines = [line for line in text[:20_000].split("\n")[:200] if line.strip()]
    if lines and lines[0].lstrip().startswith(("{", "[{")):
        return "json"
    if 2 * sum(_TAGGED.fullmatch(line) is not None for line in lines) > len(lines):
        return "conll"
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return "tsv"
    raise UserError(
        f"{origin} does not show its format. Set `format` to tsv, csv, json, parquet or conll, "
        "or to lines if each line is one text."
    )


def _header_test(settings: Mapping[str, Any]) -> Any:
    named = [one for one in (*(settings["text"] or ()), settings["label"]) if one]
    known = _HEADINGS | {cells.folded(one) for one in named if not one.isdecimal()}

    def is_header(row: Sequence[str]) -> bool:
        if settings["header"] is not None:
            return bool(settings["header"])
        return not known.isdisjoint(cells.folded(cells.clean(cell)) for cell in row)

    return is_header


def _of_table(found: Table, settings: Mapping[str, Any]) -> Texts:
    origin, wanted = found.origin, settings["label"]
    asked = [found.find(name) for name in ("question", "context")]
    form: Form = "questions" if None not in asked and not settings["text"] else "plain"
    label = found.find(*["answers"] if form == "questions" else _LABEL_COLUMNS)
    if wanted:
        label = None if wanted.lower() == "none" else found.column(wanted, "label")
    places = [found.column(name, "text") for name in settings["text"] or ()]
    places = places or _text_columns(found, label, form)
    if label in places:
        raise UserError(f"{origin}: {found.columns[label]} is both text and label. Set both keys.")
    texts, bad = [], []
    for number, row in found.rows:
        parts, value = [row[place] for place in places], None if label is None else row[label]
        if form == "questions" and value is not None:
            value = _answers(value)
        if not all(isinstance(part, str) for part in parts):
            bad.append(f"line {number}: {parts!r:.80}")
        texts.append(
            Text(f"line {number}", dict(zip(found.columns, row, strict=True)), parts, value)
        )
    named = " and ".join(found.columns[place] for place in places)
    if bad:
        raise UserError(f"{origin} has no text in {named} here. Correct them, or set `text`:", bad)
    note = f"texts from the column{'s' * (len(places) - 1)} {named}"
    labelled_by = "" if label is None else f"the column {found.columns[label]}"
    return Texts(form, texts, [note, *found.notes], labelled_by)


def _text_columns(found: Table, label: int | None, form: Form) -> list[int]:
    for names in [("question", "context")] if form == "questions" else _TEXT_COLUMNS:
        places = [place for name in names if (place := found.find(name)) is not None]
        if len(places) == len(names):
            return places
    not_texts = (label, found.find("id", "idx", "index"))
    if len(others := [place for place in range(len(found.columns)) if place not in not_texts]) == 1:
        return others
    first = [f"{cell!s:.30}" for cell in found.rows[0][1]] if found.rows else []
    shown = first if found.columns[:1] == ["1"] else found.columns
    raise UserError(
        f"{found.origin} starts with {examples(shown, 8) or 'nothing'}. Name its `text` and "
        "`label` columns, by heading or by number from 1."
    )


def _parquet(path: Path, origin: str) -> Table:
    from pyarrow import ArrowException, parquet

    try:
        file = parquet.ParquetFile(path)
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        records, size = [], sum(group.total_byte_size for group in groups)
        for batch in file.iter_batches(1024) if size <= cells.MAX_FILE_BYTES else ():
            records += batch.to_pylist()
            if (size := size + batch.nbytes) > 2 * cells.MAX_FILE_BYTES:  # repeats are stored once
                break
        else:
            if file.metadata.num_rows == len(records):
                return table.of_records(origin, enumerate(records, 1))
    except (ArrowException, OSError, ValueError) as error:
        raise UserError(f"{origin} is no Parquet file ({error!s:.100}). Fetch it again.") from None
    raise UserError(f"{origin} holds over {byte_size(cells.MAX_FILE_BYTES)}. Split it.")


def _answers(listed: Any) -> Any:
    """SQuAD lists objects, and Hugging Face's copy of it has one object of lists."""
    if isinstance(listed, dict):
        return listed.get("text")
    if isinstance(listed, list):
        return [one.get("text") if isinstance(one, dict) else one for one in listed]
    return [listed] if listed else []


def _squad(origin: str, document: Any) -> list[Text]:
    def questions() -> Iterator[Text]:
        for paragraph in (one for article in document["data"] for one in article["paragraphs"]):
            for one in paragraph["qas"]:
                parts = [one["question"], paragraph["context"]]
                if not all(isinstance(part, str) for part in parts):
                    raise TypeError("a question or a context is no text")
                answers = _answers(one["answers"]) if "answers" in one else None
                yield Text(str(one["id"]), {**one, "context": parts[1]}, parts, answers)

    try:
        return list(questions())
    except (KeyError, TypeError) as error:
        raise UserError(
            f"{origin} is not as SQuAD's files are ({type(error).__name__}: {error}). Give each "
            "paragraph a context, and qas with an id and a question."
        ) from None


def _conll(origin: str, text: str, settings: Mapping[str, Any]) -> Texts:
    numbered = enumerate((line.strip(" \t") for line in text.split("\n")), 1)
    lines = [(n, re.split("[ \t]+", one)) for n, one in numbered if not _COMMENT.fullmatch(one)]
    [(width, _)] = Counter(len(row) for _, row in lines if row[0]).most_common(1) or [(1, 0)]
    if odd := [
        f"line {n}: {' '.join(row):.80}" for n, row in lines if row[0] and len(row) != width
    ]:
        raise UserError(f"{origin} has {width} columns on most lines. Correct these:", odd)
    columns = Table(origin, [str(number + 1) for number in range(width)], [])
    word = columns.column((settings["text"] or ["1"])[0], "text")
    wanted = settings["label"] or (str(width) if width > 1 else "none")
    tag = None if wanted.lower() == "none" else columns.column(wanted, "label")
    texts: list[Text] = []
    sentence: list[list[str]] = []
    for number, row in (*lines, (len(text.split("\n")) + 1, [""])):
        if row[0]:
            sentence.append(row)
        elif sentence:
            words = [one[word] for one in sentence]
            tags = None if tag is None else [one[tag] for one in sentence]
            where = f"line {number - len(sentence)}"
            texts.append(Text(where, {"words": words, "tags": tags}, words, tags))
            sentence = []
    note = f"words from column {word + 1}" + ("" if tag is None else f", tags from {tag + 1}")
    return Texts("words", texts, [note])
