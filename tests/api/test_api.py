"""`tensormill.prepare` and `tensormill.open_export`, against exports and the real quantiser."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from PIL import Image

import tensormill
from support.files import REPOSITORY, encoded, jpeg, jpegs, noise, read_table, sha256, write_tree
from support.sequences import export, export_texts, ids
from tensormill.core.manifest import Manifest

SMALL = "{extends: torchvision, size: 32}"
WINDOWS = "{steps: [{windows: {size: 32, stride: 16}}, {cast: float32}, {layout: chw}]}"
NAMES = ("cat/a.jpg", "cat/b.jpg", "cat/c.jpg", "dog/d.jpg", "dog/e.jpg")


@pytest.fixture
def pets(cli):
    def exported(recipe=SMALL, *flags):
        cli("bin", write_tree("data", jpegs(*NAMES)), "out", "-j1", "--recipe", recipe, *flags)
        return tensormill.open_export("out")

    return exported


def python(script):
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )


def test_importing_loads_nothing_and_reading_loads_no_decoder():
    listing = "import sys, tensormill; {}; print(*sys.modules)"
    loaded = python(listing.format("pass")).stdout.split()
    assert [one for one in loaded if one.startswith(("tensormill", "numpy"))] == ["tensormill"]
    loaded = python(listing.format("tensormill.open_export")).stdout.split()
    assert not {"PIL", "pydantic", "onnx", "onnxruntime", "numba", "scipy"} & set(loaded)
    loaded = python(listing.format("tensormill.prepare")).stdout.split()
    assert not {"snakemake", "transformers", "cv2", "numba", "scipy"} & set(loaded)


def test_the_stub_lists_every_name():
    stub = (REPOSITORY / "scripts/tensormill/__init__.pyi").read_text()
    assert sorted(re.findall(r" as (\w+)", stub)) == sorted(tensormill.__all__)
    assert all(getattr(tensormill, name).__doc__ for name in tensormill.__all__)


@pytest.mark.parametrize(
    "recipe", ["tresnet", "aipp", "ppocr-rec", "{extends: aipp, layout: nv12}"]
)
def test_prepare_gives_the_exports_bytes(pets, recipe):
    for item in pets(recipe):
        tensor = tensormill.prepare(recipe, f"data/{item.source}")
        assert tensor.tobytes() == Path(f"out/bin/{item.stem}.bin").read_bytes()
        assert (tensor.shape, tensor.dtype) == (item.array.shape, item.array.dtype)
        assert tensor.flags.writeable
        assert item.array.flags.writeable


def test_prepare_gives_timms_bytes(public_data):
    for row in read_table(public_data / "photos.expected.tsv")[::20]:
        tensormill.prepare("tresnet", public_data / "photos" / row["name"]).tofile("one.bin")
        assert sha256("one.bin") in row.values()


@pytest.mark.parametrize("recipe", ["{extends: tresnet, exif: true}", "{extends: yolo, size: 64}"])
def test_an_image_in_any_form(recipe):
    exif = Image.Exif()
    exif[0x0112] = 6
    [path] = write_tree("data", {"a.jpg": encoded(noise(), exif=exif)}).iterdir()
    expected = tensormill.prepare(recipe, path)
    upright = np.rot90(np.asarray(Image.open(path)), -1)
    for sample in (str(path), path.read_bytes(), Image.open(path), upright):
        assert np.array_equal(tensormill.prepare(recipe, sample), expected)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "YCbCr"])
def test_a_pillow_image_of_any_mode(mode):
    image = noise().convert(mode)
    tensor = tensormill.prepare({"steps": [{"layout": "hwc"}]}, image)
    assert np.array_equal(tensor, image.convert("RGB"))


def test_a_recipe_in_any_form():
    Path("config.yaml").write_text("recipes: {big: {extends: tresnet, size: 64, mean: 0.5}}")
    expected = tensormill.prepare("{extends: tresnet, size: 64, mean: 0.5}", jpeg())
    as_dict = {"extends": "tresnet", "size": (64, 64), "mean": np.full(3, 0.5), "exif": False}
    assert np.array_equal(tensormill.prepare(as_dict, jpeg()), expected)
    assert np.array_equal(tensormill.prepare("big", jpeg(), config="config.yaml"), expected)
    Path("config.yaml").write_text("recipes: {big: {steps: [{crop: {size: 8}}, {layout: hwc}]}}")
    changed = tensormill.prepare({"extends": "big", "layout": "chw"}, jpeg(), config="config.yaml")
    assert changed.shape == (3, 8, 8)


@pytest.mark.parametrize(
    ("recipe", "sample", "error", "message"),
    [
        ("tresnt", b"", tensormill.UserError, "Did you mean 'tresnet'"),
        ("resnet18.a1_in1k", b"", tensormill.UserError, "{timm: resnet18.a1_in1k}"),
        ({"extends": "yolo", "sise": 3}, b"", tensormill.UserError, "Did you mean 'size'"),
        ({}, b"", tensormill.UserError, "give exactly one of"),
        ({"extends": "waveform", "size": 3}, b"", tensormill.UserError, "cannot take `size`"),
        ("tresnet", jpeg()[:-400], tensormill.UserError, "truncated"),
        ("tresnet", "missing.jpg", FileNotFoundError, "missing.jpg"),
        ("tresnet", np.zeros((3, 9, 9), "f4"), TypeError, "must be uint8"),
        ("tresnet", 3, TypeError, "not this int"),
        ("waveform", np.zeros(9), TypeError, "WAV or FLAC"),
        (WINDOWS, jpeg(), tensormill.UserError, "into 4 windows. Pass windows=True"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_named(recipe, sample, error, message):
    with pytest.raises(error, match=re.escape(message)):
        tensormill.prepare(recipe, sample)


def test_a_function_is_followed_through_edits_and_threads():
    recipe, paths = {"python": Path("prep.py:f")}, [f"{'x' * n}.ply" for n in range(1, 40)]
    Path("prep.py").write_text("def f(path):\n    return [len(path)]")
    with ThreadPoolExecutor(2) as pool:
        lengths = [one[0] for one in pool.map(lambda one: tensormill.prepare(recipe, one), paths)]
    assert lengths == [len(os.path.abspath(one)) for one in paths]
    tensormill.prepare(recipe, "x.ply")
    Path("prep.py").write_text("def f(row):\n    return {'a': [row['n']], 'b': [2]}")
    assert tensormill.prepare(recipe, {"n": 1}) == {"a": [1], "b": [2]}


def test_items_slices_and_batches(pets):
    pets = pets()
    assert [(one.source, one.label, one.labels) for one in pets][2:4] == [
        ("cat/c.jpg", 0, (0,)),
        ("dog/d.jpg", 1, (1,)),
    ]
    assert (len(pets), pets.classes, pets.inputs) == (5, {0: "cat", 1: "dog"}, ["input"])
    assert [one.source for one in pets[::-2]] == list(NAMES[::-2])
    assert pets[np.int64(-1)].source == NAMES[-1]
    batches = list(pickle.loads(pickle.dumps(pets)).batches(2))
    assert [one.labels.tolist() for one in batches] == [[0, 0], [0, 1], [1]]
    assert batches[1].sources == list(NAMES[2:4])
    assert np.array_equal(np.concatenate([one.array for one in batches]), [i.array for i in pets])


def test_a_batch_ends_where_the_shape_changes(cli):
    files = {f"{n}.jpg": jpeg(n, (side, 8)) for n, side in enumerate([8, 8, 8, 9])}
    cli("bin", write_tree("data", files), "out", "-j1", "--recipe", "{steps: [{layout: hwc}]}")
    batches = list(tensormill.open_export("out").batches(2))
    assert [one.array.shape for one in batches] == [(2, 8, 8, 3), (1, 8, 8, 3), (1, 8, 9, 3)]
    assert (batches[0].labels.tolist(), tensormill.open_export("out")[0].labels) == ([-1, -1], ())


def test_several_right_labels(pets):
    pets()
    header, *rows = Path("out/samples.tsv").read_text().splitlines()
    cells = ["labels", "0 1", "", "0", "1 0", "1"]
    lines = (f"{row}\t{cell}\n" for row, cell in zip([header, *rows], cells, strict=True))
    Path("out/samples.tsv").write_text("".join(lines))
    manifest = Manifest.read(Path("out"))
    manifest.outputs["samples.tsv"] = sha256("out/samples.tsv")
    manifest.write(Path("out"))
    assert [one.labels for one in tensormill.open_export("out")[:4]] == [(0, 1), (0,), (0,), (1, 0)]


def test_windows_are_items(pets):
    items = [one for one in pets(WINDOWS) if one.source == NAMES[0]]
    assert [one.stem[-3:] for one in items] == ["_w0", "_w1", "_w2", "_w3"]
    made = tensormill.prepare(WINDOWS, f"data/{NAMES[0]}", windows=True)
    assert np.array_equal(made, [one.array for one in items])


def test_a_changed_file_and_a_wrong_folder_are_refused(pets):
    item = pets()[0]
    Path(f"out/bin/{item.stem}.bin").write_bytes(bytes(3 * 32 * 32 * 4))
    with pytest.raises(tensormill.UserError, match="has changed since the export"):
        item.array.sum()
    for folder, message in (("data", "has no manifest"), ("out/calibration", "no calibration")):
        with pytest.raises(tensormill.UserError, match=message):
            tensormill.open_export(folder)


def test_the_calibration_subset(pets):
    pets(SMALL, "--calibration", "{count: 4, batch: 4}")
    [batch] = tensormill.open_export("out/calibration").batches(4)
    assert batch.array.tobytes() == Path("out/calibration/batches/batch_0000.bin").read_bytes()


def test_texts():
    Path("a.tsv").write_text("text\tlabel\nthe cat sat\t1\nthe dog ran on the mat\t0\n")
    export_texts("a.tsv", length=8)
    recipe, texts = {"vocab": "vocab.txt", "length": 8}, tensormill.open_export("out")
    made = tensormill.prepare(recipe, "the cat sat")
    assert made["input_ids"].tolist() == ids("[CLS] the cat sat [SEP] [PAD] [PAD] [PAD]")
    np.testing.assert_equal(made, texts[0].array)
    assert (texts[1].source, texts[1].label) == ("000001", 0)
    assert next(texts.batches(2)).arrays["attention_mask"].sum(axis=1).tolist() == [5, 8]
    pair = tensormill.prepare(recipe, ("cat", "dog"))
    assert pair["token_type_ids"].tolist() == [0, 0, 0, 1, 1, 0, 0, 0]
    assert tensormill.prepare(recipe, {"words": ["a", "cats"]})["attention_mask"].sum() == 5
    with pytest.warns(UserWarning, match="truncated"):
        tensormill.prepare(recipe, "cat " * 9)
    question = {"question": "who", "context": "w1 w2 w3 w4 w5 w6"}
    windows = tensormill.prepare(recipe | {"overlap": 1}, question, windows=True)
    assert windows[1]["input_ids"].tolist() == ids("[CLS] who [SEP] w4 w5 w6 [SEP] [PAD]")
    with pytest.raises(TypeError, match="a pair of strings"):
        tensormill.prepare(recipe, ["a", "cat", "sat"])


def test_audio():
    Path("clips").mkdir()
    soundfile.write("clips/a.wav", np.sin(np.arange(1200) / 9) / 2, 8000)
    recipe = {"extends": "waveform", "length": 1000}
    export("audio", "clips", recipe, {})
    items = [one.array for one in tensormill.open_export("out")]
    assert np.array_equal(tensormill.prepare(recipe, "clips/a.wav", windows=True), items)
    whole = tensormill.prepare("waveform", Path("clips/a.wav").read_bytes())
    assert np.array_equal(whole, np.concatenate(items)[:2400])


def test_a_result_of_the_first_release(tmp_path):
    archive = ["git", "archive", "-o", tmp_path / "old.tar", "315f25c", "scripts"]
    if subprocess.run(archive, cwd=REPOSITORY).returncode:
        pytest.skip("this checkout lacks the commit 315f25c")
    shutil.unpack_archive("old.tar", "old")
    write_tree("data", jpegs(*NAMES))
    said = python("""
import sys, types, zlib
sys.modules["zlib_ng"] = types.SimpleNamespace(zlib_ng=zlib)  # it unpacked archives with that
sys.path.insert(0, "old/scripts")
from tensormill.cli import main
print(main.__file__)
main.main("bin data out -j1 --calibration 2".split())
""")
    assert "old/scripts" in said.stdout
    old = tensormill.open_export("out")
    assert [(one.source, one.labels) for one in old] == [(n, (int(n > "d"),)) for n in NAMES]
    assert np.array_equal(old[3].array, tensormill.prepare("tresnet", f"data/{NAMES[3]}"))
    assert sorted(one.label for one in tensormill.open_export("out/calibration")) == [0, 1]


def save_model(nodes, inputs, weights):
    arrays = [numpy_helper.from_array(one.astype("f4"), name) for name, one in weights.items()]
    declared = [helper.make_tensor_value_info(*one) for one in inputs]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "model", declared, [output], arrays)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "model.onnx")


def save_convolution(name, batch):
    weights = {"w": np.random.default_rng(0).normal(size=(4, 3, 3, 3))}
    nodes = [helper.make_node("Conv", [name, "w"], ["y"])]
    save_model(nodes, [(name, TensorProto.FLOAT, [batch, 3, 32, 32])], weights)


def scale_of(name):
    found = {one.name: one for one in onnx.load("int8.onnx").graph.initializer}
    return float(numpy_helper.to_array(found[f"{name}_scale"]))


def range_of_files():
    return np.ptp([np.fromfile(path, "f4") for path in Path("out/bin").iterdir()])


@pytest.mark.parametrize("options", [{}, {"CalibStridedMinMax": 1}])
def test_the_quantiser_takes_an_export_as_it_is(pets, options):
    pets = pets()
    save_convolution("input", "N")
    quantization.quantize_static("model.onnx", "int8.onnx", pets, extra_options=options)
    assert scale_of("input") == pytest.approx(range_of_files() / 255)
    assert pets.get_next() is None
    pets.rewind()
    assert np.array_equal(list(iter(pets.get_next, None))[4]["input"], [pets[4].array])
    assert isinstance(pets, quantization.CalibrationDataReader)


@pytest.mark.parametrize("method", ["MinMax", "Entropy", "Percentile"])
def test_the_quantiser_with_a_models_own_name_and_batch(pets, method):
    save_convolution("images", 2)
    reader, method = pets().for_model("model.onnx"), quantization.CalibrationMethod[method]
    quantization.quantize_static("model.onnx", "int8.onnx", reader, calibrate_method=method)
    assert len(reader) == 3
    exact, rounded = (
        np.array([onnxruntime.InferenceSession(path).run(None, feed)[0] for feed in reader])
        for path in ("model.onnx", "int8.onnx")
    )
    assert 0 < np.abs(exact - rounded).mean() < 0.05 * exact.std()


def test_the_quantiser_with_some_of_several_inputs():
    Path("a.tsv").write_text("text\nthe cat sat\nthe dog ran on the mat\n")
    export_texts("a.tsv", length=8)
    nodes = [
        helper.make_node("Cast", ["input_mask:0"], ["mask"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["mask", "w"], ["y"]),
    ]
    save_model(nodes, [("input_mask:0", TensorProto.INT64, ["N", 8])], {"w": np.ones((8, 2))})
    texts = tensormill.open_export("out")
    quantization.quantize_static("model.onnx", "int8.onnx", texts.for_model("model.onnx"))
    assert scale_of("y") == pytest.approx(8 / 255)  # the longer text's tokens
    save_convolution("images", 1)
    with pytest.raises(tensormill.UserError, match=r"takes images, but .* holds input_ids"):
        texts.for_model("model.onnx")
    with pytest.raises(tensormill.UserError, match="not an ONNX model"):
        texts.for_model("vocab.txt")
