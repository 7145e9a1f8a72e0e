import csv
import io
import json
from pathlib import Path

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from tensormill.core.errors import UserError
from tensormill.texts.read import read_texts

ROWS = [('he said "no', "1"), ("好, café", "0"), ('fine" ; really', "1")]
TSV = "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS)


def read(name, content=None, **settings):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    keys = dict.fromkeys(("format", "text", "label", "header", "encoding"))
    return read_texts(Path(name), name, keys | settings)


def pairs(found):
    return [(*one.parts, str(one.label)) for one in found.texts]


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TSV),
        ("a.txt", TSV),
        ("a.tsv", "\ufeff" + TSV.replace("\n", "\r\n\r\n")),
        ("a.tsv", TSV.encode("utf-16")),
        ("a.tsv", "Our reviews\n\n" + TSV.replace("\n", "\t\t\n")),
        ("a.tsv", as_csv([("text", "label"), *ROWS], delimiter="\t", quoting=csv.QUOTE_ALL)),
        ("a.csv", as_csv([("Text", "Label"), *ROWS])),
        ("a.csv", as_csv([("id", "text", "label"), *((7, *one) for one in ROWS)], delimiter=";")),
        ("a.jsonl", "\n".join(json.dumps({"text": t, "label": int(n)}) for t, n in ROWS)),
        ("a.json", json.dumps([{"review": t, "label": int(n)} for t, n in ROWS], indent=1)),
    ],
)
def test_every_form_of_a_table_gives_the_same_rows(name, content):
    assert pairs(read(name, content)) == ROWS


def test_parquet():
    texts, labels = zip(*ROWS, strict=True)
    parquet.write_table(pyarrow.table({"sentence": texts, "label": labels}), "a.parquet")
    assert pairs(read("a.parquet")) == ROWS
    with pytest.raises(UserError, match="no Parquet file"):
        read("a.parquet", Path("a.parquet").read_bytes()[:-9])


_CELL = st.text(st.sampled_from("ab ,;|\"'\\#\u2028\x0b"), min_size=1, max_size=8)


@given(st.lists(st.tuples(_CELL, st.sampled_from("01")), min_size=1, max_size=20))
def test_no_row_vanishes_whatever_its_quotes(rows):
    lines = ["text\tlabel", *map("\t".join, rows)]
    assert pairs(read("a.tsv", "\n".join(lines))) == rows
    assert pairs(read("a.csv", as_csv([("text", "label"), *rows]))) == rows


def test_columns_go_by_heading_or_by_number():
    glue = "index\tsentence1\tsentence2\tgold_label\n0\ta\tb\tyes\n"
    assert pairs(read("a.tsv", glue)) == [("a", "b", "yes")]
    assert pairs(read("a.tsv", text=["sentence2"], label="none")) == [("b", "None")]
    cola = "gj04\t1\t\tThe cat sat.\ngj04\t0\t*\tSat cat the.\n"
    assert pairs(read("b.tsv", cola, text=["4"], label="2")) == [
        ("The cat sat.", "1"),
        ("Sat cat the.", "0"),
    ]
    assert pairs(read("c.csv", "text\nwell, yes\nno, never\n")) == [
        ("well, yes", "None"),
        ("no, never", "None"),
    ]


def test_a_class_that_is_spelt_like_a_heading_hides_no_rows_before_it():
    assert len(read("a.tsv", "one\tnews\ntwo\treview\n", text=["1"], label="2").texts) == 2


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", 'text,label\n"open,1\nnext,0\n', "quotes from line 2 on do not pair up"),
        ("a.csv", "text,label\nwell, yes,1\nno,0\n", "line 2 has 3"),
        ("a.tsv", "text\tlabel\nalone\n", "line 2 has 1"),
        ("a.tsv", "x\ty\tz\n1\t2\t3\n", "starts with x, y, z. Name its `text`"),
        ("a.csv", "id,label\n1,0\n", "starts with id, label"),
        ("a.txt", "just words\nand more\n", "Set `format`"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2: Expecting value"),
        ("a.jsonl", '{"text": "a"}\n{"text": null}\n', r"line 2: \[None\]"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '{"data": [{"paragraphs": [{"qas": [{}]}]}]}', "not as SQuAD's files are"),
        ("a.conll", "EU NNP B-ORG\nrejects O\nit PRP O\n", "line 2: rejects O"),
        ("a.tsv", "", "is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_a_doubtful_file_is_refused(name, content, said):
    with pytest.raises(UserError, match=said):
        read(name, content)


def test_quotes_that_may_have_joined_rows_or_been_added_are_named():
    assert "line break inside quotes" in read("a.csv", 'text,label\n"a,1\nb",0\n').notes[1]
    assert "as a spreadsheet does" in read("a.tsv", 'text\tlabel\n"a ""b"""\t0\n').notes[1]


def test_conll_is_found_by_its_tags_and_a_hash_is_a_word():
    text = "-DOCSTART- -X- O\n\n# id = 1\nEU NNP B-ORG\n# # O\n\n\nPeter\tNNP\tB-PER"
    found = read("eng.testb", text)
    assert found.form == "words"
    assert [(one.parts, one.label) for one in found.texts] == [
        (["EU", "#"], ["B-ORG", "O"]),
        (["Peter"], ["B-PER"]),
    ]


def test_squad_reads_alike_as_published_and_as_hugging_face_keeps_it():
    question = {"id": "q", "question": "who?", "answers": [{"text": "cat"}, {"text": "a cat"}]}
    published = {"data": [{"paragraphs": [{"context": "a cat sat", "qas": [question]}]}]}
    flat = {**question, "context": "a cat sat", "answers": {"text": ["cat", "a cat"]}}
    for found in (read("a.json", json.dumps(published)), read("a.jsonl", json.dumps(flat))):
        [text] = found.texts
        assert (found.form, text.parts) == ("questions", ["who?", "a cat sat"])
        assert text.label == ["cat", "a cat"]
