"""Which columns of a table hold the texts and the labels, in the sets that people publish."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from tensormill.tables import cells
from tensormill.tables.dialects import TextFile
from tensormill.tables.table import Table, numbered_columns

# Pairs come first, as they share names with the others.
_TEXT_COLUMNS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("#1 String", "#2 String"),
    ("sentence_A", "sentence_B"),
    ("text",),
    ("sentence",),
    ("text_a",),
    ("review",),
    ("content",),
    ("文本",),
)
_LABEL_COLUMNS = ("label", "gold_label", "labels", "is_duplicate", "class", "target", "标签")
# The next three are common words too, so they never show that a row holds headings.
_PAIR_LABEL_COLUMNS = ("quality", "score", "similarity_score", "relatedness_score")
_WORD_COLUMNS = (("tokens",), ("words",))
_TAG_COLUMNS = ("ner_tags", "tags", "ner")
HEADINGS = {cells.folded(name) for names in (*_TEXT_COLUMNS, _LABEL_COLUMNS) for name in names}

_COLA_ROW = re.compile(r"[\w-]+\t[01]\t[^\w\t]*\t.+")  # source, label, mark, sentence
_ROWS_FOR_COLA = 200
_VOTES = frozenset({"entailment", "neutral", "contradiction", ""})
_VOTES_AND_LABEL = re.compile(r"(.*?\t)label1(\tlabel[2-5])*\tgold_label\s*")


def usual_texts(table: Table) -> list[int] | None:
    if _is_cola(table):
        return [3]
    for names in (*_TEXT_COLUMNS, *_WORD_COLUMNS):
        found = [index for index in map(table.find, names) if index is not None]
        if len(found) == len(names):
            return found
    return None


def usual_label(table: Table, *, is_pair: bool = False, has_words: bool = False) -> int | None:
    if has_words:
        return table.find(*_TAG_COLUMNS, *_LABEL_COLUMNS)
    if is_pair:
        return table.find(*_LABEL_COLUMNS, *_PAIR_LABEL_COLUMNS)
    return 1 if _is_cola(table) else table.find(*_LABEL_COLUMNS)


def _is_cola(table: Table) -> bool:
    """GLUE's only set with no headings."""
    if table.columns != numbered_columns(4):
        return False
    lines = ["\t".join(map(str, row.cells)) for row in islice(table.rows, _ROWS_FOR_COLA)]
    return bool(lines) and all(map(_COLA_ROW.fullmatch, lines))


def with_even_votes(file: TextFile) -> TextFile:
    """In GLUE's files of inference, a row may have more or fewer votes than there are headings."""
    headings = next(file.lines(), "")
    match = _VOTES_AND_LABEL.fullmatch(headings)
    if not match:
        return file
    before_votes = match[1].count("\t")
    before_label = headings.rstrip().count("\t")

    def lines() -> Iterator[str]:
        for line in file.lines():
            *others, label = line.rstrip("\t\n").split("\t")
            # A stray tab, or a lost one, puts a sentence among the votes or a vote before them.
            is_vote = [cell in _VOTES for cell in others[before_votes - 1 :]]
            is_sound = len(is_vote) > 1 and not is_vote[0] and all(is_vote[1:])
            if is_sound and line.count("\t") != before_label:
                others += [""] * (before_label - len(others))
                yield "\t".join([*others[:before_label], label]) + "\n"
            else:
                yield line

    return replace(file, lines=lines)
