from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.files import encoded, jpeg, noise, read_table, write_tree
from support.scoring import RAW, export, refusal, score, write_results
from tensormill.exports.geometry import Frame, Resampler

SEGMENT = {"task": "segmentation", "truth": "masks"}
PADDED = "{steps: [{pad: {size: 64, anchor: %s}}, {layout: chw}]}"


def png(values):
    return encoded(Image.fromarray(np.asarray(values, np.uint8)), "PNG")


def one_hot(labels, classes):
    return (labels == np.arange(classes)[:, None, None]).astype(np.float32)


def in_tensor(image, frame, fill=0):
    """For recipes that do not resize."""
    padded = np.pad(image, [(99, 99)] * 2 + [(0, 0)] * (image.ndim - 2), constant_values=fill)
    return padded[99 - int(frame.top) :, 99 - int(frame.left) :][: frame.size[0], : frame.size[1]]


@pytest.mark.parametrize(
    "encode",
    [lambda m: one_hot(m, 11), lambda m: one_hot(m, 11).astype("f2"), lambda m: m.astype("i8")],
)
def test_camvid_gives_the_published_miou(cli, public_data, encode):
    tensors, folder = export(cli, public_data / "camvid/images"), public_data / "camvid/masks"
    masks = [np.asarray(Image.open(folder / one.source)) for one in tensors.samples]
    earlier = dict(zip(tensors.samples, np.roll(masks, 1, axis=0) % 11, strict=True))
    write_results(tensors, lambda sample, _: [encode(earlier[sample])])
    found = score(cli, task="segmentation", truth=folder, classes=11, ignore=11)
    assert (found["miou"], found["pixel_accuracy"]) == pytest.approx((0.73278, 0.95518), abs=1e-5)
    ious = [float(row["iou"]) for row in read_table("score/classes.tsv")]
    assert np.mean(ious) == pytest.approx(found["miou"], abs=1e-6)
    assert "has the value 11" in refusal(cli, task="segmentation", truth=folder, classes=11)


def test_ade20k_needs_its_zero_reduced(cli, public_data):
    tensors, folder = export(cli, public_data / "ade/images"), public_data / "ade/annotations"

    def answer(sample, _):
        return [np.asarray(Image.open(folder / f"{sample.stem}.png")).astype("i4").clip(1) - 1]

    write_results(tensors, answer)
    keys = {"task": "segmentation", "truth": folder, "classes": 150}
    assert score(cli, **keys, reduce_zero_label=True)["miou"] == 1
    assert "With `reduce_zero_label: true`, miou is 1.0000" in score(cli, **keys)["warnings"][0]


@pytest.fixture
def blocks():
    """Masks of 3 classes in blocks of 8 pixels, for images of 56x40."""
    chance = np.random.default_rng(0)
    masks = {f"{n}": chance.integers(0, 3, (5, 7)).repeat(8, 0).repeat(8, 1) for n in range(3)}
    write_tree("data", {f"{name}.jpg": jpeg(int(name), (56, 40)) for name in masks})
    write_tree("masks", {f"{name}.png": png(mask) for name, mask in masks.items()})
    return masks


@pytest.mark.parametrize(
    "recipe",
    [
        PADDED % "top-left",
        PADDED % "center",
        "{steps: [{windows: {size: 32, stride: 20}}, {layout: chw}]}",
        "{steps: [{pad: {size: 48}}, {windows: {size: 48, stride: 4}}, {layout: hwc}]}",
    ],
)
@pytest.mark.parametrize("form", ["logits", "map"])
def test_padding_is_cut_and_windows_are_joined(cli, blocks, recipe, form):
    def answer(sample, frame):
        labels = in_tensor(blocks[sample.source[0]], frame, fill=2)
        return [one_hot(labels, 3) if form == "logits" else labels]

    write_results(export(cli, "data", recipe), answer, "npy")
    assert score(cli, **SEGMENT, classes=3)["miou"] == 1


def test_overlapping_logits_are_averaged(cli, blocks):
    """A window is a little wrong, or very right. A vote, or the last window, would lose."""
    tensors = export(cli, "data", "{steps: [{windows: {size: 40, stride: 8}}, {layout: chw}]}")

    def answer(sample, frame):
        labels = in_tensor(blocks[sample.source[0]], frame)
        logits = one_hot(labels, 3) * 9
        wrong = one_hot((labels + 1) % 3, 3)
        logits[..., : 0 if not frame.left else 32] = wrong[..., : 0 if not frame.left else 32]
        return [logits]

    write_results(tensors, answer, "npy")
    assert score(cli, **SEGMENT, classes=3)["miou"] == 1


def test_what_a_crop_leaves_out_is_said(cli, blocks):
    tensors = export(cli, "data", "{steps: [{crop: {size: 40}}, {layout: chw}]}")
    write_results(tensors, lambda one, frame: [in_tensor(blocks[one.stem], frame)])
    found = score(cli, **SEGMENT, classes=3)
    assert (found["miou"], found["cropped_pixels"]) == (1, 3 * 16 * 40)
    assert "crops off 28.6% of the pixels" in found["notes"][0]


def test_a_palettes_indexes_count_and_colours_are_refused(cli, blocks):
    write_results(export(cli, "data"), lambda one, _: [blocks[one.stem]])
    for name, mask in blocks.items():
        image = Image.fromarray(np.where(np.eye(40, 56), 255, mask).astype(np.uint8))
        image.putpalette([200, 0, 0, 0, 0, 0, 9, 9, 200] + [255] * 759)
        image.save(f"masks/{name}.png")
    assert score(cli, **SEGMENT, classes=["a", "b", "c"])["miou"] == 1
    image.convert("RGB").save("masks/2.png")
    assert "masks/2.png holds colours" in refusal(cli, **SEGMENT, classes=3)


def test_cityscapes_as_it_is_published(cli):
    ids = np.repeat([[7, 26, 33, 0, 4]], 20, axis=0).repeat(8, axis=1)
    write_tree("data", {"ulm/ulm_0_19_leftImg8bit.png": encoded(noise(size=(40, 20)), "PNG")})
    kinds = ("color", "instanceIds", "labelIds")
    write_tree("masks/val/ulm", {f"ulm_0_19_gtFine_{kind}.png": png(ids) for kind in kinds})
    labels = np.repeat([[0, 13, 13, 5, 5]], 20, axis=0).repeat(8, axis=1)
    write_results(export(cli, "data"), lambda *_: [one_hot(labels, 19)])
    assert score(cli, **SEGMENT)["miou"] == pytest.approx((1 + 0.5 + 0) / 3)
    assert read_table("score/classes.tsv")[13]["name"] == "car"


def test_logits_of_two_classes_are_as_large_as_a_map_of_int64(cli, blocks):
    write_results(export(cli, "data"), lambda one, _: [one_hot(blocks[one.stem] % 2, 2)])
    keys = SEGMENT | {"classes": 2, "ignore": 2}
    assert score(cli, **keys)["miou"] == 1
    assert score(cli, **keys, dtype="float32")["miou"] == 1


@given(*[st.integers(1, 30)] * 4, st.integers(0, 9), st.integers(0, 9))
def test_padding_never_reaches_the_image(height, width, new_height, new_width, top, left):
    plane = np.pad(np.ones((height, width)), ((top, 3), (left, 5)), constant_values=9)
    frame = Frame(plane.shape, (height, width), 1, 1, top, left)
    resampler = Resampler(plane.shape, frame, (new_height, new_width))
    for resized in (resampler.bilinear(plane), resampler.nearest(plane)):
        assert np.array_equal(resized, np.ones((new_height, new_width)))


UNIT = "{steps: [%s {cast: float32}, {divide: 255}, {layout: chw}]}"


@pytest.mark.parametrize("recipe", [RAW, UNIT % "", UNIT % "{pad: {size: 130}},"])
def test_set5_gives_the_published_psnr(cli, public_data, recipe):
    tensors = export(cli, public_data / "set5/lr_x4", recipe)

    def enlarged(sample, frame):
        small = Image.open(public_data / "set5/lr_x4" / sample.source)
        pixels = np.asarray(small.resize((small.width * 4, small.height * 4), Image.BICUBIC))
        canvas = np.zeros((frame.size[0] * 4, frame.size[1] * 4, 3), np.uint8)
        canvas[int(frame.top) * 4 :, int(frame.left) * 4 :][: len(pixels), : pixels.shape[1]] = (
            pixels
        )
        planes = canvas.transpose(2, 0, 1)
        return [planes if recipe == RAW else planes / np.float32(255)]

    write_results(tensors, enlarged)
    found = score(cli, task="restoration", truth=public_data / "set5/hr")
    assert found["psnr"] == pytest.approx(28.430, abs=5e-4)
    assert found["ssim"] == pytest.approx(0.8111, abs=5e-5)
    assert (found["settings"]["luma"], found["settings"]["border"]) == (True, 4)


def test_restorations_conventions_are_settings(cli):
    """Red is 10 too high everywhere, and the outermost pixels are black."""
    truth = np.asarray(noise(size=(41, 33))) // 2 + 20  # one more than twice the input
    write_tree("data", {"0801x2.png": encoded(noise(size=(20, 16)), "PNG")})
    write_tree("hr", {"0801.png": png(truth)})
    answer = np.pad(truth[1:31, 1:39] + [10, 0, 0], ((1, 1), (1, 1), (0, 0))).astype("f4")
    tensors = export(
        cli, "data", "{steps: [{decode: {color: bgr}}, {cast: float32}, {layout: hwc}]}"
    )
    write_results(tensors, lambda *_: [answer[..., ::-1]])
    keys = {"task": "restoration", "truth": "hr"}
    assert score(cli, **keys)["psnr"] == pytest.approx(20 * np.log10(255 / (10 * 65.481 / 255)))
    assert score(cli, **keys, luma=False)["psnr"] == pytest.approx(10 * np.log10(255**2 * 3 / 100))
    assert score(cli, **keys, border=0)["psnr"] < 25

    write_results(tensors, lambda *_: [answer[..., ::-1] / 255])
    assert "With `value_range: [0, 1]`" in score(cli, **keys)["warnings"][0]
    Path("hr/0801.png").write_bytes(png(truth[:, :36]))
    assert "its truth is 36x33, and the output covers 40x32" in refusal(cli, **keys)


def test_a_restorers_pixels_are_compared_in_the_units_of_its_float_reference(cli):
    truth = np.asarray(noise(size=(32, 32)))
    write_tree("hr", {"1.png": png(truth)})
    tensors = export(cli, "hr", "{steps: [{cast: float32}, {divide: 255}, {layout: chw}]}")
    planes = truth.transpose(2, 0, 1)
    write_results(tensors, lambda *_: [(planes / 255 + 0.001).astype("f4")], "npy", "cpu")
    write_results(tensors, lambda *_: [planes], "npy")
    against = score(cli, task="restoration", truth="hr", against="cpu")["against"]
    assert against["max_error"] == pytest.approx(0.001, abs=1e-5)


@pytest.mark.parametrize("levels", ["grey of 0 to 255", "luma of 16 to 235"])
def test_a_grey_model_is_measured_in_the_grey_of_its_inputs(cli, levels):
    truth = noise(size=(4, 4)).resize((32, 32), Image.BICUBIC)
    grey = truth.convert("L")
    if "luma" in levels:  # as MATLAB's rgb2ycbcr
        grey = Image.fromarray(np.uint8(np.rint(np.asarray(grey) * (219 / 255) + 16)))
    write_tree("hr", {"a.png": png(truth)})
    write_tree("data", {"a.png": png(grey.reduce(2))})
    tensors = export(cli, "data", UNIT % "{decode: {color: grey}},")
    write_results(tensors, lambda *_: [np.float32(grey)[None] / 255], "npy")
    keys = {"task": "restoration", "truth": "hr"}
    found = score(cli, **keys)
    assert found["psnr"] > (50 if "luma" in levels else 99)
    assert f"the model's one channel is {levels}," in "".join(found["assumed"])

    # The answer is converted together with the truth, so an error keeps its size.
    error = np.indices((32, 32)).sum(axis=0) % 2 * 16 - 8
    write_results(tensors, lambda *_: [np.float32(grey + error)[None] / 255], "npy")
    on_luma, on_grey = (score(cli, **keys, luma=luma)["psnr"] for luma in (True, False))
    own = on_luma if "luma" in levels else on_grey
    assert own == pytest.approx(20 * np.log10(255 / 8), abs=0.1)
    assert on_luma - on_grey == pytest.approx(20 * np.log10(255 / 219), abs=0.1)
    write_results(tensors, lambda *_: [np.zeros((1, 32, 32), "f4")], "npy")
    assert score(cli, **keys)["psnr"] < 10


def test_a_restorers_codes_are_not_taken_for_pixels(cli):
    truth = np.asarray(noise(size=(4, 4)).resize((64, 64), Image.BICUBIC))
    write_tree("data", {"a.png": png(truth)})
    tensors = export(cli, "data", UNIT % "")
    error = np.random.default_rng(0).normal(0, 5, truth.shape)
    pixels = (truth + error).clip(0, 255).round().transpose(2, 0, 1)
    keys = {"task": "restoration", "truth": "data"}
    write_results(tensors, lambda *_: [np.uint8(pixels)], "npy")
    right = score(cli, **keys)["psnr"]

    write_results(tensors, lambda *_: [np.uint8(np.rint(pixels / 255 / 0.0045 + 12))], "npy")
    assert "black near 12 and white near 234" in refusal(cli, **keys)
    found = score(cli, **keys, signature={"0": {"scale": 0.0045, "zero_point": 12}})
    assert found["psnr"] == pytest.approx(right, abs=0.05)
    assert score(cli, **keys, value_range=[0, 255])["psnr"] < right - 1


def test_a_recipe_that_stretches_a_restorers_input_gets_the_blame(cli):
    write_tree("data", {"a.png": png(noise(size=(20, 20)))})
    write_tree("hr", {"a.png": png(noise(size=(60, 60)))})
    tensors = export(cli, "data", UNIT % "{resize: {rule: stretch, size: 32}},")
    write_results(tensors, lambda *_: [np.zeros((3, 96, 96), "f4")])
    assert "the recipe resizes a.png to 32x32" in refusal(cli, task="restoration", truth="hr")


def test_a_true_image_is_rotated_as_its_input_was(cli):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = noise(size=(20, 16))
    write_tree("data", {"a.png": encoded(photo, "PNG", exif=exif)})
    tensors = export(cli, "data", UNIT % "{decode: {exif: true}},")
    write_results(tensors, lambda one, _: [tensors.tensors(one)["input"]], "npy")
    assert score(cli, task="restoration", truth="data")["psnr"] == 100
