"""Padding, codes of the other sign, and runs that stick or slip partway."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, save_model

from support.files import encoded, noise, write_tree
from support.scoring import export, last_score, refusal, score, write_results
from tensormill.config.load import check_config
from tensormill.core.errors import UserError
from tensormill.scoring.settling import axes, bits, padding
from tensormill.scoring.signature import OutputSignature

COUNT, CLASSES = 20, 100


def logits(number):
    """All are negative, as most of a real classifier's are."""
    values = np.random.default_rng(number).normal(-8, 1, CLASSES)
    values[number] = -1
    return values.astype(np.float32)


def codes(number):
    return (np.round(logits(number) / 0.05) + 250).astype(np.uint8)


@pytest.fixture
def device(cli):
    write_tree("data", {f"{n}.png": encoded(noise(n, (8, 8)), "PNG") for n in range(COUNT)})
    Path("l.txt").write_text("".join(f"{n}.png {n}\n" for n in range(COUNT)))
    tensors = export(cli, "data", "{steps: [{layout: chw}]}", "--labels", "l.txt")

    def write(outputs_of, form="bin", folder="npu"):
        write_results(tensors, lambda sample, _: outputs_of(int(sample.stem)), form, folder)

    write(lambda n: [logits(n)], "npy", "ref")
    return write


def offered(message):
    return re.findall(r"signature: (\{.*\})", message)


@pytest.mark.parametrize("form", ["bin", "npy", "txt"])
def test_padding_is_not_scored_as_classes(cli, device, form):
    device(lambda n: [np.pad(logits(n), (0, 12)).astype(np.float16)], form)
    padded, whole = offered(refusal(cli))
    assert score(cli, signature=padded)["top1"] == 1
    assert "at chance" in refusal(cli, signature=whole)


def test_padded_bytes_get_no_line_that_hides_their_padding(cli, device):
    device(lambda n: [np.pad(codes(n) // 4 + 150, (0, 12), constant_values=255)])
    assert score(cli, signature=offered(refusal(cli))[0])["top1"] == 1


def test_a_known_shape_shows_padding_whatever_it_holds(cli, device):
    device(lambda n: [np.concatenate([logits(n), -logits(n)[:12]]).astype(np.float16)])
    [line] = offered(refusal(cli, signature="{0: {shape: 1x100}}"))
    assert score(cli, signature=line)["top1"] == 1


def test_blocks_of_channels_are_told_by_their_filler():
    maps = np.random.default_rng(0).normal(size=(3, 1, 21, 6, 5)).astype(np.float32)
    blocks = np.pad(maps, [(0, 0), (0, 0), (0, 11), (0, 0), (0, 0)]).reshape(3, 2, 16, 6, 5)
    files = [np.moveaxis(each, 1, -1).ravel() for each in blocks]
    for shape, layout in (((32, 6, 5), "nchw"), ((6, 5, 32), "nhwc")):
        found = padding.without_filler(OutputSignature(shape=shape, layout=layout), files)
        assert np.array_equal(axes.unpacked(files[0], found), maps[0])


def test_the_dead_features_after_a_relu_are_no_padding():
    features = np.random.default_rng(0).normal(size=(8, 64)).clip(0)
    features[:, -2:] = 0, 0
    features[:, -3] = 1
    assert padding.without_filler(OutputSignature(shape=(64,)), list(features)) is None


def test_codes_of_the_other_sign_are_blamed_on_the_signature(cli, device):
    device(lambda n: [((logits(n) + 8) / 0.06).round().astype(np.int8)])
    assert "type, scale or zero point in `signature`" in refusal(cli, dtype="uint8")
    [line] = offered(refusal(cli, dtype="uint8", against="ref"))
    assert score(cli, signature=line, against="ref")["top1"] == 1


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_the_flank_of_a_peak_tells_the_sign(dtype):
    values = np.random.default_rng(0).normal(108, 9, 40_000).round() + np.iinfo(dtype).min
    assert bits.byte_type(values.astype(dtype).view(np.uint8)) == dtype


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_probabilities_tell_their_sign_by_both_ends(dtype):
    shares = 1 / (1 + np.exp(-np.random.default_rng(0).normal(-25, 25, 10_000)))
    values = (shares * 255).round() + np.iinfo(dtype).min
    assert bits.byte_type(values.astype(dtype).view(np.uint8)) == dtype


def test_one_wide_code_is_never_taken_for_two_bytes():
    for seed in range(40):
        values = np.random.default_rng(seed).integers(0, 2**16, 72).astype(np.uint16)
        doubts = bits.doubts(values.view(np.uint8), file_size=2)
        assert doubts["uint16"] <= doubts["uint8"] or doubts["float16"] <= doubts["uint8"]


@pytest.mark.parametrize("middle", [12_000, 43_000])
def test_wide_codes_of_a_narrow_range_are_not_taken_for_float16(middle):
    values = np.random.default_rng(0).normal(size=20_000)
    doubts = bits.doubts((values * 1500 + middle).astype(np.uint16).view(np.uint8))
    assert doubts["uint16"] <= doubts["float16"]
    for floats in (values, values * 2 - 8, np.exp(values), 1 / (1 + np.exp(3 * values))):
        doubts = bits.doubts(floats.astype(np.float16).view(np.uint8))
        assert doubts["float16"] < doubts["uint16"]


def test_a_fault_of_every_sample_is_told_once(cli, device):
    device(lambda n: [logits(n) * np.inf], "npy")
    message = refusal(cli)
    assert message.count("NaN or infinite") == 1
    assert "the same for the other 19" in message


def test_a_wrong_zero_point_is_named_though_no_answer_changes(cli, device):
    device(lambda n: [codes(n)])
    result = score(cli, signature="{0: {dtype: uint8, scale: 0.05}}", against="ref")
    assert "plus 12.5" in result["diagnosis"][0]


@pytest.mark.parametrize(("outputs_of", "form"), [(codes, "bin"), (logits, "bin"), (logits, "txt")])
def test_a_model_that_dequantises_last_gives_the_scale_of_its_codes(cli, device, outputs_of, form):
    graph = helper.make_graph(
        [helper.make_node("DequantizeLinear", ["x", "scale", "zero"], ["logits"])],
        "qdq",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [1, CLASSES])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, CLASSES])],
        [
            helper.make_tensor("scale", TensorProto.FLOAT, [], [0.05]),
            helper.make_tensor("zero", TensorProto.UINT8, [], [250]),
        ],
    )
    save_model(helper.make_model(graph), "qdq.onnx")
    device(lambda n: [outputs_of(n)], form)
    result = score(cli, signature="qdq.onnx", against="ref")
    assert result["against"]["max_error"] < 0.0251
    assert result["signature"]["logits"].get("zero_point") == (250 if outputs_of is codes else None)


def test_a_device_that_sticks_for_a_few_samples_fails(cli, device):
    device(lambda n: [logits(min(n, COUNT - 3))])
    assert "exactly the same for 3 different images" in refusal(cli, require={"top1": 0.8})


def test_a_run_that_slips_partway_fails(cli, device):
    device(lambda n: [logits(n - (n > 15))])
    message = refusal(cli, against="ref", require={"drop": 0.3})
    assert "some results fit reference better when shifted by 1 sample" in message
    assert last_score()["diagnosis"] == []


def test_shifted_codes_are_blamed_on_the_shift_and_not_on_their_scale(cli, device):
    device(lambda n: [codes((n + 1) % COUNT)])
    assert "when shifted by 1 sample" in refusal(cli, dtype="uint8", against="ref")


def test_an_ap_is_not_set_against_one_of_another_protocol():
    coco = {"images": "val/yolo", "outputs": "o", "task": "detection", "head": "detr", "truth": "t"}
    scores = {"coco": coco, "voc": coco | {"protocol": "voc07", "against": "coco"}}
    with pytest.raises(UserError, match="has another `protocol`"):
        check_config(
            {"images": {"val": {"source": "d", "recipes": ["yolo"]}}, "scores": scores}, "c"
        )


def test_output_takes_the_names_of_a_signature(cli, device):
    device(lambda n: [np.ones(7, np.float32), logits(n)])
    signature = "{pooled: {shape: 7}, logits: {shape: 100}}"
    assert score(cli, signature=signature, output="logits")["top1"] == 1


@pytest.mark.parametrize("form", ["bin", "npy"])
def test_tensors_are_turned_as_the_reference_has_them(cli, device, form):
    device(lambda n: [logits(n).reshape(4, 25)], "npy", "ref")
    device(lambda n: [logits(n).reshape(4, 25).T], form)
    result = score(cli, task="tensors", signature="{0: {shape: 1x25x4}}", against="ref")
    assert result["against"]["max_error"] == 0


@pytest.mark.parametrize("title", ["output 0: float32 1x100", "class,score", "结果"])
def test_a_text_may_have_a_title(cli, device, title):
    device(lambda n: [logits(n)], "txt")
    for path in Path("npu").iterdir():
        path.write_text(f"{title}\n{path.read_text()}")
    assert score(cli, against="ref")["against"]["max_error"] < 1e-5
