import json
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, save_model

from support.files import read_table, read_tree, write_tree
from support.scoring import npy, refusal, score, write_results
from support.sequences import export_texts, ids, values
from tensormill.config.load import check_config
from tensormill.core.errors import UserError
from tensormill.scoring.tasks.answering import f1, words_of

CONTEXT = " ".join(f"w{number}" for number in range(60))


@pytest.fixture(autouse=True)
def _data(_in_tmp_path):
    rows = "text\tlabel\nThe cats sat\tgood\nthe zebra ran on the mat .\tbad\n<b>\t\n"
    Path("a.tsv").write_text(rows)


def squad(*answers):
    asked = [
        {"id": f"q{place}", "question": "who ?", "answers": [{"text": one}] * bool(one)}
        for place, one in enumerate(answers)
    ]
    document = {"data": [{"paragraphs": [{"context": CONTEXT, "qas": asked}]}]}
    Path("squad.json").write_text(json.dumps(document))
    return "squad.json"


def test_tokens_are_padded_and_truncated_and_both_doubts_are_counted(capfd, cli):
    result = export_texts("a.tsv", length=7, dtype="int32")
    said = capfd.readouterr().err
    assert values(result)[:2] == [
        ids("[CLS] the cat ##s sat [SEP] [PAD]"),
        ids("[CLS] the [UNK] ran on the [SEP]"),
    ]
    assert Path("out/bin/attention_mask/000000.bin").read_bytes() == b"\1\0\0\0" * 6 + bytes(4)
    assert [one.label for one in result.samples] == [1, 0, None]
    for line in (
        "vocab.txt has no capitals",
        "1 text truncated to fit `length`: 000001",
        "4 of 18 tokens are unknown",
        "1 text with no label: line 4",
        "numbered from 0 as bad, good",
        "--input out/bin/input_ids,out/bin/attention_mask,out/bin/token_type_ids",
    ):
        assert line in said
    assert "&lt;b&gt;" in Path("out/report.html").read_text()
    cli("verify", "out")


def test_a_class_list_fixes_the_indexes():
    Path("classes.txt").write_text("good\nbad\n")
    result = export_texts("a.tsv", {"classes": "classes.txt"})
    assert [one.label for one in result.samples] == [0, 1, None]


def test_each_runner_gets_its_own_form_of_several_inputs(capfd):
    dataset = {"outputs": ["qnn", "npy-batch"], "calibration": {"count": 2}}
    export_texts("a.tsv", dataset, length=[6, 16], inputs=["input_ids", "input_mask"])
    assert Path("out/prep_bin.info").read_text().splitlines()[:3] == [
        "0 out/bin/input_ids/000000.bin",
        "0 out/bin/input_mask/000000.bin",
        "1 out/bin/input_ids/000001.bin",
    ]
    assert Path("out/input_list.txt").read_text().splitlines()[1] == (
        "input_ids:=out/bin/input_ids/000001.bin input_mask:=out/bin/input_mask/000001.bin"
    )
    assert [np.load(f"out/npy_batch/input_mask/00000{n}.npy").shape for n in (0, 1)] == [
        (1, 6),
        (1, 16),
    ]
    assert "npy_batch/input_mask --auto_set_dymshape_mode 1" in capfd.readouterr().err
    assert Path("out/calibration/input_list.txt").read_text().count("input_mask:=") == 2


def test_only_a_changed_row_is_tokenised_again(capfd):
    export_texts("a.tsv", length=8, inputs=["input_ids"])
    Path("a.tsv").write_text(Path("a.tsv").read_text().replace("zebra", "dog"))
    result = export_texts("a.tsv", length=8, inputs=["input_ids"])
    assert "2 tensors kept, 1 made" in capfd.readouterr().err
    assert values(result)[1][2] == ids("dog")[0]


@pytest.mark.parametrize(("length", "overlap"), [(16, 4), (24, 0), (11, 5), (64, 8)])
def test_windows_hold_the_question_and_cover_the_context(length, overlap):
    result = export_texts(squad("w3"), length=length, overlap=overlap)
    room, seen = length - 5, []
    for number, window in enumerate(values(result)):
        assert window[:4] == ids("[CLS] who ? [SEP]")
        own = window[4 : window.index(ids("[SEP]")[0], 4)]
        assert own == ids(CONTEXT)[number * (room - overlap) :][:room]
        seen += own
    assert set(seen) == set(ids(CONTEXT))


def test_a_question_that_leaves_no_room_is_shortened_aloud(capfd):
    Path("q.jsonl").write_text(json.dumps({"question": CONTEXT, "context": "the cat sat"}))
    assert ids("cat")[0] in values(export_texts("q.jsonl", length=16, overlap=4))[0]
    assert "1 text whose question" in capfd.readouterr().err


def spans_at(result, first, last):
    def outputs(sample, _):
        tokens = result.tensors(sample)["input_ids"]
        return [(tokens == ids(word)[0]).astype("f4") for word in (first, last)]

    return outputs


def test_an_answer_is_found_in_whichever_window_holds_it(cli):
    result = export_texts(squad("W41 w42, the w43", "w42", "w7"), length=16, overlap=4)
    outputs = spans_at(result, "w41", "w43")
    write_results(result, outputs)
    found = score(cli, task="answering")
    assert (found["count"], found["exact_match"], found["f1"]) == (3, 1 / 3, 0.5)
    assert {row["answer"] for row in read_table("score/predictions.tsv")} == {"w41 w42 w43"}

    write_results(result, lambda *row: [np.stack(outputs(*row), axis=1).astype("f2")])
    assert score(cli, task="answering")["f1"] == 0.5
    assert score(cli, task="answering", max_tokens=2)["exact_match"] == 0


def test_where_some_questions_have_no_answer_the_model_may_give_none(cli):
    result = export_texts(squad("", "w1"), length=128)
    write_results(result, spans_at(result, "[CLS]", "[CLS]"))
    assert score(cli, task="answering")["exact_match"] == 0.5


@pytest.mark.parametrize(
    ("answer", "truth", "expected"),
    [("The Cat.", "a cat", 1), ("dog's dog dog", "dog cat", 0.4), ("an", "", 1), ("", "cat", 0)],
)
def test_f1_counts_shared_words_without_case_punctuation_or_articles(answer, truth, expected):
    assert f1(words_of(answer), words_of(truth)) == expected


def test_a_word_takes_its_first_tokens_tag_and_whole_spans_count(cli):
    words = "cats B-X\nsat I-X\non O\nthe O\nmats B-Y\ndog O\n\ndogs B-X\nran O\n"
    Path("a.conll").write_text(words)
    result = export_texts("a.conll", length=6)
    assert len(result.samples) == 3
    tags = {"cat": 1, "sat": 2, "mat": 3, "dog": 1, "##s": 3}
    by_id = {ids(word)[0]: tag for word, tag in tags.items()}

    def outputs(sample, _):
        return [
            np.eye(4, dtype="f4")[[by_id.get(n, 0) for n in result.tensors(sample)["input_ids"]]]
        ]

    write_results(result, outputs)
    assert "as `classes`" in refusal(cli, task="tagging")
    found = score(cli, task="tagging", classes=["O", "B-X", "I-X", "B-Y"])
    assert (found["precision"], found["recall"], found["accuracy"]) == (3 / 4, 1, 7 / 8)
    assert found["f1"] == pytest.approx(6 / 7)
    assert "detection is for images" in refusal(cli, task="detection", truth="a.tsv")


def test_an_onnx_models_inputs_are_found_by_name(cli):
    export_texts("a.tsv", length=8)

    def save(*names):
        nodes = [helper.make_node("Sub", names, ["gap"])]
        nodes.append(helper.make_node("Cast", ["gap"], ["y"], to=TensorProto.FLOAT))
        inputs = [helper.make_tensor_value_info(one, TensorProto.INT64, ["n", 8]) for one in names]
        outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
        graph, opsets = (
            helper.make_graph(nodes, "g", inputs, outputs),
            [helper.make_opsetid("", 17)],
        )
        save_model(helper.make_model(graph, ir_version=9, opset_imports=opsets), "m.onnx")

    save("input_mask:0", "input_ids:0")
    assert "does not take token_type_ids" in cli("score", "out", "m.onnx", "--subset=false")
    assert read_table("score/predictions.tsv")[0]["top1"] == "6"  # the first of the padding
    save("input_ids", "position_ids")
    assert "takes 2 inputs (input_ids, position_ids)" in refusal(cli, "m.onnx")


def test_diff_pairs_numbered_files_and_names_what_differs(cli):
    result = export_texts("a.tsv", length=12, inputs=["input_ids", "attention_mask"])

    def theirs(change, folders=("input_ids", "input_mask")):
        for folder, name in zip(folders, result.dtypes, strict=True):
            rows = enumerate(map(np.array, values(result, name)))
            write_tree(f"t/{folder}", {f"x_{n + 9}.npy": npy(change(row)[None]) for n, row in rows})

    theirs(lambda row: row)
    assert "equal: all 6 files" in cli("diff", "out", "t")
    theirs(lambda row: row.astype("i4"))
    assert "3 hold the same values as int32" in cli.refuses("diff", "out", "t")
    theirs(lambda row: row[:10])
    assert "another `length`, such as x_9.npy (our 000000): 10, not 12" in cli.refuses(
        "diff", "out", "t"
    )
    theirs(lambda row: row, ("input_mask", "input_ids"))
    assert "3 hold our attention_mask" in cli.refuses("diff", "out", "t")
    theirs(lambda row: row + (np.arange(12) == 2))
    assert "1 of 12 differ, by up to 1; at 2" in cli.refuses("diff", "out", "t")


def test_a_function_is_given_the_row():
    Path("prep.py").write_text("def f(row):\n    return [len(row['text']), len(row['label'])]")
    result = export_texts("a.tsv", python="prep.py:f")
    assert values(result, "input") == [[12, 4], [26, 3], [3, 0]]
    assert sorted(read_tree("out/bin")) == ["000000.bin", "000001.bin", "000002.bin"]


@pytest.mark.parametrize(
    ("recipe", "said"),
    [
        ({"inputs": ["input_id"]}, "no input 'input_id'. Did you mean 'input_ids'"),
        ({"length": 8, "overlap": 6}, "leaves no room"),
        ({"overlap": 600}, "leaves no room"),
        ({"dtype": "float16"}, "int64 or int32"),
        ({"backend": "pil"}, "cannot take `backend`"),
    ],
)
def test_an_impossible_recipe_is_refused(recipe, said):
    with pytest.raises(UserError, match=said):
        export_texts("a.tsv", **recipe)


@pytest.mark.parametrize(
    ("sections", "said"),
    [
        ({"texts": {"a": {"source": "a", "recipes": ["yolo"]}}}, "'yolo' is for images"),
        ({"images": {"a": {"source": "a", "recipes": ["log-mel"]}}}, "is for audio"),
        ({"images": {"a": {"source": "a"}}, "audio": {"a": {"source": "a"}}}, "that name too"),
        ({"recipes": {"r": {"extends": "yolo", "length": 3}}}, "length is for a recipe of"),
        (
            {
                "audio": {"a": {"source": "a"}},
                "scores": {"s": {"texts": "a/waveform", "onnx": "m"}},
            },
            "holds audio",
        ),
    ],
)
def test_kinds_of_sample_are_not_mixed_up(sections, said):
    with pytest.raises(UserError, match=said):
        check_config(sections, "config")


@pytest.mark.parametrize(
    ("table", "cause", "remedy"),
    [
        ("text,body,label\n,good,1\n ,bad,0\n", "every text is empty", ["--text", "body"]),
    ],
)
def test_a_column_that_cannot_be_meant_is_refused_with_a_remedy(cli, table, cause, remedy):
    Path("table.csv").write_text(table)
    Path("count.py").write_text("def f(row): return [len(row)]")
    command = ["bin", "table.csv", "out", "-j1", "--recipe", '{python: "count.py:f"}']
    assert cause in cli.refuses(*command)
    assert "exported" in cli(*command, *remedy)
