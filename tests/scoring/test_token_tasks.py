"""Answering and tagging."""

import json
from pathlib import Path

import numpy as np
import pytest

from support import sequences
from support.files import remove, write_tree
from support.scenarios.texts import TOKENS, answer_questions, logits_for, tag_words
from support.scoring import refusal, score, write_results

ANSWER = {"task": "answering"}


def write_as_qnn(scenario, names):
    """`names` are those of the starts and of the ends."""
    remove(Path("qnn"))
    for row, sample in enumerate(scenario.export.samples):
        pairs = zip(names, scenario.outputs(sample, None), strict=True)
        write_tree(f"qnn/Result_{row}", {f"{name}.raw": array.tobytes() for name, array in pairs})


def test_starts_and_ends_are_told_apart_whatever_their_names(cli):
    scenario = answer_questions(cli, 1)
    write_results(scenario.export, scenario.outputs)
    for start, end, is_assumed in [
        ("start_logits", "end_logits", False),
        ("StartScores", "EndScores", False),
        ("Identity_1", "Identity", True),
        ("end_logits", "start_logits", True),  # the export named them the wrong way round
    ]:
        write_as_qnn(scenario, (start, end))
        found = score(cli, "qnn", **ANSWER, against="npu")
        assert (found["f1"], found["settings"]["start_output"]) == (1, start)
        assert any("`start_output" in line for line in found["assumed"]) == is_assumed
        assert found["against"]["max_error"] == 0
    assert score(cli, "qnn", **ANSWER, start_output="start_logits", allow_chance=True)["f1"] < 0.8
    assert "Set `start_output` to" in refusal(cli, "qnn", **ANSWER, start_output="other")


def test_one_raw_output_is_read_in_any_order(cli):
    scenario = answer_questions(cli, 2)
    for arrange in (np.asarray, np.transpose, np.flipud, lambda rows: rows[::-1].T):

        def outputs(*row, arrange=arrange):
            return [arrange(np.stack(scenario.outputs(*row)))]

        write_results(scenario.export, outputs)
        assert score(cli, **ANSWER)["f1"] == 1


def export_questions(*pairs):
    """Each is a context and its answers."""
    rows = [{"question": "?", "context": context, "answers": answers} for context, answers in pairs]
    Path("q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return sequences.export_texts("q.jsonl", length=TOKENS)


def test_one_samples_reversed_span_turns_nothing_round(cli):
    tensors = export_questions(*[(f"w{number} cat sat", ["cat"]) for number in range(3)])
    spans = iter([(4, 4), (4, 4), (5, 3)])
    write_results(tensors, lambda *_: list(logits_for(next(spans), TOKENS, 0)), "npy")
    assert score(cli, **ANSWER)["settings"]["start_output"] == "0"


@pytest.mark.parametrize(
    ("context", "truth", "answer", "f1"),
    [
        ("书店在城市广场东边", "城市广场东边", "城市广场东", 10 / 11),
        ("他写了《红楼梦》。", "《红楼梦》", "红楼梦", 1),
        ("这是 The Beatles 的歌", "The Beatles 的歌", "Beatles的歌", 6 / 7),
        ("建于１９９８年", "１９９８年", "1998年", 1),
        ("東京タワーに行く", "東京タワー", "タワーに", 2 / 3),
        ("เขาไปโรงเรียน", "โรงเรียน", "ไปโรงเรียน", 8 / 9),
        ("It is Levi’s Stadium in the city of 北京 now", "Levi’s Stadium", "the Levi's Stadium", 1),
    ],
)
def test_answers_are_compared_as_their_script_calls_for(cli, context, truth, answer, f1):
    write_results(export_questions((context, [truth])), lambda *_: [np.zeros(2, "f4")], "npy")
    Path("post.py").write_text(f"def decode(outputs):\n    return {answer!r}\n")
    found = score(cli, **ANSWER, head="post.py:decode")
    assert (found["f1"], found["exact_match"]) == (pytest.approx(f1), f1 == 1)


def test_questions_that_all_lack_answers_are_refused(cli):
    tensors = export_questions(("the cat", []), ("the dog", []))
    write_results(tensors, lambda *_: list(logits_for([0, 0], TOKENS, 0)), "npy")
    assert "a model that gives none would be right" in refusal(cli, **ANSWER)


@pytest.mark.parametrize(
    "tags",
    [
        "B-ORG I-ORG I-ORG O B-LOC",
        "B-ORG I-ORG E-ORG O S-LOC",
        "B-ORG M-ORG E-ORG O S-LOC",
        "B-ORG I-ORG L-ORG O U-LOC",
        "B_ORG I_ORG I_ORG O B_LOC",
        "ORG ORG ORG O LOC",
    ],
)
def test_spans_count_in_any_scheme_of_tags(cli, tags):
    tags = tags.split()
    Path("a.conll").write_text("".join(f"w{number} {tag}\n" for number, tag in enumerate(tags)))
    tensors = sequences.export_texts("a.conll", length=7)
    classes = sorted(set(tags))
    said = ["O", *tags[:4], "O", "O"]  # between [CLS] and [SEP], and without the place
    write_results(tensors, lambda *_: [np.array([classes.index(tag) for tag in said])], "npy")
    found = score(cli, task="tagging", classes=classes)
    assert (found["precision"], found["recall"]) == (1, 0.5)


def test_tags_that_have_changed_places_are_refused(cli):
    scenario = tag_words(cli, 0)
    write_results(scenario.export, scenario.outputs, "npy")

    def renamed(names):
        return [names.get(tag, tag) for tag in scenario.keys["classes"]]

    swapped = renamed({"B-PER": "B-LOC", "B-LOC": "B-PER"})
    assert "words of B-LOC are tagged B-PER" in refusal(cli, task="tagging", classes=swapped)
    assert score(cli, task="tagging", classes=renamed({"B-LOC": "B-GPE"}))["f1"] == 0.5
