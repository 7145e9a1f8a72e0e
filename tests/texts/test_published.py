"""Files as their publishers give them, and the labels, targets and groups in them."""

import json
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from support.scoring import refusal, score, write_results
from support.sequences import export_texts, ids, values
from tensormill.core.errors import UserError
from tensormill.texts.read import TextSettings, read_texts
from tensormill.texts.real_labels import real_values

NLI = "index|pairID|sentence1|sentence2|label1"
TAGS = ["O", "B-X", "I-X"]


def write_table(name, *rows):
    Path(name).write_text("".join(row.replace("|", "\t") + "\n" for row in rows))
    return name


def write_parquet(name, columns, **features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pyarrow.table(columns, metadata=metadata), name)
    return name


def class_label(names):
    return {"_type": "ClassLabel", "names": names}


def read(name, **settings):
    return list(read_texts(Path(name), name, TextSettings(**settings)).texts)


def truths(result):
    return [text.get("truth") for text in result.texts]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["gj04|1||a cat", "c_13|0|*|cat a"], [("a cat", "1"), ("cat a", "0")]),
        (
            ["\ufeffQuality|#1 ID|#2 ID|#1 String|#2 String", '1|70|71|"a cat|b', '0|7|8|c|d "e"'],
            [('"a cat', "b", "1"), ("c", 'd "e"', "0")],
        ),
        (["index|#1 ID|#2 ID|#1 String|#2 String", "0|7|8|a|b"], [("a", "b", None)]),
        (["index|genre|sentence1|sentence2|score", "0|news|a|b|2.400"], [("a", "b", "2.400")]),
        (["id|qid1|qid2|question1|question2|is_duplicate", "0|1|2|a|b|1"], [("a", "b", "1")]),
        (["index|question|sentence|label", "0|a|b|entailment"], [("a", "b", "entailment")]),
        (["index|sentence", "0|a", "1|b"], [("a", None), ("b", None)]),
        (
            [f"{NLI}|gold_label", "0|x|a|b|neutral|neutral", "1|y|c|d|neutral||entailment|-"],
            [("a", "b", "neutral"), ("c", "d", "-")],
        ),
        (
            [f"{NLI}|label2|label3|gold_label", "0|x|a|b|neutral|entailment"],
            [("a", "b", "entailment")],
        ),
    ],
)
def test_glues_own_files_need_no_settings(rows, expected):
    assert [(*text.parts, text.label) for text in read(write_table("dev.tsv", *rows))] == expected


@pytest.mark.parametrize("row", ["1|y|c|c|d|neutral|neutral", "1|y|c d|neutral|neutral|neutral|-"])
def test_a_stray_tab_is_not_taken_for_a_vote(row):
    write_table("dev.tsv", f"{NLI}|gold_label", "0|x|a|b|neutral|neutral", row)
    with pytest.raises(UserError, match="has 6 columns"):
        read("dev.tsv")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["0", "2.5", "5.0"], [0, 2.5, 5]),
        (["2,5", "4", "0,25"], [2.5, 4, 0.25]),
        (["5.000", "0.000"], [5, 0]),
        (["-1", "-0.5", "1e-1"], [-1, -0.5, 0.1]),
        (["-1.0", "0.4", "4.8"], [None, 0.4, 4.8]),
        (["0", "5.0", "3"], None),
        (["cat", "dog", "1.5"], None),
    ],
)
def test_labels_are_real_numbers_unless_all_are_whole(labels, expected):
    found = real_values("a.tsv", dict.fromkeys(labels, "line 1: "))
    assert (found and [found.get(label) for label in labels]) == expected


@pytest.mark.parametrize(
    ("labels", "said"),
    [(["1,250", "750"], "decimals or thousands"), (["1.5", "2.5", "high"], "these are none")],
)
def test_unclear_numbers_are_refused(labels, said):
    with pytest.raises(UserError, match=said):
        real_values("a.tsv", dict.fromkeys(labels, "line 1: "))


def test_decimal_commas_do_not_part_the_columns():
    Path("a.csv").write_text("a cat;2,5\na dog;0,4\n")
    assert [text.label for text in read("a.csv", text=["1"], label="2")] == ["2,5", "0,4"]


def test_real_labels_are_the_truth_and_no_classes(capfd):
    Path("sts.csv").write_text('a cat,"a dog, a cat",2.5\nthe mat,a mat,5\nwho,what,\n')
    result = export_texts("sts.csv", {"text": [1, 2], "label": 3})
    assert truths(result) == [2.5, 5.0, None]
    assert not result.classes
    assert "1 text with no label: line 3" in capfd.readouterr().err


def test_codes_are_classes_once_they_are_listed(cli):
    write_table("news.tsv", "sentence|label", "a|100", "cat|103", "dog|101")
    result = export_texts("news.tsv")
    answers = {"000000": 0, "000001": 2, "000002": 1}
    write_results(result, lambda sample, _: [np.eye(3, dtype="f4")[answers[sample.stem]]], "npy")
    assert "as the dataset's `classes`" in refusal(cli)
    export_texts("news.tsv", {"classes": write_table("codes.txt", "100", "101", "103")})
    assert score(cli)["top1"] == 1


def test_a_parquet_file_names_its_classes():
    names = ["entailment", "neutral", "contradiction"]
    columns = {"premise": ["a"] * 3, "hypothesis": ["cat"] * 3, "label": [2, 0, -1]}
    result = export_texts(write_parquet("nli.parquet", columns, label=class_label(names)))
    assert [sample.label for sample in result.samples] == [2, 0, None]
    assert list(result.classes.values()) == names


def test_lists_of_words_are_tagged_as_in_a_conll_file(cli):
    Path("a.conll").write_text("cats B-X\nsat I-X\n\nran O\n")
    expected = export_texts("a.conll", length=6)
    expected = values(expected), truths(expected), expected.tokens
    columns = {"tokens": [["cats", "sat"], ["ran"]], "pos_tags": [[7, 8], [9]]}
    columns["ner_tags"] = [[1, 2], [0]]
    write_parquet("named.parquet", columns, ner_tags={"feature": class_label(TAGS)})
    write_parquet("bare.parquet", columns)
    listed = {"classes": write_table("tags.txt", *TAGS)}
    for source, dataset in (("named.parquet", {}), ("bare.parquet", listed)):
        result = export_texts(source, dataset, length=6)
        assert (values(result), truths(result), result.tokens) == expected

    result = export_texts("bare.parquet", length=6)
    write_results(result, lambda *_: [np.zeros((6, 3), "f4")])
    assert "has numbers for tags" in refusal(cli, task="tagging", classes=TAGS)


def test_each_word_needs_a_tag():
    Path("a.jsonl").write_text(json.dumps({"words": ["a", "cat"], "tags": ["O"]}))
    with pytest.raises(UserError, match="line 1: 2 words, but 1 tag"):
        read("a.jsonl")


def test_a_text_has_any_number_of_targets(capfd):
    write_table("mt.tsv", "source|target|other", "a cat|eine Katze|ne Katze", "dog|Hund|", "who||")
    result = export_texts("mt.tsv", {"target": ["target", "other"]})
    assert truths(result) == [["eine Katze", "ne Katze"], ["Hund"], None]
    assert "1 text with no target: line 4" in capfd.readouterr().err


def test_the_hubs_translations_are_named_by_language():
    write_parquet("wmt.parquet", {"translation": [{"de": "Hund", "en": "dog"}]})
    [text] = read("wmt.parquet", text=["en"], target=["translation.de"])
    assert (text.parts, text.targets) == (["dog"], ["Hund"])
    with pytest.raises(UserError, match=r"translation\.de.*Name one as `text`"):
        read("wmt.parquet")


@pytest.mark.parametrize("limit", [4, {"count": 4, "seed": 1}])
def test_a_limit_keeps_every_candidate_of_a_query(limit):
    rows = [f"q{number % 4}|who|w{number}|{number % 2}" for number in range(12)]
    write_table("qa.tsv", "qid|question|sentence|label", *rows)
    result = export_texts("qa.tsv", {"group": "qid", "limit": limit})
    groups = [text["group"] for text in result.texts]
    assert [groups.count(group) for group in set(groups)] == [3, 3]


def test_bin_knows_a_parquet_file_of_texts(cli):
    export_texts(write_table("a.tsv", "text", "dog"))
    Path("model").mkdir()
    Path("vocab.txt").rename("model/vocab.txt")
    write_parquet("a.parquet", {"text": ["a cat"]})
    cli("bin", "a.parquet", "made", "-j1", "--recipe", "{huggingface: model}")
    assert np.fromfile("made/bin/input_ids/000000.bin", "i8").tolist() == ids("[CLS] a cat [SEP]")
