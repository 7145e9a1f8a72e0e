"""A failing run is told what its outputs show, and nothing that they do not."""

from pathlib import Path

import numpy as np
import pytest

from support import detections as made
from support.files import jpegs, write_tree
from support.scenarios import all_scenarios
from support.scoring import export, last_score, refusal, score, write_results

TINY = "{extends: tresnet, size: 8}"


def features(number):
    return np.random.default_rng(number).normal(size=(3, 8, 10)).astype("f4")


@pytest.fixture
def diagnosis(cli):
    tensors = export(cli, write_tree("data", jpegs(*(f"{n}.jpg" for n in range(10)))), TINY)

    def compare(device, reference=lambda values: [values]):
        for folder, model in (("npu", device), ("cpu", reference)):
            write_results(
                tensors, lambda one, _, m=model: m(features(int(one.stem))), "npy", folder
            )
        refusal(cli, task="tensors", against="cpu", require={"max_error": 0})
        return " ".join(last_score()["diagnosis"])

    return compare


def with_noise(values, size=0.01):
    rng = np.random.default_rng(values.view("u4").ravel()[:4])
    return values + rng.normal(0, size, values.shape).astype("f4")


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (lambda x: x.transpose(1, 2, 0).reshape(x.shape), "another layout: 8x10x3"),
        (lambda x: x[::-1], "axis of 3, they come as 2, 1, 0"),
        (lambda x: x.clip(-0.5, 0.8), "is saturated: it goes from -0.5 to 0.8"),
        (lambda x: x * 255, "reference times 25"),
        (lambda x: x - 3, "reference minus 3"),
        (lambda x: (x / 2).round() * 2, "rounded to steps of 2"),
        (lambda x: 1 / (1 + np.exp(-x)), "after a sigmoid"),
        (lambda x: x * 0, "is all 0"),
    ],
)
def test_a_known_fault_is_named_despite_some_noise(diagnosis, fault, finding):
    assert finding in diagnosis(lambda values: [fault(with_noise(values))])


@pytest.mark.parametrize("size", [0.001, 0.1, 1, 30])
def test_noise_is_no_known_fault(diagnosis, size):
    assert diagnosis(lambda values: [with_noise(values, size)]) == ""


def test_both_ends_of_float16_are_named(diagnosis):
    found = diagnosis(lambda x: [(x * 1e5).clip(-65504, 65504).astype("f2")], lambda x: [x * 1e5])
    assert "float16 ends at 65,504" in found
    found = diagnosis(lambda x: [(x * 1e-9).astype("f2")], lambda x: [x * 1e-9])
    assert "too small for float16" in found


def test_swapped_outputs_are_named(diagnosis):
    found = diagnosis(lambda x: [x[1], x[0]], lambda x: [x[0], x[1]])
    assert "output 0 has the values that reference has in output 1" in found


def test_the_dead_channels_of_a_feature_map_are_not_taken_for_scores(cli, diagnosis):
    def after_relu(values):
        maps = np.concatenate([values, values, values]).clip(0)
        maps[4] /= 100
        return [maps]

    diagnosis(lambda values: after_relu(with_noise(values)), after_relu)
    assert list(last_score()["against"]["outputs"]) == ["0"]


def in_8_bits(values):
    step = np.ptp(values) / 255
    return ((values / step).round() * step).astype("f4")


@pytest.mark.parametrize("keys", [{}, {"task": "tensors", "require": {"cosine_min": 0.99}}])
def test_scores_that_share_a_scale_with_their_boxes(cli, keys):
    objects = made.scenes(6)
    tensors = export(cli, "data", made.LETTERBOX)

    def table(sample, frame):
        values = made.table(made.letterboxed(objects[sample.source], frame), 0).T
        values[:4, -1] = 640  # a box with no score
        return values

    write_results(tensors, lambda *sample: [table(*sample)], "npy", "cpu")
    write_results(tensors, lambda *sample: [in_8_bits(table(*sample))], "npy")
    keys = keys or {"task": "detection", "head": "yolov8", "truth": "truth.json"}
    message = refusal(cli, against="cpu", **keys)
    assert "scores is all 0" in message
    assert "one 8-bit scale serves both them and the boxes" in message
    assert "recipe" not in message
    boxes, scores = last_score()["against"]["outputs"].values()
    assert (boxes["cosine_min"] > 0.99, scores["cosine_mean"]) == (True, 0)
    assert "Diagnosis" in Path("score/report.html").read_text()


def test_scores_are_told_from_boxes_that_are_fractions(cli, diagnosis):
    def table(values):
        rows = np.abs(values.reshape(8, 30)).clip(0.1, 1)
        rows[4:, 1:] = 0
        return [rows]

    def collapsed(values):
        [rows] = table(values)
        rows[4:] = 0
        return [rows]

    found = diagnosis(collapsed, table)
    assert "scores is all 0" in found
    assert "scale" not in found


def test_the_recipe_is_blamed_only_if_the_reference_fails_too(cli):
    scenario = all_scenarios()["classification/scores/logits"](cli, 0)

    def wrong(*sample):
        return [-values for values in scenario.outputs(*sample)]

    write_results(scenario.export, wrong, "npy")
    write_results(scenario.export, scenario.outputs, "npy", "cpu")
    message = refusal(cli, against="cpu")
    assert "same export and truth, reference has top-1 100.00%, so the fault lies with" in message
    assert "reference times -1" in message
    write_results(scenario.export, wrong, "npy", "cpu")
    assert "Check the recipe" in cli("score", "out", "npu", "--against=cpu", "--allow-chance")


@pytest.mark.parametrize(("share_right", "is_advised"), [(1, True), (0.15, False)])
def test_a_setting_that_only_helps_a_little_is_not_advised(cli, share_right, is_advised):
    objects = made.scenes(14)
    tensors = export(cli, "data", made.LETTERBOX)

    def rows(sample, frame):
        values = made.padded_rows(made.letterboxed(objects[sample.source], frame), 4)
        if tensors.samples.index(sample) >= share_right * len(objects):
            values[:, 4] = 0
        return [values[:, [1, 0, 3, 2, 4, 5]]]

    write_results(tensors, rows, "npy")
    keys = {"task": "detection", "head": "boxes", "truth": "truth.json", "class_ids": "order"}
    found = score(cli, **keys, allow_chance=True, box_format="xyxy", box_units="fractions")
    assert ("box_format: yxyx" in " ".join(found["warnings"])) == is_advised


def test_a_trained_detector_in_8_bits_is_blamed_and_in_16_is_not(cli, public_data):
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers.float16 import convert_float_to_float16

    tensors = export(
        cli,
        public_data / "coco/val2017",
        "{extends: yolox, size: 416}",
        "--labels=none",
        "--limit=6",
    )
    original = public_data / "models/yolox_nano.onnx"
    model = onnx.version_converter.convert_version(onnx.load(original), 13)
    onnx.save(model, "float.onnx")
    onnx.save(convert_float_to_float16(model, keep_io_types=True), "half.onnx")

    class Photos(quantization.CalibrationDataReader):
        files = iter(sorted((tensors.folder / "bin").iterdir()))

        def get_next(self):
            file = next(self.files, None)
            return file and {"images": np.fromfile(file, "f4").reshape(1, 3, 416, 416)}

    uint8 = quantization.QuantType.QUInt8
    quantization.quantize_static("float.onnx", "int8.onnx", Photos(), activation_type=uint8)
    keys = {
        "task": "detection",
        "head": "yolox",
        "truth": public_data / "coco/instances_val2017.json",
        "against": "float.onnx",
        "require": {"drop": {"ap50": 0.02}},
    }
    assert score(cli, "half.onnx", **keys)["diagnosis"] == []
    message = refusal(cli, "int8.onnx", **keys)
    assert "the fault lies with int8.onnx" in message
    assert "no layout, scale or saturation accounts for that" in message
    parts = last_score()["against"]["outputs"]
    assert parts["scores"]["cosine_mean"] < 0.5 < parts["boxes"]["cosine_mean"]
