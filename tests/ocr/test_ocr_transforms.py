import csv
import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.ocr_data import (
    BROKEN_PIPELINES,
    SQUARE,
    boxes,
    config,
    db_config,
    distillation,
    fixed_config,
    lines_of,
    make_broken_pipeline,
    make_pages,
    make_project,
    report,
    rows,
    said,
    steps_of,
    v5_config,
)
from tensormill.ocr.architectures import heights_taken
from tensormill.ocr.config import load_config
from tensormill.ocr.context import Findings
from tensormill.ocr.data.label_rules import uncrossed_order
from tensormill.ocr.preflight import check_transforms

ONE_AT_A_TIME = ("-o", "Eval.loader.batch_size_per_card=1")
CROSSED = [SQUARE[place] for place in (0, 1, 3, 2)]


def test_of_the_upstream_configs_only_the_broken_one_is_faulted(public_data):
    faulted = []
    for path in (public_data / "ocr/upstream").rglob("*.y*ml"):
        findings = Findings()
        document = load_config(path, [], findings).document
        doubts = check_transforms(document, findings)
        faulted += [path.name] * len(findings.errors)
        assert not (doubts and path.name.startswith(("PP-OCRv4", "PP-OCRv5"))), path
    assert faulted == ["PP-OCRv4_mobile_rec_distillation.yml"] * 2


def test_a_teacher_that_does_not_fit_its_head_and_has_no_weights(preflight):
    student = (document := v5_config())["Architecture"]
    backbone = {"name": "SVTRNet", "last_stage": False, "embed_dim": [8, 16, 32]}
    teacher = student | {"Backbone": backbone, "freeze_params": True}
    make_project(document=document | distillation({"T": teacher, "Student": student}))
    assert "T.Backbone has no last_stage" in preflight.fails()
    assert "T is frozen and has no weights" in said("warnings")
    models = fixed_config()["Architecture"]["Models"]
    assert (models["T"]["Head"]["use_pool"], models["T"]["Backbone"]["out_channels"]) == (True, 32)
    assert models["Student"] == student
    preflight.passes_once_fixed()


@pytest.mark.parametrize("cause", BROKEN_PIPELINES)
def test_a_pipeline_that_stops_training_fails_and_is_repaired(preflight, cause):
    make_broken_pipeline(cause)
    assert "has the repairs" in preflight.fails()
    assert cause in said("errors")
    preflight.passes_once_fixed()


def test_a_moved_transform_keeps_the_override_that_missed_it(preflight):
    make_broken_pipeline("discards the valid_ratio")
    text = Path("rec.yml").read_text().replace("max_text_length: 20", "max_text_length: *n")
    text = text.replace("gtc_encode: NRTR", "max_text_length: *n\n        gtc_encode: NRTR")
    Path("rec.yml").write_text(f"longest: &n 20\n{text}")
    preflight.fails("-o", "Global.max_text_length=30")
    assert steps_of(fixed_config())[1]["MultiLabelEncode"]["max_text_length"] == 30


@pytest.mark.parametrize(
    ("place", "step", "cause"),
    [
        (4, {"ColorJitter": None}, "must end in KeepKeys"),
        (0, {"ColorJitter": None}, "never decoded"),
        (3, {"KeepKeys": {"keep_keys": ["image", "lenght"]}}, "Did you mean 'length'?"),
        (3, {"KeepKeys": {"keep_keys": ["image", "shape"]}}, "Add DetResizeForTest"),
        (2, {"RecResizeImg": {"image_shape": [32, 100]}}, "channels, height and width"),
    ],
)
def test_a_pipeline_with_no_one_repair_fails(preflight, place, step, cause):
    steps_of(document := config())[place : place + 1] = [step]
    make_project(document=document)
    assert cause in preflight.fails()
    assert not report()["errors"][0]["repaired"]


def test_keys_and_a_shape_in_another_order_are_put_right(preflight):
    steps = steps_of(document := config())
    steps[2]["RecResizeImg"]["image_shape"] = [32, 100, 3]
    steps[3]["KeepKeys"]["keep_keys"] = ["image", "length", "valid_ratio"]
    make_project(document=document)
    assert "must begin [image, label, length]" in preflight.fails()
    assert steps_of(fixed_config())[2:] == [
        {"RecResizeImg": {"image_shape": [3, 32, 100]}},
        {"KeepKeys": {"keep_keys": ["image", "label", "length", "valid_ratio"]}},
    ]


def test_pages_that_are_alike_do_stack(preflight):
    make_pages(db_config())
    Path("val.txt").write_text(lines_of(f"img/{place}.jpg\t{boxes('a')}" for place in (8, 9)))
    preflight.passes()
    assert report()["repairs"] == []


@pytest.mark.parametrize(
    ("split", "key", "size", "works"),
    [
        ("Train", "size", [64, 70], False),
        ("Train", "size", [64, 63], False),
        ("Eval", "image_shape", [64, 63], True),
        ("Eval", "image_shape", [720, 1280], False),
    ],
)
def test_a_detectors_sides_are_multiples_of_32(preflight, split, key, size, works):
    [arguments] = steps_of(document := db_config(), split)[2].values()
    arguments[key] = size
    make_pages(document)
    printed = (preflight.passes if works else preflight.fails)(*ONE_AT_A_TIME)
    assert ("multiple of 32" in printed) != works


V3 = {"name": "MobileNetV1Enhance", "last_conv_stride": [1, 2], "last_pool_type": "avg"}


@pytest.mark.parametrize(
    ("backbone", "least", "most"),
    [  # as measured on PaddleOCR's own
        ({"name": "MobileNetV3", "small_stride": [1, 2, 2, 2]}, 1, 48),
        ({"name": "MobileNetV3", "model_name": "large"}, 1, 48),
        ({"name": "ResNet"}, 1, 48),
        (V3 | {"last_pool_kernel_size": [2, 2]}, 1, 48),
        ({"name": "PPLCNetV3"}, 1, 80),
        ({"name": "PPHGNetV2_B4"}, 1, 80),
        ({"name": "PPLCNetV4"}, 33, 80),
    ],
)
def test_the_heights_of_backbones(backbone, least, most):
    network = config()["Architecture"] | {"Backbone": backbone}
    assert heights_taken(network, is_training=False) == range(least, most + 1)


def test_a_height_that_trains_and_then_stops_the_first_evaluation(preflight):
    document = v5_config()
    for split in ("Train", "Eval"):
        steps_of(document, split)[2]["RecResizeImg"]["image_shape"][1] = 144
    make_project(document=document)
    preflight.fails()
    assert said("errors").startswith("Eval: image_shape makes images 144 high, and PPLCNetV3")
    assert len(report()["errors"]) == 1


def test_a_samplers_heights_count_too(preflight):
    document = config()
    del steps_of(document)[2]
    document["Train"]["dataset"]["name"] = "MultiScaleDataSet"
    document["Train"]["sampler"] = {"name": "MultiScaleSampler", "scales": [[96, 63], [96, 64]]}
    make_project(document=document)
    assert "sampler.scales makes images 64 high" in preflight.fails()


@pytest.mark.parametrize(("make", "advice"), [(v5_config, "at any width"), (config, "Widen")])
def test_widening_is_advised_only_where_it_helps(preflight, make, advice):
    make_project(f"img/0.jpg\tab\nimg/1.jpg\t{'ab' * 26}\n", make())
    printed = preflight.passes("-o", "Global.max_text_length=80")
    assert [one for one in ("at any width", "Widen") if one in printed] == [advice]


def test_crossed_corners_teach_nothing_until_they_are_reordered(preflight):
    label = [{"transcription": "图\ud800", "points": CROSSED, "difficult": False}]
    make_pages(db_config(), f"img/0.jpg\t{json.dumps(label)}\n")
    assert "no line that teaches anything. [repaired]" in preflight.fails(*ONE_AT_A_TIME)
    fixed = Path("out/fixed/train.txt").read_text().split("\t")[1]
    assert json.loads(fixed) == [label[0] | {"points": SQUARE}]
    assert preflight.passes_once_fixed()["data"]["Train"]["reasons"] == []


def test_boxes_that_a_spreadsheet_has_quoted_are_repaired(preflight):
    make_pages(db_config())
    with Path("train.txt").open("w", newline="") as file:
        csv.writer(file, "excel-tab").writerow(["img/0.jpg", boxes("", 'a"b', points=CROSSED)])
    assert "has the repairs" in preflight.fails(*ONE_AT_A_TIME)
    assert Path("out/fixed/train.txt").read_text() == "img/0.jpg\t" + boxes("", 'a"b') + "\n"


def test_the_verdicts_on_boxes(preflight):
    good, bad = (json.loads(boxes("a", points=one))[0] for one in (SQUARE, CROSSED))
    fractions = boxes("a", points=(np.array(SQUARE) / 48).tolist())
    labels = [
        json.dumps([good, bad]),
        json.dumps([good, bad | {"transcription": "###"}]),
        fractions,
    ]
    make_pages(db_config(), lines_of(f"img/0.jpg\t{label}" for label in labels))
    preflight.passes(*ONE_AT_A_TIME)
    assert [(row["verdict"], row["reason"]) for row in rows()] == [
        ("altered", "crossed corners"),
        ("used", ""),
        ("used", "no box has an area"),
    ]


@given(st.lists(st.integers(0, 359), min_size=4, max_size=4, unique=True), st.integers(1, 9))
def test_any_order_of_a_convex_boxs_corners_comes_to_go_round_it(degrees, stretch):
    angles = np.radians(sorted(degrees))
    corners = np.stack([100 * stretch * np.cos(angles), 100 * np.sin(angles)], 1)
    for order in map(np.array, permutations(range(4))):
        mended = order[uncrossed_order(corners[order]) or [0, 1, 2, 3]]
        assert mended[0] == order[0]
        assert set(np.diff(mended) % 4) in ({1}, {3})
