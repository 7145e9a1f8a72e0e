"""Transcription in any script."""

from pathlib import Path

import numpy as np
import pytest
import regex
from rapidfuzz.distance import Levenshtein

from support.files import read_table
from support.scenarios.texts import ctc_path, export_clips, export_lines, logits_for
from support.scoring import last_score, refusal, score, write_results
from tensormill.scoring import words

SPEECH = {"task": "transcription", "head": "text"}
LINES = SPEECH | {"truth": "gt.txt"}


def say(tensors, answers, folder="npu"):
    def outputs(sample, _):
        return [np.frombuffer(answers[int(sample.stem)].encode(), "u1")]

    write_results(tensors, outputs, "npy", folder)


@pytest.mark.parametrize(
    ("truth", "answer", "measure", "in_words", "in_characters"),
    [
        ("今天 天气 很 好", "今天天气，很好。", "cer", (0, 6), (0, 6)),
        ("今天天气很好", "今 天 天 汽 好", "cer", (2, 6), (2, 6)),
        ("我 用 iPhone 打 电话", "我用 I PHONE打电话", "cer", (2, 6), (0, 11)),
        ("<noise> 你 好", "你<unk>", "cer", (1, 2), (1, 2)),
        ("他说‘你好’", "他说你好", "cer", (0, 4), (0, 4)),
        ("ＡＴＭ は どこ", "atmはどご", "cer", (1, 4), (1, 6)),
        ("ｶﾞｽ を 止める", "ガスを止める", "cer", (0, 6), (0, 6)),
        ("น้ำ\u200bดื่ม", "น้ำ ดืม", "cer", (1, 7), (1, 7)),  # a tone mark is lost
        ("नमस्ते, दुनिया।", "नमस्ते दुनिय", "wer", (1, 2), (1, 13)),  # and here a vowel
        ("‘I don’t know,’ he said", "I don't know he said", "wer", (0, 5), (0, 20)),
        ("the boys’ hats", "the boys hats", "wer", (1, 3), (1, 14)),
        ("안녕 하세요", "안녕하세요", "wer", (2, 2), (1, 6)),
    ],
)
def test_speech_is_counted_as_its_script_is(cli, truth, answer, measure, in_words, in_characters):
    say(export_clips([truth]), [answer])
    found = score(cli, **SPEECH)
    assert found["measure"] == measure
    assert (found["word_errors"], found["words"]) == in_words
    assert (found["character_errors"], found["characters"]) == in_characters
    assert found["exact_match"] == (found["cer"] == 0)


def test_a_device_that_loses_half_of_each_sentence_fails_drop(cli):
    truths = ["今天 天气 很 好", "我们 去 公园 吧", "他 在 看 书"]
    tensors = export_clips(truths)
    say(tensors, [truth.replace(" ", "") for truth in truths], "cpu")
    say(tensors, [truth.replace(" ", "")[:3] for truth in truths])
    assert "cer is 0.4375 above" in refusal(cli, **SPEECH, against="cpu", require={"drop": 0.01})
    assert last_score()["against"]["measure"] == "cer"
    found = score(cli, "cpu", **SPEECH, by_characters=False)
    assert (found["measure"], found["wer"], found["assumed"]) == ("wer", 1, [])


def test_a_few_chinese_lines_leave_the_others_as_they_are(cli):
    truths = ["north gate", "south gate", "way out", "no entry", "mind the gap", "出 口"]
    say(export_lines(cli, truths), ["northgate", *truths[1:5], "出口"])
    found = score(cli, **LINES)
    assert (found["measure"], found["character_errors"]) == ("exact_match", 1)


def test_without_ignore_typography_images_are_scored_as_by_paddleocr(cli):
    truths = ["（北）门 12", "it’s", "东边", "m²", "合計\u3000円", "e\u0301"]
    answers = ["(北)门12", "it's", "东边的楼", "m2", "合計円", "\u00e9"]
    say(export_lines(cli, truths), answers)
    assert score(cli, **LINES)["exact_match"] == 4 / 6
    found = score(cli, **LINES, ignore_typography=False)
    pairs = zip(truths, answers, strict=True)
    likeness = [Levenshtein.normalized_similarity(a.replace(" ", ""), b) for a, b in pairs]
    assert (found["exact_match"], found["norm_edit_dis"]) == (0, pytest.approx(np.mean(likeness)))


def test_arabic_is_reversed_if_the_truth_is_in_the_order_of_reading(cli):
    truths = ["نور 12.5", "باب A4"]
    seen = [" 12.5رون", " A4باب"]  # from left to right, but for the runs that PaddleOCR keeps
    classes = ["", *sorted(set("".join(seen)) - {" "}), " "]
    Path("dict.txt").write_text("\n".join(classes[1:-1]))
    keys = {"task": "transcription", "truth": "gt.txt", "dictionary": "dict.txt"}

    def outputs(sample, _):
        number = int(sample.stem)
        return [logits_for(ctc_path(seen[number], classes, 20), len(classes), number)]

    write_results(export_lines(cli, truths), outputs, "npy")
    found = score(cli, **keys)
    assert (found["exact_match"], found["settings"]["reverse"]) == (1, True)
    assert [row["answer"] for row in read_table("score/predictions.tsv")] == truths
    assert score(cli, **keys, reverse=False)["exact_match"] == 0

    Path("gt.txt").write_text(f"00.png\t{seen[0]}\n01.png\t{seen[1]}\n")
    found = score(cli, **keys)
    assert (found["exact_match"], found["settings"]["reverse"]) == (1, False)


def test_the_scripts_without_spaces_are_those_that_unicode_lists():
    letters = "".join(regex.findall(r"\p{Lo}", "".join(map(chr, range(2**16)))))
    unspaced = regex.findall(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]", letters)
    assert len(words.split_words("".join(unspaced))) == len(unspaced)
    spaced = regex.findall(r"[\p{Hangul}\p{Arabic}\p{Hebrew}\p{Devanagari}\p{Latin}]", letters)
    assert not words.has_unspaced("".join(spaced))
