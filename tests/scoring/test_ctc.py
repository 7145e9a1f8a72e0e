"""What a CTC model's classes write, and what is settled once for its run."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.scenarios.texts import ctc_path, export_clips, export_lines, logits_for, read_lines
from support.scoring import refusal, score, write_results
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.ctc import Ctc

SPEECH = {"task": "transcription", "dictionary": "dict.txt"}
LINES = SPEECH | {"truth": "gt.txt"}


@pytest.mark.parametrize("blank", ["first", "last"])
def test_raw_files_show_their_order_of_axes_and_their_blank(cli, blank):
    scenario = read_lines(cli, 1, letters="abcde", blank=blank)
    disguises = [
        (lambda logits: logits, {}),
        (lambda logits: logits.T, {}),
        (lambda logits: logits.T.astype("f2"), {"dtype": "float16"}),
        (lambda logits: (logits.T * 8).round().astype("i1"), {"dtype": "int8"}),
        (lambda logits: logits.argmax(axis=1), {}),
        (lambda logits: logits.argmax(axis=1).astype("i4"), {"dtype": "int32"}),
    ]
    for disguise, keys in disguises:
        write_results(scenario.export, lambda *row, f=disguise: [f(*scenario.outputs(*row))])
        found = score(cli, **LINES, **keys)
        assert (found["exact_match"], found["settings"]["blank"]) == (1, blank)
        assert any("`blank: first`" in line for line in found["assumed"]) == (blank == "last")


def test_the_order_of_raw_bytes_shows_whether_or_not_they_are_signed():
    head = Ctc(Ctc.Options(), Expected(characters="abcdef"))
    codes = (logits_for([0, 1, 0, 0, 2] * 4, 7, 0) * 8).astype("i1")
    assert head.soundness(codes.view("u1")) == head.soundness(codes) == 0.6


def test_as_many_steps_as_classes_are_told_apart(cli):
    letters = "abcdefghijklmnopqr"  # with a blank and a space, as many as the 20 steps
    scenario = read_lines(cli, 2, letters=letters, arrange=np.transpose)
    write_results(scenario.export, scenario.outputs, "npy")
    assert score(cli, **LINES)["exact_match"] == 1


def test_a_sample_with_no_blank_is_read_as_the_others_are(cli):
    texts = ["ab", "ba", "a b a"]
    classes = ["a", "b", " ", ""]
    Path("dict.txt").write_text("a\nb\n")
    paths = [ctc_path("ab", classes, 5), ctc_path("ba", classes, 5), [0, 2, 1, 2, 0]]
    write_results(export_lines(cli, texts), lambda one, _: [np.array(paths[int(one.stem)])], "npy")
    assert score(cli, **LINES, blank="last", ignore_spaces=False)["exact_match"] == 1


TOKENS = ["<unk>", "▁A", "B", "你", "好"]


def numbered(tokens, first=0):
    return "".join(f"{token} {number}\n" for number, token in enumerate(tokens, first))


@pytest.mark.parametrize(
    ("name", "text", "blank"),
    [
        ("units.txt", numbered(["<blank>", *TOKENS]), 0),  # WeNet, and sherpa's tokens.txt
        ("tokens.txt", numbered([*TOKENS, "<blk>"]), 5),
        ("from_1.txt", "".join(reversed(numbered(TOKENS, 1).splitlines(keepends=True))), 0),
        ("tokens.json", json.dumps(["<blank>", *TOKENS]), 0),
        ("vocab.json", json.dumps({"[PAD]": 5} | {t: n for n, t in enumerate(TOKENS)}), 5),
        ("lines.txt", "\n".join([*TOKENS[:2], "<pad>", *TOKENS[2:]]) + "\n  \n", 2),
    ],
    ids=range(6),
)
def test_dictionaries_as_speech_toolkits_write_them(cli, name, text, blank):
    classes = [*TOKENS[:blank], "", *TOKENS[blank:]]
    path = ctc_path(["你", "好", "<unk>", "▁A", "B", "▁A"], classes, 20)
    write_results(export_clips(["你好 AB A"]), lambda *_: [logits_for(path, 6, 0)], "npy")
    Path(name).write_text(text)
    found = score(cli, task="transcription", dictionary=name)
    assert (found["cer"], found["wer"], found["notes"]) == (0, 0, [])


def test_a_dictionary_from_a_spreadsheet_loses_its_quotes(cli):
    path = ctc_path('a,"', ["", "a", ",", '"'], 9)
    write_results(export_lines(cli, ['a,"']), lambda *_: [logits_for(path, 4, 0)], "npy")
    Path("dict.txt").write_text('a\n","\n""""\n')
    assert score(cli, **LINES)["exact_match"] == 1


def test_a_dictionary_that_would_shift_the_classes_is_refused(cli):
    write_results(export_lines(cli, ["ab"]), lambda *_: [logits_for([1, 0, 2], 4, 0)], "npy")
    faults = [
        ("dict.txt", "Character\na\nb\n", "If that is a heading, remove it"),
        ("dict.txt", "a 1\nb 3\n", "gives b the number 3, where 2 comes next"),
        ("dict.txt", "a 1\nb 2\nc\n", "a token and its number on most lines"),
        ("dict.txt", "\n", "is empty"),
        ("vocab.json", '{"eng": {"a": 0}}', "is no dictionary"),
        ("vocab.json", "{", "is not JSON"),
    ]
    for name, text, message in faults:
        Path(name).write_text(text)
        assert message in refusal(cli, **LINES | {"dictionary": name})


def test_raw_scores_that_misfit_the_dictionary_are_not_taken_for_classes(cli):
    logits = logits_for([1, 0, 2] * 7, 97, 0).astype("f4")[:20]
    write_results(export_lines(cli, ["ab"]), lambda *_: [logits])
    Path("dict.txt").write_text("\n".join("abcde"))
    assert "cannot be steps of 6 or 7 classes: the `dictionary`" in refusal(cli, **LINES)


def test_icdar_puts_a_backslash_before_a_quotation_mark(cli):
    texts = ['"a"', "a\\"]
    paths = [ctc_path(text, ["", "a", '"', "\\"], 9) for text in texts]
    tensors = export_lines(cli, texts)
    write_results(tensors, lambda one, _: [logits_for(paths[int(one.stem)], 4, 0)], "npy")
    Path("dict.txt").write_text('a\n"\n\\\n')
    Path("gt.txt").write_text(r'00.png, "\"a\""' + "\r\n" + r'01.png, "a\\"')
    assert score(cli, **LINES)["exact_match"] == 1
