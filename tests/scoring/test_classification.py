"""Classifiers with one score, with quantised scores, and with names for their classes."""

import json
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper, save_model
from PIL import Image

from support.files import encoded, jpegs, read_table, write_tree
from support.scenarios import all_scenarios
from support.scoring import export, refusal, score, write_results

SCENARIOS = all_scenarios()


def test_one_score_is_a_logit_or_a_probability_for_the_whole_run(cli):
    write_tree("data", jpegs(*(f"{n % 2}/{n}.jpg" for n in range(6))))
    tensors = export(cli, "data", "{extends: tresnet, size: 8}", "--unlabelled", "fail")

    def write(values, folder="npu"):
        write_results(tensors, lambda one, _: [np.float32([values[int(one.stem)]])], "npy", folder)

    logits = np.array([-2, 0.3, -0.1, 0.4, -9, 9])
    write(logits, "cpu")
    found = score(cli, "cpu")
    assert (found["top1"], found["f1"], found["settings"]["logits"]) == (1, 1, True)
    assert "the one score is a logit" in Path("score/report.html").read_text()

    write(1.001 / (1 + np.exp(-logits)))  # quantised, so a little above 1
    found = score(cli, against="cpu")
    assert (found["top1"], found["settings"]["logits"]) == (1, False)
    assert found["against"]["max_error"] < 0.002
    assert score(cli, logits=True)["top1"] == 0.5


def test_four_bytes_are_not_taken_for_two_halves(cli):
    scenario = SCENARIOS["classification/scores/one-logit"](cli, 0)

    def from_float16(*sample):
        return [values.astype("f2").astype("f4") for values in scenario.outputs(*sample)]

    write_results(scenario.export, from_float16)
    assert score(cli, dtype="float32")["top1"] == 1
    try:
        assert score(cli)["top1"] == 1
    except SystemExit:
        assert "float32" in refusal(cli)


def test_one_score_from_a_users_head_needs_its_key(cli):
    scenario = SCENARIOS["classification/scores/one-probability"](cli, 0)
    write_results(scenario.export, scenario.outputs, "npy")
    Path("post.py").write_text("def decode(outputs):\n    return outputs['0']\n")
    assert "`logits`" in refusal(cli, head="post.py:decode")
    assert score(cli, head="post.py:decode", logits=False)["top1"] == 1


def test_a_softmax_that_lost_its_small_values_is_still_one(cli):
    tensors = SCENARIOS["classification/scores/logits"](cli, 0).export

    def logits(sample, _):
        values = np.random.default_rng(int(sample.stem)).normal(0, 0.3, 1000).astype("f4")
        values[sample.label] = 7.5 + int(sample.stem) / 2
        return [values]

    def in_8_bits(*sample):
        powers = np.exp(logits(*sample)[0])
        return [(powers / powers.sum() * 256).round() / 256]

    write_results(tensors, logits, "npy", "cpu")
    write_results(tensors, in_8_bits, "npy")
    assert score(cli, against="cpu", subset=False)["against"]["cosine_min"] > 0.999


COLOURS = {"dark_red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}


def colour_model(cli, folders, names=("Dark Red", "green", "blue")):
    """It answers with the brightest channel, and names its classes as Ultralytics does."""
    images = {
        f"{folder}/{folder}.png": encoded(Image.new("RGB", (4, 4), colour), "PNG")
        for folder, colour in folders.items()
    }
    recipe = "{steps: [{cast: float32}, {layout: chw}]}"
    export(cli, write_tree("data", images), recipe, "--unlabelled", "fail")
    graph = helper.make_graph(
        [helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)],
        "g",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 4, 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 3])],
        [numpy_helper.from_array(np.int64([2, 3]), "axes")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {"names": str(dict(enumerate(names)))})
    save_model(model, "m.onnx")


def test_classes_go_by_the_names_in_a_models_metadata(cli):
    colour_model(cli, COLOURS)
    found = score(cli, "m.onnx")
    assert found["top1"] == 1
    assert "blue = 2, dark_red = 0, green = 1" in found["notes"][0]
    assert score(cli, "m.onnx", subset=False)["top1"] == 0


def test_a_models_other_classes_are_wrong_answers_unless_left_out(cli):
    colour_model(cli, {"blue": (0, 0, 200), "green": (250, 200, 0)})
    assert score(cli, "m.onnx")["top1"] == 0.5
    worst = json.loads(Path("score/worst.json").read_text())["worst"][0]
    assert worst["panels"][1][1] == "2 Dark Red"
    assert score(cli, "m.onnx", subset=True)["top1"] == 1
    assert [row["top1"] for row in read_table("score/predictions.tsv")] == ["0", "1"]


def test_names_that_contradict_the_numbers_stop_the_score(cli):
    colour_model(cli, COLOURS, ("crimson", "green", "blue"))
    assert "no one class called dark_red" in refusal(cli, "m.onnx")
    assert score(cli, "m.onnx", subset=[2, 0, 1])["top1"] == 1


def test_the_trained_mobilenet(cli, public_data):
    recipe = (
        "{steps: [{resize: {rule: short-side, size: 256}}, {crop: {size: 224}}, {layout: hwc}]}"
    )
    labels = public_data / "photos.val_label.txt"
    tensors = export(cli, public_data / "photos", recipe, "--labels", labels)
    model = public_data / "models/mobilenet_v2_1.0_224_quant.tflite"
    assert score(cli, model)["top1_hits"] == 177

    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()

    def codes(sample, _):
        [pixels] = tensors.tensors(sample).values()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels[None])
        interpreter.invoke()
        return [interpreter.get_tensor(interpreter.get_output_details()[0]["index"])]

    write_results(tensors, codes)
    assert score(cli)["top1_hits"] == score(cli, signature=model)["top1_hits"] == 177
