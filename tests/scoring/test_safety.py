"""A pass means that it passed: limits can fail, chance fails, and no part passes as the whole."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.stats import binom

from support import detections as made
from support.files import jpeg, jpegs, read_table, read_tree, write_tree
from support.scoring import export, last_score, refusal, score, write_results
from tensormill.scoring.chance import BAD_LUCK, ChanceTest
from tensormill.scoring.entry import Score
from tensormill.scoring.tasks import TASKS

TINY = "{extends: tresnet, size: 8}"


def labelled(cli, count, classes, *flags):
    write_tree("data", jpegs(*(f"{n % classes}/{n}.jpg" for n in range(count))))
    return export(cli, "data", TINY, "--unlabelled", "fail", *flags)


def answers(tensors, answer_of, classes, folder="npu"):
    """Scores that differ for every image, with the best at `answer_of(sample)`."""

    def outputs(sample, _):
        scores = np.random.default_rng(int(sample.stem)).random(classes, np.float32)
        scores[answer_of(sample)] = 2
        return [scores]

    write_results(tensors, outputs, "npy", folder)


def entry(task, require):
    keys = {TASKS[task].kinds[0]: "a/b", "outputs": "npu", "task": task, "against": "other"}
    if "truth" in TASKS[task].Options.model_fields:
        keys["truth"] = "t"
    return Score.model_validate(keys | {"head": TASKS[task].heads[0].name, "require": require})


@pytest.mark.parametrize(
    ("task", "require", "message"),
    [
        ("classification", {"drop": 1}, "never fail.*write 0.01"),
        ("classification", {"top1": 0}, "never fail"),
        ("classification", {"top1": 76}, "never be met.*write 0.76"),
        ("classification", {"top1_agreement": 99.5}, "write 0.995"),
        ("transcription", {"cer": 5}, "never fail.*write 0.05"),
        ("transcription", {"wer": 1}, "never fail"),
        ("restoration", {"psnr": 0}, "never fail, as psnr goes from 0 to 100 dB"),
        ("restoration", {"ssim": 90}, "write 0.9"),
        ("tensors", {"cosine_min": -1}, "never fail"),
        ("tensors", {"max_error": -1}, "never be met"),
    ],
)
def test_a_limit_that_every_score_meets_or_none_is_refused(task, require, message):
    with pytest.raises(ValidationError, match=message):
        entry(task, require)


def test_limits_are_in_the_units_of_their_metric():
    for task, require in [
        ("restoration", {"psnr": 28, "drop": 1}),
        ("classification", {"top1": 1, "drop": 0, "matthews": 0, "max_error": 50}),
        ("transcription", {"cer": 0, "drop": -0.01}),
    ]:
        assert entry(task, require).require == require


def test_a_drop_of_all_that_the_reference_has_is_no_limit(cli):
    tensors = labelled(cli, 8, 4)
    for folder in ("cpu", "npu"):
        answers(tensors, lambda one: one.label % 2, 4, folder)
    assert score(cli, against="cpu", require={"drop": 0.4})["failures"] == []
    assert "`drop: 0.5` can never fail" in refusal(cli, against="cpu", require={"drop": 0.5})
    assert "a limit on top5 can never fail" in refusal(cli, require={"top5": 0.9})
    assert "a limit on rank10 can never" in refusal(cli, task="retrieval", require={"rank10": 0.9})


@given(st.integers(1, 300), st.sampled_from([2, 3, 10, 1000]))
def test_a_working_model_rarely_fails_by_bad_luck_and_a_guess_fails_on_enough_samples(
    count, classes
):
    hits = np.arange(count + 1)
    fails = [
        ChanceTest(value=n / count, count=count, guessing=1 / classes, is_mean=True).is_conclusive
        for n in hits
    ]
    assert binom.pmf(hits, count, (1 + 1 / classes) / 2)[fails].sum() <= BAD_LUCK
    if count >= 150:
        assert binom.pmf(hits, count, 1 / classes)[fails].sum() >= 0.95


def test_a_guess_that_favours_the_common_class_is_at_chance(cli):
    write_tree("data", jpegs(*(f"{int(n % 5 == 0)}/{n}.jpg" for n in range(150))))
    tensors = export(cli, "data", TINY, "--unlabelled", "fail")
    answers(tensors, lambda one: int(int(one.stem) % 7 == 0), 2)
    assert "at chance" in refusal(cli)
    assert last_score()["top1"] > 0.7
    # A weak model, which finds half of the rare class.
    answers(tensors, lambda one: int(int(one.stem) % 10 == 0), 2)
    assert score(cli)["warnings"] == []


def test_a_guess_just_above_its_mean_is_at_chance_too():
    def segmenter(recall):
        return ChanceTest(value=recall, count=12, guessing=1 / 11, is_mean=True)

    assert (segmenter(0.092).is_at_chance, segmenter(0.092).is_conclusive) == (True, False)
    assert not segmenter(0.3).is_at_chance


@pytest.mark.parametrize("buffer", [np.zeros(100, "f4"), np.linspace(1, 2, 100, dtype="f4")])
def test_a_device_that_stops_partway_fails(cli, buffer):
    tensors = labelled(cli, 30, 10)

    def stop_at(last, folder="npu"):
        answers(tensors, lambda one: one.label, 100, folder)
        for number in range(last, 30):
            signs = np.where(buffer == 0, np.random.default_rng(number).choice([-1, 1], 100), 1)
            np.save(f"{folder}/{number}_0.npy", (buffer * signs).astype("f4")[None])

    stop_at(20)
    assert "exactly the same for 10 different images" in refusal(cli, subset=False)
    stop_at(30, "good")
    limited = {"subset": False, "against": "npu", "require": {"drop": 0.01}}
    assert "`drop` cannot be met" in refusal(cli, "good", **limited)
    stop_at(27)
    assert "exactly the same for 3 different" in score(cli, subset=False)["warnings"][0]


def test_a_saturated_model_may_repeat_its_outputs(cli):
    tensors = labelled(cli, 24, 2)
    write_results(tensors, lambda one, _: [np.eye(100, dtype="f4")[one.label] * 0.996], "npy")
    assert score(cli, subset=False)["warnings"] == []


def test_results_meet_no_limit_against_themselves(cli):
    tensors = labelled(cli, 8, 4)
    for folder in ("cpu", "npu"):
        answers(tensors, lambda one: one.label, 4, folder)
    for require in ({"drop": 0.01}, {"cosine_min": 0.99}):
        assert "compared with itself" in refusal(cli, against="./npu/", require=require)
        assert score(cli, against="cpu", require=require)["failures"] == []


def test_results_at_chance_fail_and_keep_their_score_unless_that_is_allowed(cli):
    tensors = labelled(cli, 20, 10)
    answers(tensors, lambda one: (one.label + 1) % 10, 10)
    assert "at chance. Check the recipe" in refusal(cli)
    assert (last_score()["top1"], last_score()["warnings"]) == (0, [])
    zoo = json.loads(Path("score/result.json").read_text())
    assert zoo["title"].endswith("(FAILED)")
    assert "at chance" in zoo["value"][-1]["value"]

    found = score(cli, allow_chance=True)
    assert (found["failures"], "at chance" in found["warnings"][0]) == ([], True)
    write_tree("cpu", read_tree("npu"))
    keys = {"against": "cpu", "allow_chance": True}
    assert "results of reference are at chance" in refusal(cli, **keys, require={"drop": 0.01})
    assert score(cli, **keys, require={"cosine_min": 0.99})["failures"] == []


def test_a_few_wrong_answers_only_warn_but_a_dead_device_fails_at_once(cli):
    tensors = labelled(cli, 6, 3)
    answers(tensors, lambda one: (one.label + 1) % 3, 3)
    assert "at chance" in score(cli)["warnings"][0]
    write_results(tensors, lambda *_: [np.float32([1, 0, 0])], "npy")  # as a softmax saturates
    assert "all alike" in score(cli)["warnings"][0]
    write_results(tensors, lambda *_: [np.zeros(3, "f4")], "npy")
    for task in ("classification", "retrieval", "tensors"):
        assert "all alike" in refusal(cli, task=task)


def test_one_answer_for_all_fails_although_most_samples_have_that_label(cli):
    write_tree("data", jpegs(*(f"{int(n < 10)}/{n}.jpg" for n in range(50))))
    answers(export(cli, "data", TINY, "--unlabelled", "fail"), lambda _: 0, 2)
    assert "all alike" in refusal(cli, require={"top1": 0.7})
    assert last_score()["top1"] == 0.8


def test_a_detector_that_finds_nothing_fails_and_is_no_reference(cli):
    objects = made.scenes(12)
    tensors = export(cli, "data", made.LETTERBOX)

    def misplaced(sample, _):
        return [
            made.padded_rows([(label, 0, 0, 2, y) for label, _, y, *_ in objects[sample.source]])
        ]

    write_results(tensors, misplaced)
    keys = {"task": "detection", "head": "boxes", "truth": "truth.json"}
    message = refusal(cli, **keys, against="npu", require={"drop": 0.01})
    assert "the results are at chance" in message
    assert "`drop` cannot be met" in message


def test_unlabelled_and_rejected_samples_make_a_score_partial(cli):
    write_tree("data", jpegs("1.jpg", "2.jpg", "3.jpg") | {"4.jpg": b"broken"})
    Path("l.txt").write_text("1.jpg 0\n2.jpg 1\n4.jpg 1\n")
    flags = ("--labels", "l.txt", "--unlabelled", "keep", "--on-error", "skip")
    answers(export(cli, "data", TINY, *flags), lambda one: one.label or 0, 2)
    found = score(cli)
    assert (found["top1"], found["partial"], found["left_out"]) == (1, True, 2)
    assert {row["source"] for row in read_table("score/left_out.tsv")} == {"3.jpg", "4.jpg"}
    assert "partial, with 2 left out, so it meets no limit" in refusal(cli, require={"top1": 0.5})
    assert score(cli, require={"top1": 0.5}, partial=True)["failures"] == []


def test_samples_that_the_source_lacks_make_a_score_partial_and_a_limit_does_not(cli):
    answers(labelled(cli, 6, 2, "--limit", "4"), lambda one: one.label, 2)
    assert score(cli, require={"top1": 1})["partial"] is False
    Path("list.txt").write_text("0/0\n1/1\n1/77\n")
    tensors = labelled(cli, 6, 2, "--select", "list.txt", "--missing", "skip")
    answers(tensors, lambda one: one.label, 2)
    assert "with 1 left out" in refusal(cli, require={"top1": 1})


def test_each_result_file_is_tracked_by_its_content(cli):
    def change(number):
        write_tree("data", {f"{number % 2}/{number}.jpg": jpeg(50 + number)})
        export(cli, "data", TINY, "--unlabelled", "fail")

    def run_device(number):
        path = Path(f"npu/{number}_0.npy")
        np.save(path, np.load(path) + 0.25)
        os.utime(path, (0, 0))  # a board with no clock

    answers(labelled(cli, 4, 2), lambda one: one.label, 2)
    score(cli)
    change(0)
    change(1)
    run_device(0)
    for path in Path("npu").iterdir():
        path.touch()
    message = refusal(cli)
    assert re.findall(r"\d_0\.npy", message) == ["1_0.npy"]
    old = Path("npu/1_0.npy").read_bytes()
    run_device(1)
    assert score(cli)["count"] == 4  # the other two tensors have not changed

    Path("npu/1_0.npy").write_bytes(old)
    [code] = re.findall(r'accept: "(\w+)"', refusal(cli))
    assert score(cli, accept=code)["count"] == 4


def test_the_results_that_a_command_compares_with_are_tracked_too(cli):
    tensors = labelled(cli, 2, 2)
    answers(tensors, lambda one: one.label, 2, "cpu")
    score(cli, "cpu", against="cpu")
    write_tree("data", {"0/0.jpg": jpeg(50)})
    tensors = export(cli, "data", TINY, "--unlabelled", "fail")
    write_results(tensors, lambda one, _: [np.float32([1.5 - one.label, 1])], "npy")
    assert "since the results in cpu were" in refusal(cli, against="cpu")


def test_results_that_an_earlier_release_scored_are_still_known(cli):
    answers(labelled(cli, 2, 2), lambda one: one.label, 2)
    score(cli)
    Path("score/.tensormill/scored-files.jsonl").unlink()
    digest = json.loads(Path("score/manifest.json").read_text())["inputs"]["outputs"]["sha256"]
    run = {"results": digest, "export": "out", "tensors": "others"}
    Path("score/.tensormill/scored.jsonl").write_text(json.dumps(run) + "\n")
    assert "Run the device on the new tensors" in refusal(cli)
