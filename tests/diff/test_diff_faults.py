"""Faults that no recipe has, the size of a difference, and what `diff` prints and draws.

Their folders are made by plain Pillow, OpenCV and NumPy, which share no code with ours.
"""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from support.files import encoded, noise, read_tree, write_tree
from support.oracle import ask_oracle
from support.project import Project
from support.sequences import export_texts
from tensormill.config.load import check_config
from tensormill.config.recipes import recipe_spec
from tensormill.config.yaml_file import parse_yaml
from tensormill.recipes.changes import one_line
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.resolve import resolve

OURS = "{extends: tresnet, size: 56}"  # which resizes to 64
SIZES = [(150, 100), (103, 140), (120, 120), (175, 131), (90, 161), (99, 71)]
MEAN, STD = np.uint8([124, 116, 104]), np.float32([58.4, 57.1, 57.4])


def photo(seed, size):
    """Broad shapes under a fine grain."""
    return Image.blend(noise(seed, (7, 7)).resize(size, Image.BICUBIC), noise(seed, size), 0.25)


@pytest.fixture
def exported(cli):
    files = {f"{seed}.png": encoded(photo(seed, size), "PNG") for seed, size in enumerate(SIZES)}
    cli("bin", write_tree("data", files), "ours", "-j1", "--recipe", OURS)


def pillow_resize(pixels, size):
    return np.asarray(Image.fromarray(pixels).resize(size, Image.BILINEAR))


def read(number):
    return np.asarray(Image.open(f"data/{number % len(SIZES)}.png"))


def cropped(pixels, resize=pillow_resize):
    height, width = pixels.shape[:2]
    short = min(height, width)
    pixels = resize(pixels, (64 * width // short, 64 * height // short))
    top, left = (round((side - 56) / 2) for side in pixels.shape[:2])
    return pixels[top : top + 56, left : left + 56]


def tensor(pixels):
    return pixels.transpose(2, 0, 1).astype("f4") / 255


def usual(number):
    return tensor(cropped(read(number)))


def write_theirs(script):
    write_tree("theirs", {f"{n}.bin": script(n).tobytes() for n in range(len(SIZES))})


def causes(printed):
    return " + ".join(sorted(re.findall(r"(?m)^cause: ([^:\n]+)", printed)))


TRANSPOSED, WRAPS = "width and height transposed", "uint8 subtraction that wraps"
WRONG = "files paired with the wrong images"
FAULTS = [
    (TRANSPOSED, "in 6 of the 6", lambda n: cropped(read(n)).T.astype("f4") / 255),
    (
        f"HWC against CHW + {TRANSPOSED}",
        "layout: hwc",
        lambda n: usual(n).T,
    ),
    (
        TRANSPOSED,
        "when they resize",
        lambda n: tensor(cropped(read(n), lambda pixels, size: pillow_resize(pixels, size[::-1]))),
    ),
    ("a flip", "right in 2 of the 6 files tried", lambda n: usual(n)[..., :: 1 if n % 3 else -1]),
    ("a flip", "upside down in 6 of", lambda n: usual(n)[:, ::-1]),
    ("a flip", "byte for byte", lambda n: tensor(cropped(read(n)[:, :: -1 if n else 1]))),
    (
        "a flip + another resize library + swapped channels",
        "so theirs has no antialiasing",
        lambda n: tensor(cropped(read(n), cv2.resize))[::-1, :, :: 1 if n % 2 else -1],
    ),
    (
        "no antialiasing",
        "{extends: tresnet, size: 56, library: opencv}",
        lambda n: tensor(cropped(read(n).astype("f4"), cv2.resize)),
    ),
    (
        "0-255 against 0-1 + no antialiasing",
        "plain bicubic",
        lambda n: 255 * tensor(cropped(read(n) / 1.0, lambda *a: cv2.resize(*a, interpolation=2))),
    ),
    (WRAPS, "[124, 116, 104]", lambda n: ((cropped(read(n)) - MEAN) / STD).transpose(2, 0, 1)),
    (f"HWC against CHW + data type + {WRAPS}", "subtract 128", lambda n: cropped(read(n)) - 128),
    (WRONG, "6 files. Their 0.bin shows our 1.", lambda n: usual(n + 1)),
    (WRONG, "2 files. Their 2.bin shows our 4.", lambda n: usual({2: 4, 4: 2}.get(n, n))),
    (
        f"HWC against CHW + another resize library + {WRONG}",
        "6 files",
        lambda n: cropped(read(n + 2), cv2.resize).astype("f4") / 255,
    ),
]


@pytest.mark.usefixtures("exported")
@pytest.mark.parametrize(("expected", "detail", "script"), FAULTS, ids=[one[0] for one in FAULTS])
def test_the_fault_is_named(cli, expected, detail, script):
    write_theirs(script)
    printed = cli.refuses("diff", "ours", "theirs")
    assert causes(printed) == expected, printed
    assert detail in printed
    assert "\nsize: " in printed
    assert "unexplained" not in printed


@pytest.mark.usefixtures("exported")
def test_width_and_height_of_an_oblong_tensor(cli):
    steps = (
        "[{resize: {rule: stretch, size: [24, 94]}}, {cast: float32}, {divide: 255}, {layout: chw}]"
    )
    cli("bin", "data", "ours", "-j1", "--recipe", f"{{steps: {steps}}}")
    write_theirs(lambda n: tensor(pillow_resize(read(n), (94, 24))).swapaxes(1, 2))
    assert "their rows are our columns" in cli.refuses("diff", "ours", "theirs")
    write_theirs(lambda n: tensor(pillow_resize(read(n), (24, 94))))
    printed = cli.refuses("diff", "ours", "theirs")
    assert f"{TRANSPOSED}: theirs is 94 high and 24 wide" in printed
    cli("bin", "data", "again", "-j1", "--recipe", printed.splitlines()[-1])
    assert read_tree("again/bin") == read_tree("theirs")


@pytest.mark.usefixtures("exported")
def test_the_size_is_in_grey_levels_whatever_the_scale(cli):
    def nudged(number):
        pixels = cropped(read(number)).astype("f4")
        pixels[:14] += 1
        pixels[0, 0, 2] += 2 * (number == 3)
        return (tensor(pixels) - np.float32(0.5)) / np.float32([0.2, 0.3, 0.4])[:, None, None]

    cli("bin", "data", "ours", "--recipe", f"{OURS[:-1]}, mean: 0.5, std: [0.2, 0.3, 0.4]}}")
    write_theirs(nudged)
    printed = cli.refuses("diff", "ours", "theirs")
    assert (
        "size: 25% of the values in those files differ; the largest error is 3 grey levels in "
        "3.bin, and the mean 0.25\n"
    ) in printed
    assert ("probably harmless" in printed, causes(printed)) == (True, "")


@pytest.mark.usefixtures("exported")
def test_pictures_that_are_not_ours_at_all(cli):
    write_theirs(lambda n: tensor(np.asarray(photo(n + 50, (56, 56)))))
    printed = cli.refuses("diff", "ours", "theirs")
    assert "look nothing like ours" in printed
    assert ("harmless" in printed, causes(printed)) == (False, "")


@pytest.mark.usefixtures("exported")
def test_files_that_cannot_be_compared(cli):
    write_theirs(lambda n: [usual(n) * np.float32("nan"), usual(n)[1:], usual(n)][min(n, 2)])
    printed = cli.refuses("diff", "ours", "theirs", "--picture", "diff.png")
    assert "100% of the values are NaN or infinite" in printed
    assert "another number of values in 1 file: 1.bin has 25,088 bytes, ours 37,632" in printed


@pytest.mark.usefixtures("exported")
def test_npy_files(cli):
    Path("theirs").mkdir()
    for number in range(len(SIZES)):
        np.save(f"theirs/{number}.npy", usual(number)[None])
    assert "equal: all 6 files" in cli("diff", "ours", "theirs")
    np.save("theirs/1.npy", usual(1)[..., ::-1])
    assert causes(cli.refuses("diff", "ours", "theirs")) == "a flip"


@pytest.mark.usefixtures("exported")
def test_windows(cli):
    steps = "[{windows: {size: 64, stride: 64}}, {layout: hwc}]"
    cli("bin", "data", "ours", "-j1", "--recipe", f"{{steps: {steps}}}")
    cli("bin", "data", "theirs", "-j1", "--recipe", f"{{steps: {steps}, color: bgr}}")
    assert causes(cli.refuses("diff", "ours", "theirs")) == "swapped channels"


@pytest.mark.usefixtures("exported")
def test_nv12(cli):
    cli("bin", "data", "ours", "-j1", "--recipe", "{steps: [{crop: {size: 64}}, {layout: nv12}]}")
    write_theirs(lambda n: np.fromfile(f"ours/bin/{n}.bin", "u1") ^ 8)
    printed = cli.refuses("diff", "ours", "theirs", "--picture", "diff.png")
    assert "100% of the values in those files differ; the largest error is 8 grey" in printed


@pytest.mark.usefixtures("exported")
def test_the_picture_shows_where_they_differ_and_replaces_only_itself(cli):
    def blotted(number):
        pixels = cropped(read(number)).copy()
        pixels[:28, :28] ^= 128 * (number == 4)
        return tensor(pixels)

    write_theirs(blotted)
    Path("data").rename("gone")  # which saves searching them
    for _ in range(2):
        cli.refuses("diff", "ours", "theirs", "--picture", "new/diff.png")
    Path("gone").rename("data")
    ours, theirs, error = np.array_split(np.asarray(Image.open("new/diff.png")), 3, axis=1)
    assert (error[100, 100].tolist(), error[300, 300].tolist()) == ([255, 255, 0], [0, 0, 0])
    assert {tuple(ours[300, 300]), tuple(theirs[300, 300])} <= set(
        map(tuple, cropped(read(4))[28:].reshape(-1, 3))
    )
    Path("mine.png").write_bytes(b"mine")
    assert "mine.png" in cli.refuses("diff", "ours", "theirs", "--picture", "mine.png")
    assert Path("mine.png").read_bytes() == b"mine"
    assert "with .png" in cli.refuses("diff", "ours", "theirs", "--picture", "diff.txt")
    assert "was not drawn" in cli("diff", "ours", "ours", "--picture", "none.png")


def test_texts_in_another_order(cli):
    Path("a.tsv").write_text("text\nthe cat\na dog\nthe mat\n")
    export_texts("a.tsv", inputs=["input_ids"])
    files = read_tree("out/bin")
    write_tree("theirs", dict(zip(sorted(files), map(files.get, sorted(files)[::-1]), strict=True)))
    printed = cli.refuses("diff", "out", "theirs")
    assert "2 are paired with the wrong samples, such as 000000.bin: it holds our 000002" in printed
    assert "size: 25% of the values in those files differ; the largest error is 5 in" in printed
    assert "holds no pictures" in cli.refuses("diff", "out", "theirs", "--picture", "diff.png")


@pytest.mark.usefixtures("exported")
def test_the_recipe_can_be_pasted_after_an_inline_one(cli):
    cli("bin", "data", "theirs", "-j1")
    cli("bin", "data", "ours", "-j1", "--recipe", "{extends: tresnet, scale: 255}")
    last = cli.refuses("diff", "ours", "theirs/bin").splitlines()[-1]
    assert last == "  {extends: tresnet, scale: 1}"


def steps_of(text):
    recipes = check_config({"recipes": {"r": parse_yaml(text, "test")}}, "test").recipes
    return resolve(recipe_spec("r", recipes))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_recipe_on_one_line_reads_back_as_itself(preset):
    assert one_line(PRESETS[preset].recipe, preset) == f"{{extends: {preset}}}"
    for changes in ("color: bgr, layout: hwc", "size: 96", "dtype: float16, scale: 1, std: 1e-2"):
        if preset != "aipp" or "dtype" not in changes:
            recipe = steps_of(f"{{extends: {preset}, {changes}}}")
            assert steps_of(one_line(recipe)) == recipe


def test_steps_that_no_preset_has_are_written_out():
    recipe = steps_of(
        "{steps: [{pad: {multiple: 32}}, {cast: float64}, {add: 1e-7}, {layout: hwc}]}"
    )
    assert one_line(recipe).startswith("{steps: [")
    assert steps_of(one_line(recipe)) == recipe


@pytest.mark.oracle
@pytest.mark.workflow
def test_scripts_that_use_torchvision_and_transformers(cli, public_data, tmp_path, monkeypatch):
    photos = sorted((public_data / "photos").iterdir())[::50]
    write_tree("data", {path.name: path.read_bytes() for path in photos})
    settings = {"image_processor_type": "ViTImageProcessor", "size": 224}
    write_tree("model", {"preprocessor_config.json": json.dumps(settings).encode()})
    question = {
        "model": tmp_path / "model",
        "images": tmp_path / "data",
        "out": tmp_path / "theirs",
    }
    ask_oracle("tests/oracles/torch-tests.yaml", "their_folders.py", question, tmp_path)
    project = Project(tmp_path)
    project.configure(
        images={"val": {"source": "data", "recipes": ["vit"], "shards": 1}},
        recipes={"vit": {"huggingface": "model", "backend": "pil"}},
    )
    project.run("prep_bin")
    cli("bin", "data", "steps", "-j1")

    for name, expected in {
        "flip": "a flip",
        "aliased": "no antialiasing",
        "aliased-bicubic": "another mean and std + no antialiasing",
    }.items():
        assert causes(cli.refuses("diff", "steps", f"theirs/{name}")) == expected

    vit = project.result(recipe="vit")
    assert "equal: all 4" in cli("diff", vit, "theirs/pil")
    printed = cli.refuses("diff", vit, "theirs/torchvision")
    assert causes(printed) == "transformers' two back ends"
    assert "value for value" in printed
    assert "\n  {huggingface: model, backend: torchvision}\n" in printed

    files = {name: np.frombuffer(data, "f4") for name, data in read_tree("theirs/pil").items()}
    write_tree("bgr", {name: one.reshape(3, -1)[::-1].tobytes() for name, one in files.items()})
    assert causes(cli.refuses("diff", vit, "bgr")) == "swapped channels"
    write_tree(
        "noisy",
        {name: (one + (one > 0.5) / np.float32(127.5)).tobytes() for name, one in files.items()},
    )
    assert "cause" not in cli.refuses("diff", vit, "noisy").replace("no known cause", "")
    monkeypatch.setenv("TENSORMILL_HOME", str(tmp_path / "no-envs"))
    assert "likely cause: transformers' two" in cli.refuses("diff", vit, "theirs/torchvision")
