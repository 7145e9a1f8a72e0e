"""Speaker verification."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import interp1d
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

from support.clips import encoded, export_clips, tone
from support.files import read_table, write_tree
from support.scoring import refusal, score, write_results
from tensormill.core.errors import UserError
from tensormill.scoring.tasks.trials import read_trials

KEYS = {"task": "verification", "truth": "trials"}
NAMES = [f"s{speaker}-u{take}" for speaker in range(6) for take in range(4)]
TRIALS = [(first, second, first[1] == second[1]) for first, second in combinations(NAMES, 2)]


def embedded(noise, folder="npu"):
    clips = {f"{name}.wav": encoded(tone(0.01, pitch=200 + n)) for n, name in enumerate(NAMES)}
    write_tree("data", clips)
    rng = np.random.default_rng(0)
    voices = rng.normal(size=(6, 8))
    vectors = {name: voices[int(name[1])] + noise * rng.normal(size=8) for name in NAMES}
    write_results(export_clips(), lambda clip, _: [np.float32(vectors[clip.stem])], "npy", folder)
    lines = [f"{first} {second} {'' if same else 'non'}target\n" for first, second, same in TRIALS]
    Path("trials").write_text("".join(lines))
    return {name: vector / np.linalg.norm(vector) for name, vector in vectors.items()}


@pytest.mark.parametrize("noise", [0.5, 1])
def test_the_eer_is_the_usual_root_on_the_roc_curve(cli, noise):
    vectors = embedded(noise)
    cosines = [vectors[first] @ vectors[second] for first, second, _ in TRIALS]
    false_accepts, hits, _ = roc_curve([same for *_, same in TRIALS], cosines)
    expected = brentq(lambda rate: 1 - rate - interp1d(false_accepts, hits)(rate), 0, 1)
    found = score(cli, **KEYS)
    assert 0 < expected == pytest.approx(found["eer"], abs=1e-9)
    assert (found["measure"], found["count"], found["target_trials"]) == ("eer", 276, 36)
    rows = read_table("score/predictions.tsv")
    assert [row["answer"] == "same" for row in rows] == [
        cosine >= found["threshold"] - 1e-6 for cosine in cosines
    ]


def test_a_higher_eer_is_a_drop_and_noise_is_at_chance(cli):
    embedded(0.1, "cpu")
    embedded(1)
    against = score(cli, **KEYS, against="cpu", require={"drop": 0.4})["against"]
    assert 0 < against["interval"][0] < against["difference"] < against["interval"][1]
    assert "may rise by 1.00%" in refusal(cli, **KEYS, against="cpu", require={"drop": 0.01})
    assert "must be at most 1%" in refusal(cli, **KEYS, require={"eer": 0.01})
    assert "accuracy" in refusal(cli, **KEYS, require={"accuracy": 0.5})
    embedded(1000)
    assert "chance" in refusal(cli, **KEYS)


def test_a_trial_of_a_missing_clip_makes_it_partial_and_no_trials_measure_nothing(cli):
    embedded(0.1)
    with Path("trials").open("a") as file:
        file.write("s0-u0 gone target\n")
    assert "line 277: the export lacks gone" in refusal(cli, **KEYS)
    assert score(cli, **KEYS, partial=True)["left_out"] == 1
    assert score(cli, task="verification")["has_truth"] is False


@pytest.mark.parametrize(
    "text",
    [
        "1 7 1\n0 7 8\n",
        "7\t1\ttarget\n\n7  8 NONTARGET \n",
        'Trials\nlabel,enrol,test\n1,"7",1,\n0,7,8,\n',
        "7;1;TRUE\n7;8;FALSE\n",
    ],
)
def test_each_form_gives_the_same_trials(text):
    trials = read_trials("trials", text, {"1", "7", "8"}.__contains__)
    assert [trial[1:] for trial in trials] == [("7", "1", True), ("7", "8", False)]


@pytest.mark.parametrize("text", ["a b\n", "a b targt\na b target", "a b target\nc d 2", ""])
def test_a_line_that_is_no_trial_is_refused(text):
    with pytest.raises(UserError, match="needs a trial on each line"):
        read_trials("trials", text, {"a", "b"}.__contains__)
