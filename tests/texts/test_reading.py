import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import pyarrow
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pyarrow import parquet

from tensormill.core.errors import UserError
from tensormill.texts.read import TextSettings, read_texts

ROWS = [('he said "no', "1"), ("好, café", "0"), ('fine" ; really', "1")]
TSV = "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS)


def read(name, content=None, **settings):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    found = read_texts(Path(name), name, TextSettings(**settings))
    return replace(found, texts=list(found.texts))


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
    quoted = [text for text, _ in rows if '"' in text]
    assume(not quoted or not all(len(text) > 2 and text[0] == text[-1] == '"' for text in quoted))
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


FOUR = [("good", "1"), ("bad, so", "0"), ("fine", "1"), ("awful", "0")]
FOUR_TSV = "".join(f"{text}\t{label}\n" for text, label in FOUR)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (f"text\tlabel\n{FOUR_TSV}Total\t2\n", "line 6 is taken for a total"),
        (f"{FOUR_TSV}合计\t\n", "line 5 is taken for a total"),
        (f"Tweet\tMood\n{FOUR_TSV}", "line 1 is taken for headings"),
        (f"Our tweets\nTweet\tMood\n{FOUR_TSV}", "line 2 is taken for headings"),
        (FOUR_TSV.replace("bad, so", '"bad, so"'), "those quotes were removed"),
    ],
)
def test_what_a_spreadsheet_adds_is_no_sample(content, note):
    found = read("a.tsv", content, text=["1"], label="2")
    assert pairs(found) == FOUR
    assert note in found.notes[1]


def test_a_last_text_may_be_the_word_total():
    assert pairs(read("a.tsv", f"text\tlabel\n{FOUR_TSV}total\t1\n"))[-1] == ("total", "1")


def test_unknown_headings_above_names_of_classes():
    rows = "a,pos\nb,neg\nc,pos\nd,neg\n"
    keys = {"text": ["1"], "label": "2"}
    assert pairs(read("a.csv", f"Tweet,Mood\n{rows}", **keys)) == pairs(read("a.csv", rows, **keys))
    with pytest.raises(UserError, match=r"line 1 .* could be headings or a sample"):
        read("a.csv", f"e,rare\n{rows}f,odd\n", **keys)
    assert len(read("a.csv", header=False, **keys).texts) == 6


def test_numbered_words_are_read_as_germeval_has_them():
    text = "#\tn-tv.de\t[2005]\n1\tFC\tB-ORG\tO\n2\tKöln\tI-ORG\tB-LOC\n\n1\t3\tO\tO\n"
    assert [(text.parts, text.label) for text in read("de.conll", text).texts] == [
        (["FC", "Köln"], ["B-ORG", "I-ORG"]),
        (["3"], ["O"]),
    ]
    assert read("a.conll", "1 CD O\n\n1 CD O\n2 CD O\nwin NN O\n").texts[0].parts == ["1"]


def test_unknown_headings_above_pairs_of_sentences():
    rows = "".join(f"a man with {n} hats\tein Mann mit {n} Hüten\n" for n in range(3))
    assert len(read("a.tsv", f"en\tde\n{rows}", text=["1", "2"]).texts) == 3
