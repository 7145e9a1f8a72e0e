"""What a device's bytes mean: from `signature`, from the files, and from their values."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, save_model
from PIL import Image

from support.files import encoded, noise, write_tree
from support.scenarios import all_scenarios
from support.scoring import export, npy, refusal, score, write_results
from tensormill.scoring.settling import axes, bits

CLASSES = 20


@pytest.fixture
def photos(cli):
    """Each sample's stem is its number and its class."""
    write_tree(
        "data", {f"c{n:02}/{n}.png": encoded(noise(n, (8, 8)), "PNG") for n in range(CLASSES)}
    )
    return export(cli, "data", "{steps: [{layout: chw}]}", "--unlabelled", "fail")


def logits(sample):
    values = np.random.default_rng(int(sample.stem)).normal(0, 1, CLASSES)
    values[int(sample.stem)] = 6
    return values.astype(np.float32)


def codes(sample, zero_point=120):
    return (np.round(logits(sample) / 0.05) + zero_point).astype(int)


def write_each(photos, name, encode):
    files = {
        name.format(stem=each.stem, n=n): encode(each) for n, each in enumerate(photos.samples)
    }
    write_tree("npu", files)


def write_reference(photos):
    write_results(photos, lambda sample, _: [logits(sample)], "npy", "ref")


def likeliest_types(array):
    doubts = bits.doubts(bits.excerpt([array.ravel().view(np.uint8)]))
    types = ("float32", "float16", "uint8", "uint16")
    return [dtype for dtype in types if doubts[dtype] == min(map(doubts.get, types))]


@pytest.mark.parametrize("output", ["0", "1"])
def test_the_bits_of_a_trained_models_outputs_tell_their_type(public_data, output):
    stored = np.load(public_data / "coco/detr_outputs.npz")
    values = np.stack([stored[key] for key in stored.files[:16] if key.endswith(output)])
    shares = (values - values.min()) / np.ptp(values)
    assert likeliest_types(values.astype(np.float32)) == ["float32"]
    assert likeliest_types(values.astype(np.float16).astype(np.float32)) == ["float32"]
    assert likeliest_types(values.astype(np.float16)) == ["float16"]
    assert likeliest_types(np.round(shares * 255).astype(np.uint8))[0] == "uint8"
    assert likeliest_types(np.round(shares * 65_535).astype(np.uint16))[-1] == "uint16"


def test_photos_tell_their_layout_and_their_sign(public_data):
    paths = sorted((public_data / "photos").glob("*"))[:24]
    pictures = [np.asarray(Image.open(path).convert("RGB").resize((96, 64))) for path in paths]
    for last in pictures:
        first = np.ascontiguousarray(last.transpose(2, 0, 1))
        right = axes.Structure.of([([first], 0)])
        for wrong in (last.reshape(first.shape), first.reshape(last.shape).transpose(2, 0, 1)):
            assert right.is_likelier_map_than(axes.Structure.of([([wrong], 0)]))
        assert not bits.is_signed_picture([first])
    assert bits.is_signed_picture([picture.transpose(2, 0, 1) ^ 0x80 for picture in pictures])


def test_one_float32_is_never_taken_for_two_float16_nor_the_reverse():
    for seed in range(40):
        values = np.random.default_rng(seed).normal(0, 3, (100, 2)).astype(np.float16)
        assert "float32" not in likeliest_types(values)
        assert "float16" not in likeliest_types(values[:, 0].astype(np.float32))
        assert "float16" not in likeliest_types(values[:, 0].astype(np.float32) / np.float32(3.3))


@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 120), ("int8", 0)])
def test_the_codes_tell_whether_they_are_signed(cli, photos, dtype, zero_point):
    write_results(photos, lambda sample, _: [codes(sample, zero_point).astype(dtype)])
    result = score(cli)
    assert result["top1"] == 1
    assert result["signature"] == {"0": {"shape": "20", "dtype": dtype}}


def test_codes_that_may_be_signed_or_not_are_refused_with_both_lines(cli, photos):
    def one_hot(sample, _):
        return [np.where(np.arange(CLASSES) == int(sample.stem), 200, 60).astype(np.uint8)]

    write_results(photos, one_hot)
    message = refusal(cli)
    assert "signature: {0: {shape: 20, dtype: uint8}}" in message
    assert "signature: {0: {shape: 20, dtype: int8}}" in message
    assert score(cli, signature="{0: {shape: 20, dtype: uint8}}")["top1"] == 1


def test_codes_are_never_compared_as_values(cli, photos):
    write_reference(photos)
    write_results(photos, lambda sample, _: [codes(sample).astype(np.uint8)])
    result = score(cli, against="ref")
    assert result["against"]["max_error"] < 0.04
    assert result["signature"]["0"]["zero_point"] == 120
    assert any("fit the reference best" in assumption for assumption in result["assumed"])
    # With no truth to score by, a fitted scale would flatter the only figures that there are.
    message = refusal(cli, against="ref", task="tensors")
    assert "These fit the reference" in message
    assert "zero_point: 120}}" in message


QNN_TENSORS = {
    "image": {"type": 0, "data_type": 0x408, "dims": [1, 8, 8, 3]},
    "_fc_out": {
        "type": 1,
        "data_type": 0x408,
        "dims": [1, CLASSES],
        "quant_params": {"scale_offset": {"scale": 0.05, "offset": -120}},
    },
}


@pytest.mark.parametrize("is_native", [True, False])
def test_qnns_description_serves_its_native_files_and_its_dequantised_ones(cli, photos, is_native):
    Path("model_net.json").write_text(json.dumps({"graph": {"tensors": QNN_TENSORS}}))
    write_reference(photos)
    if is_native:
        name = "Result_{n}/_fc_out_native.raw"
        write_each(photos, name, lambda sample: codes(sample).astype(np.uint8).tobytes())
    else:
        write_each(photos, "Result_{n}/_fc_out.raw", lambda sample: logits(sample).tobytes())
    result = score(cli, signature="model_net.json", against="ref")
    assert result["against"]["max_error"] < 0.0251
    assert result["signature"]["_fc_out"].get("scale") == (0.05 if is_native else None)


def test_of_qnns_two_forms_of_one_output_the_float_one_is_read(cli, photos):
    write_each(photos, "Result_{n}/out_native.raw", lambda sample: bytes(CLASSES))
    write_each(photos, "Result_{n}/out.raw", lambda sample: logits(sample).tobytes())
    assert score(cli)["top1"] == 1


def describe_as_atc(path):
    tensors = [{"dtype": "DT_FLOAT", "shape": {"dim": dims}} for dims in ([1, 4, 5], [1, CLASSES])]
    names = {"list": {"s": ["Relu_1:0:features", "Gemm_2:0:logits"]}}
    document = {
        "attr": [{"key": "attr_model_out_nodes_name", "value": names}],
        "graph": [{"op": [{"type": "Data"}, {"type": "NetOutput", "input_desc": tensors}]}],
    }
    Path(path).write_text(json.dumps(document))


def describe_as_onnx(path):
    shapes = {"features": ["N", 4, 5], "logits": ["N", CLASSES]}
    outputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, shapes[n]) for n in shapes]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 3, 8, 8])
    nodes = [helper.make_node("OnlyOnTheDevice", ["image"], list(shapes))]
    save_model(helper.make_model(helper.make_graph(nodes, "g", [image], outputs)), path)


@pytest.mark.parametrize(
    ("path", "write"), [("m.json", describe_as_atc), ("m.onnx", describe_as_onnx)]
)
def test_a_file_names_numbered_outputs_whose_device_may_use_float16(cli, photos, path, write):
    write(path)
    write_results(photos, lambda each, _: [np.ones(20, "f2"), logits(each).astype("f2")])
    result = score(cli, signature=path, output=1)
    assert result["top1"] == 1
    assert result["signature"] == {"logits": {"shape": "1x20", "dtype": "float16"}}


def test_a_python_head_gets_its_outputs_as_they_are_stored(cli, photos):
    Path("post.py").write_text(
        "def decode(outputs):\n"
        "    [(name, values)] = outputs.items()\n"
        "    assert (name, values.shape, values.dtype.name) == ('0', (2, 2, 5), 'uint8')\n"
        "    return values.ravel() / 255\n"
    )
    write_results(photos, lambda sample, _: [codes(sample).astype(np.uint8)])
    assert score(cli, head="post.py:decode", dtype="uint8", shapes="2x2x5")["top1"] == 1


def test_each_channel_may_have_its_own_scale(cli, photos):
    scales = np.linspace(0.05, 0.2, CLASSES)
    write_reference(photos)
    write_results(photos, lambda each, _: [np.round(logits(each) / scales).astype(np.int8)], "npy")
    signature = {"0": {"scale": scales.tolist(), "axis": 1}}
    assert score(cli, signature=signature, against="ref")["against"]["max_error"] < 0.101


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("{0: {shape: 21}}", "do not fit `signature` (21)"),
        ("{0: {sclae: 1}}", "0.sclae: unknown key. There are: shape,"),
        ("{0: {zero_point: 3}}", "`zero_point` needs a `scale`"),
        ("{0: {shape: 2x10, stored: 2x8}}", "too small"),
        ("{0: {layout: nhwc}}", "too few axes"),
        ("{0: {scale: [1, 2], axis: 0}}", "no 2 channels on axis 0"),
        ("{a: {shape: 20}, b: {shape: 4}}", "has 1 output (0), but `signature` describes a, b"),
        ("out/manifest.json", "describes no outputs"),
    ],
)
def test_a_wrong_signature_is_refused(cli, photos, signature, message):
    write_results(photos, lambda sample, _: [logits(sample)])
    assert message in refusal(cli, signature=signature)


def lines(pattern):
    return lambda values: "".join(pattern.format(n, value) for n, value in enumerate(values))


TEXTS = {
    "decimal commas": lambda values: lines("{1:f} ")(values).replace(".", ","),
    "semicolons": lambda values: lines("{1:.2f};")(values).replace(".", ","),
    "an index column": lines("{0}\t{1:f}\r\n"),
    "an index and a comma": lambda values: "\ufeff# class,score\n" + lines("{0},{1:f}\n")(values),
    "an index and a colon": lines("{0}: {1:e}\n\n"),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_results_as_devices_print_them(cli, photos, form):
    write_reference(photos)
    write_each(photos, "{stem}_0.txt", lambda sample: TEXTS[form](logits(sample)).encode())
    assert score(cli, against="ref")["against"]["max_error"] < 0.0051


def test_texts_that_cannot_be_read_soundly_are_refused(cli, photos):
    write_each(photos, "{stem}_0.txt", lambda sample: f"{sample.stem},5 3,25".encode())
    assert "may be a decimal mark or part two numbers" in refusal(cli)
    write_each(photos, "{stem}_0.txt", lambda sample: f"{sample.stem} 0.9\n77 0.1\n".encode())
    assert "list the best classes" in refusal(cli)


def test_an_overflow_is_blamed_on_float16(cli, photos):
    def overflowing(sample):
        return npy(np.where(sample.stem == "3", np.inf, logits(sample)).astype(np.float16))

    write_each(photos, "{stem}_0.npy", overflowing)
    message = refusal(cli)
    assert "65,504" in message
    assert "again" not in message


def test_a_reference_never_changes_a_score_but_points_out_another_layout(cli):
    scenario = all_scenarios()["segmentation/class-map/logits"](cli, 0)

    def channels_last(sample, frame):
        return [np.moveaxis(scenario.outputs(sample, frame)[0], 0, -1)]

    write_results(scenario.export, scenario.outputs, "npy", "ref")
    write_results(scenario.export, channels_last)
    alone = score(cli, **scenario.keys)
    assert alone["miou"] == score(cli, against="ref", **scenario.keys)["miou"] > 0.99
    assert alone["signature"]["0"]["layout"] == "nhwc"

    shape = "x".join(
        map(str, scenario.outputs(scenario.export.samples[0], scenario.export.frames[0])[0].shape)
    )
    message = refusal(cli, against="ref", shapes=shape, **scenario.keys)
    assert "hold its values in another layout" in message
    assert "layout: nhwc" in message
