from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.files import jpegs, write_tree
from support.scoring import export, flags, refusal, score, write_results
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.ctc import Ctc

TINY = "{extends: tresnet, size: 8}"
# Model-labelled, from the pictures, in the order of the files' names.
WORDS = [
    "PAIN",
    "QBHOUSE",
    "SLOW",
    "HOUSE",
    "LITTLE",
    "SUPER",
    "BURGER",
    "SPEED",
    "Future",
    "ESPRIT",
]
READ = {"task": "transcription", "truth": "gt.txt", "dictionary": "dict.txt"}


def test_a_real_crnn_scores_its_ten_words(cli, public_data):
    folder = public_data / "ocr/upstream/imgs_words_en"
    names = sorted(path.name for path in folder.iterdir())
    shares = np.load(public_data / "ocr/golden/upstream_softmax_10x80x97.npy")
    tensors = export(cli, folder, "{extends: ppocr-rec, size: [32, 320]}")
    write_results(tensors, lambda one, _: [shares[names.index(one.source)]])
    lines = (f"test/{name}\t{word}\n" for name, word in zip(names, WORDS, strict=True))
    Path("gt.txt").write_text("".join(lines))
    keys = READ | {"dictionary": public_data / "ocr/upstream/en_dict.txt"}
    found = score(cli, **keys)
    assert (found["exact_match"], found["wer"]) == (0.5, 0.5)
    assert found["cer"] == pytest.approx((3 + 2 + 6 + 5 + 6) / sum(map(len, WORDS)))
    assert score(cli, **keys, ignore_case=True)["exact_match"] == 0.6
    assert "With `blank: first`" in refusal(cli, **keys, blank="last")
    codes = (shares * 255).round().astype("u1")
    write_results(tensors, lambda one, _: [codes[names.index(one.source)].T])
    assert score(cli, **keys, dtype="uint8")["cer"] == found["cer"]


def ctc_steps(text, characters, blank, repeats=2):
    classes = [*characters, ""] if blank == "last" else ["", *characters]
    path = [one for letter in text for one in [letter] * repeats + [""]] + [""] * 3
    return np.eye(len(classes), dtype="f4")[[classes.index(one) for one in path]]


@given(st.text("ab 猫", max_size=9), st.sampled_from(["first", "last"]), st.integers(1, 3))
def test_ctc_gives_back_any_text(text, blank, repeats):
    head = Ctc(Ctc.Options(blank=blank), Expected(characters="ab猫"))
    steps = ctc_steps(text, "ab猫 ", blank, repeats)
    assert head.decode({"0": steps[:, None]}, None) == text
    if len(steps) not in (4, 5):
        assert head.decode({"0": steps.T[None]}, None) == text


@pytest.mark.parametrize(
    "saved",
    [
        "a.jpg\t猫 ab\nb.jpg\tba\n".encode(),
        "\ufeffimage\ttext\r\n\r\nimgs\\a.jpg\t猫 ab\r\nimgs\\b.jpg\tba".encode(),
        "a.jpg\t猫 ab\nb.jpg\tba\n".encode("utf-16"),
        'Labels\na.jpg, "猫 ab"\nb.jpg, "ba"\n'.encode(),
        '"a.jpg"\t"猫 ab"\t\n"b.jpg"\t"ba"\t\n'.encode(),
        "a.jpg 猫 ab\nb.jpg ba\n".encode(),
    ],
)
def test_label_files_as_people_save_them(cli, saved):
    tensors = export(cli, write_tree("data", jpegs("a.jpg", "b.jpg")), TINY)
    said = {"a": "猫ab", "b": "b"}
    write_results(
        tensors, lambda one, _: [ctc_steps(said[one.stem].ljust(3), "ab猫 ", "first")], "npy"
    )
    write_tree(".", {"gt.txt": saved, "dict.txt": "a \r\nb\r\n猫\r\n\r\n".encode()})
    found = score(cli, **READ)
    assert (found["exact_match"], found["wer"], found["cer"]) == (0.5, 1 / 3, 1 / 5)
    assert score(cli, **READ, ignore_spaces=False)["exact_match"] == 0
    Path("dict.txt").write_text("a\nb\n")
    assert "steps of 3 or 4 classes" in refusal(cli, **READ)
    Path("dict.txt").write_text("a\n\nb\n猫\n")
    assert "dict.txt, line 2, is blank" in cli("score", "out", "npu", *flags(READ))
    Path("gt.txt").write_text("a.jpg\tab\t0.9\nb.jpg\tba\t0.8\n")
    assert "line 2: b.jpg" in refusal(cli, **READ)
    Path("gt.txt").write_text("a.jpg\nb.jpg\n")
    assert "lists names with no texts" in refusal(cli, **READ)
    Path("gt.txt").write_text("image,text\na.jpg,\nb.jpg,\n")
    assert "no text for any sample" in refusal(cli, **READ)
