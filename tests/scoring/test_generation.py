"""BLEU and chrF, beside sacrebleu's own figures."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

from support import sequences
from support.files import read_table
from support.scenarios.generated import export_pairs
from support.scoring import refusal, score
from tensormill.scoring.compare import jackknife, jackknife_margin

TASK = {"task": "generation"}
METRICS = {"bleu": sacrebleu.corpus_bleu, "chrf": sacrebleu.corpus_chrf}


@pytest.fixture
def german(public_data):
    return [row["de"] for row in read_table(public_data / "text/multi30k_2017_50.tsv")]


def garbled(texts, share, seed):
    rng = np.random.default_rng(seed)
    pool = " ".join(texts).split()
    return [
        " ".join(rng.choice(pool) if rng.random() < share else word for word in text.split())
        for text in texts
    ]


def written(name, texts):
    Path(name).write_text("".join(f"{text}\n" for text in texts))
    return name


def test_figures_and_intervals_are_sacrebleus(cli, german):
    second = garbled(german, 0.3, 0)
    export_pairs(german, second)
    ours, theirs = ["", *garbled(german, 0.4, 1)[1:]], garbled(german, 0.2, 2)
    found = score(cli, written("npu.txt", ours), **TASK, against=written("cpu.txt", theirs))
    assert found["bleu_signature"].startswith("nrefs:2|case:mixed|eff:no|tok:13a|smooth:exp|")

    def measure(name, texts, units):
        columns = [[column[unit] for unit in units] for column in (texts, german, second)]
        return METRICS[name](columns[0], columns[1:]).score / 100

    for name, tolerance in (("bleu", 1e-9), ("chrf", 0.05)):
        assert found[name] == pytest.approx(measure(name, ours, range(50)))
        gaps = [
            measure(name, ours, units) - measure(name, theirs, units)
            for units in jackknife(range(50))
        ]
        low, high = found["against"]["measures"][name]["interval"]
        assert (high - low) / 2 == pytest.approx(jackknife_margin(gaps), rel=tolerance)
    assert "may drop by" in refusal(
        cli, "npu.txt", **TASK, against="cpu.txt", require={"drop": 0.01}
    )


def test_case_and_a_missing_second_reference(cli, german):
    export_pairs(german, ["", *german[1:]])
    lower = written("lower.txt", map(str.lower, german))
    assert score(cli, lower, **TASK)["bleu"] < 0.5
    found = score(cli, lower, **TASK, ignore_case=True)
    assert (found["bleu"], found["chrf"]) == pytest.approx((1, 1))
    assert found["chrf_signature"].startswith("nrefs:var|case:lc")


def test_lines_that_have_slipped_fail(cli, german):
    export_pairs(german)
    slipped = written("npu.txt", [*german[1:], ""])
    assert "at chance" in refusal(cli, slipped, **TASK)
    message = refusal(cli, slipped, **TASK, against=written("cpu.txt", german))
    assert "shifted by 1 sample" in message


def test_the_tokenizer_follows_the_script(cli):
    truths, answers = ["一只狗在草地上奔跑。"], ["一只狗在沙滩上奔跑。"]
    export_pairs(truths)
    found = score(cli, written("zh.txt", answers), **TASK)
    expected = sacrebleu.corpus_bleu(answers, [truths], tokenize="zh").score / 100
    assert found["bleu"] == pytest.approx(expected) != 0


@pytest.mark.skipif(bool(find_spec("MeCab") or find_spec("mecab_ko")), reason="it is installed")
@pytest.mark.parametrize(("truth", "code"), [("犬が草の上を走る。", "ja"), ("개가 달린다.", "ko")])
def test_a_tokenizer_that_is_missing_is_asked_for(cli, truth, code):
    export_pairs([truth])
    assert f"`tokenize: {code}-mecab`" in refusal(cli, written("a.txt", [truth]), **TASK)
    assert score(cli, "a.txt", **TASK, tokenize="char")["bleu"] == pytest.approx(1)


def test_with_no_target_the_texts_are_shown_and_compared(cli):
    sequences.export_texts(written("a.tsv", ["text", "w1", "w2"]), length=8)
    cpu, npu = written("cpu.txt", ["ein Hund", "eine Katze"]), written("npu.txt", ["ein Hund", "x"])
    found = score(cli, npu, **TASK, against=cpu)
    assert (found["has_truth"], found["cosine_mean"]) == (False, pytest.approx(0.5))
    assert [row["answer"] for row in read_table(Path("score/predictions.tsv"))] == ["ein Hund", "x"]
