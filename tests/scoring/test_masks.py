"""Masks as tools and datasets save them, and segmenters with one channel or a void one."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from support.files import encoded, noise, read_table, write_tree
from support.scoring import export, refusal, score, write_results
from tensormill.core.errors import UserError
from tensormill.scoring.tasks.labelmaps import read_labelmap

SEGMENT = {"task": "segmentation", "truth": "masks"}
NAMES = ["background", "cat", "hot dog"]
COLOURS = np.uint8([[0, 0, 0], [250, 50, 83], [36, 179, 83]])
LABELMAP = b"# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:250,50,83::\n"
LABELMAP += b"hot dog:36,179,83::\n"


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr("tensormill.scoring.score._DRAWN", 0)  # for speed


def picture(values):
    return Image.fromarray(np.asarray(values, np.uint8))


def png(values):
    return encoded(picture(values), "PNG")


def scene(cli, classes, seed=0):
    """An export of three photos of 36x24, and each one's classes."""
    rng = np.random.default_rng(seed)
    masks = {f"p{n}": rng.integers(0, classes, (4, 6)).repeat(6, 0).repeat(6, 1) for n in range(3)}
    photos = {f"{name}.jpg": encoded(noise(int(name[1]), (36, 24))) for name in masks}
    return export(cli, write_tree("data", photos)), masks


def answer(tensors, masks, encode=lambda mask: mask):
    write_results(tensors, lambda sample, _: [encode(masks[sample.stem])], "npy")


def save(masks, encode=png, name="{}.png"):
    write_tree("masks", {name.format(stem): encode(mask) for stem, mask in masks.items()})


def resized_twice(mask):
    large = picture(mask * 255).resize((108, 72), Image.BICUBIC)
    return encoded(large.resize((36, 24), Image.BILINEAR), "PNG")


def with_palette(mask, order=(0, 1, 2)):
    image = picture(np.argsort(order)[mask])
    image.putpalette(COLOURS[list(order)].tobytes())
    return encoded(image, "PNG")


TWO_CLASSES = {
    "grey": lambda mask: png(mask * 255),
    "rgb": lambda mask: png(np.dstack([mask * 255] * 3)),
    "alpha": lambda mask: png(np.dstack([0 * mask] * 3 + [mask * 255])),
    "one bit": lambda mask: encoded(Image.fromarray(mask == 1), "PNG"),
    "jpeg": lambda mask: encoded(picture(mask * 255).convert("RGB"), quality=50),
    "resized": resized_twice,
}


@pytest.mark.parametrize("form", TWO_CLASSES)
def test_black_and_white_masks(cli, form):
    tensors, masks = scene(cli, 2)
    masks["p0"][:] = 0
    save(masks, TWO_CLASSES[form], "{}.jpg" if form == "jpeg" else "{}.png")
    answer(tensors, masks)
    assert score(cli, **SEGMENT, classes=2)["miou"] == 1
    answer(tensors, masks, np.zeros_like)
    found = score(cli, **SEGMENT, classes=2, ignore=[], allow_chance=True)
    background = np.mean([mask == 0 for mask in masks.values()])
    assert (found["miou"], found["object_dice"]) == (pytest.approx(background / 2), 0)


def cvat(masks):
    save(masks, lambda mask: png(COLOURS[mask]), "SegmentationClass/{}.png")
    save(masks, lambda mask: png(COLOURS[::-1][mask]), "SegmentationObject/{}.png")
    Path("masks/labelmap.txt").write_bytes(LABELMAP)


def roboflow(masks):
    save(masks, png, "{}_mask.png")
    save(masks, lambda _: encoded(noise()), "{}.jpg")
    Path("masks/_classes.csv").write_text("Pixel Value, Class\n0, background\n1, cat\n2, hot dog")


def labelme(masks):
    save(masks, with_palette, "SegmentationClass/{}.png")
    save(masks, lambda _: encoded(noise()), "SegmentationClassVisualization/{}.jpg")
    Path("masks/class_names.txt").write_text("_background_\ncat\nhot dog")


def optimised(masks):
    save(masks, lambda mask: with_palette(mask, (2, 0, 1)))
    Path("masks/label_colors.txt").write_text("0 0 0\tbg\n250 50 83\tcat\n36 179 83\t\thot dog")


def grey_levels(masks):
    save(masks, lambda mask: png(np.uint8([0, 128, 255])[mask]))
    Path("masks/labelmap.txt").write_text("0 background\n128 cat\n255 hot dog\n")


@pytest.mark.parametrize("write", [cvat, roboflow, labelme, optimised, grey_levels])
def test_a_tools_export_names_its_classes(cli, write):
    tensors, masks = scene(cli, 3)
    write(masks)
    answer(tensors, masks)
    found = score(cli, **SEGMENT)
    assert (found["miou"], found["count"], found["partial"]) == (1, 3, False)
    assert "1 cat, 2 hot dog" in found["assumed"][-1]
    answer(tensors, masks, lambda mask: np.array([0, 3, 1])[mask])
    found = score(cli, **SEGMENT, classes=["background", "Hot_Dog", "bird", "cat"])
    assert found["miou"] == 1
    assert "paired by name" in found["notes"][0]
    answer(tensors, masks, np.zeros_like)
    assert score(cli, **SEGMENT, allow_chance=True)["miou"] < 0.2


def test_classes_that_do_not_pair(cli):
    tensors, masks = scene(cli, 3)
    cvat(masks)
    answer(tensors, masks, lambda mask: mask % 2)
    assert "'hot dog', which the model lacks" in refusal(cli, **SEGMENT, classes=NAMES[:2])
    assert score(cli, **SEGMENT, classes=NAMES[:2], ignore="hot dog")["miou"] == 1
    assert "Did you mean 'cat'" in refusal(cli, **SEGMENT, ignore="cats")
    assert "cannot be paired with the model's 21" in refusal(cli, **SEGMENT, classes=21)
    answer(tensors, masks)
    found = score(cli, **SEGMENT, classes=["background", "cat", "sausage"])
    assert "hot dog is sausage" in found["assumed"][-1]

    inner = SEGMENT | {"truth": "masks/SegmentationClass"}
    assert "as `labelmap`" in refusal(cli, **inner, classes=3)
    assert score(cli, **inner, labelmap="masks/labelmap.txt")["miou"] == 1
    Path("masks/labelmap.txt").write_bytes(LABELMAP.replace(b"179", b"180"))
    assert "has the colour 36,179,83" in refusal(cli, **SEGMENT)


@pytest.mark.parametrize(
    "text",
    [
        LABELMAP.decode(),
        "name,r,g,b\nbackground,0,0,0\ncat,250,50, 83\nhot dog,36,179,83\n",
        'Classes 2024\n\nname;b;g;r\n"background";0;0;0\n"cat";83;50;250\n"hot dog";83;179;36;\n',
        "group,name,r,g,b\nnone,background,0,0,0\npet,cat,250,50,83\nfood,hot dog,36,179,83\n",
        "0 0 0 background\n250 50 83 cat\n36 179 83 hot dog\n",
        "id,name,color\n2,hot dog,#24B353\n0,background,#000000\n1,cat,#fa3253\n",
        "1\tcat\t(250, 50, 83)\n2\thot dog\t(36, 179, 83)\n0\tbackground\t(0, 0, 0)\n",
    ],
)
def test_labelmaps_as_people_write_them(text):
    labelmap = read_labelmap("labelmap.txt", text)
    assert list(labelmap.names.values()) == NAMES
    assert labelmap.colours == {tuple(colour): n for n, colour in enumerate(COLOURS.tolist())}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:0,0,0::\nb:0,0,0::\n", "lines 1 and 2 have the same colour"),
        ("a:0,0,0::\nb:1,2\nc:1,1,1\n", "line 2 is not"),
        ("a:0,0\nb:1,2,3\nc:1,1,1\n", "line 1 is not"),
        ("a,0,0,0\nb,300,0,0\n", "line 2 has a number over 255"),
    ],
)
def test_broken_labelmaps_are_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        read_labelmap("labelmap.txt", text)


def test_a_class_that_would_be_ignored_stops_the_score(cli):
    tensors, masks = scene(cli, 3)
    save(masks, lambda mask: png(np.where(mask, 255, 0)))
    answer(tensors, masks, np.zeros_like)
    for keys in ({"classes": 2, "ignore": 255}, {"classes": 21}):
        assert "a model that finds nothing would be perfect" in refusal(cli, **SEGMENT, **keys)

    save(masks, lambda mask: png(np.where(mask == 2, 255, mask)))
    answer(tensors, masks, lambda mask: mask % 2)
    assert score(cli, **SEGMENT, classes=2)["settings"]["ignore"] == [255]
    assert "every class but the last" in refusal(cli, **SEGMENT, classes=3)
    assert score(cli, **SEGMENT, classes=3, ignore=255)["miou"] == 1


def test_masks_that_only_resemble_black_and_white_ones(cli):
    tensors, masks = scene(cli, 3)
    answer(tensors, masks, lambda mask: mask // 2)
    save(masks, lambda mask: png(np.uint8([0, 128, 255])[mask]))
    assert "has the value 128" in refusal(cli, **SEGMENT, classes=2)
    assert score(cli, **SEGMENT, classes=2, ignore=128)["miou"] == 1

    save(masks, lambda mask: png(mask // 2 * 255))
    Path("masks/p1.png").write_bytes(png(masks["p1"] // 2))
    assert "set `mask_ids: binary`" in refusal(cli, **SEGMENT, classes=2)
    assert score(cli, **SEGMENT, mask_ids="binary")["miou"] == 1


def test_a_void_channel_is_in_no_mean(cli):
    tensors, masks = scene(cli, 2)
    save(masks)
    said = {name: mask.copy() for name, mask in masks.items()}
    said["p0"][0, 0] = 2
    answer(tensors, said)
    pixels = np.sum([mask == masks["p0"][0, 0] for mask in masks.values()])
    found = score(cli, **SEGMENT, classes=3, ignore=[2, 255])
    assert found["miou"] == pytest.approx((2 - 1 / pixels) / 2)
    assert read_table("score/classes.tsv")[2]["iou"] == ""


def test_cityscapes_with_erfnets_twentieth_channel(cli):
    tensors, masks = scene(cli, 3)
    save(masks, lambda mask: png(np.uint8([7, 26, 0])[mask]), "{}_gtFine_labelIds.png")
    answer(tensors, masks, lambda mask: np.array([0, 13, 19])[mask])
    assert score(cli, **SEGMENT, classes=20)["miou"] == 1


def test_dice_as_each_field_has_it(cli):
    tensors, masks = scene(cli, 2)
    masks["p0"][6:] = 0
    save(masks)
    answer(tensors, masks, lambda mask: np.roll(mask, 2, axis=1))
    found = score(cli, **SEGMENT, classes=2)
    # The first three are from mmsegmentation, and the last from torchmetrics.
    expected = {
        "dice": 0.884523,
        "object_iou": 0.757576,
        "object_dice": 0.862069,
        "image_dice": 0.865741,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


ONE_CHANNEL = {
    "logits": lambda mask: np.float32(np.where(mask, 0.4, -4))[None],
    "probabilities": lambda mask: np.float32(mask * 0.7 + 0.304)[..., None],
    "pixels": lambda mask: np.uint8(mask * 255),
}


@pytest.mark.parametrize("form", ONE_CHANNEL)
def test_one_channel_is_settled_for_the_whole_run(cli, form):
    """By itself, the first image's logit of 0.4 would pass for a probability."""
    tensors, masks = scene(cli, 2)
    masks["p0"][:] = 1
    save(masks)
    answer(tensors, masks, ONE_CHANNEL[form])
    for classes in (1, ["crack"]):
        found = score(cli, **SEGMENT, classes=classes)
        assert found["miou"] == 1
    assert form == "pixels" or f"the one channel holds {form}" in str(found["assumed"])


def test_an_unusual_channel_needs_its_threshold(cli):
    tensors, masks = scene(cli, 2)
    save(masks)
    answer(tensors, masks, lambda mask: np.float32(mask * 200 + 20)[None])
    assert "goes from 20 to 220" in refusal(cli, **SEGMENT, classes=2)
    assert score(cli, **SEGMENT, classes=2, mask_threshold=128)["miou"] == 1


def test_the_mask_may_be_shrunk_to_the_tensor(cli):
    _, masks = scene(cli, 3)
    masks = {name: np.roll(mask, 1, axis=1) for name, mask in masks.items()}
    save(masks)
    tensors = export(cli, "data", "{extends: yolo, size: 15, pad_anchor: top-left}")

    def shrunk(mask):
        return np.pad(picture(mask).resize((15, 10), Image.NEAREST), ((0, 5), (0, 0)))

    answer(tensors, masks, shrunk)
    assert score(cli, **SEGMENT, classes=3, score_size="tensor")["miou"] == 1
    assert score(cli, **SEGMENT, classes=3)["miou"] < 0.95


@pytest.mark.parametrize("applied", [False, True])
def test_masks_of_upright_photos(cli, applied):
    """Each photo's red is its own mask, and the model gives that back."""
    stored = np.random.default_rng(0).integers(0, 3, (12, 20))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        write_tree("data", {f"{orientation}.png": encoded(picture(stored), "PNG", exif=exif)})
        upright = ImageOps.exif_transpose(Image.open(f"data/{orientation}.png"))
        write_tree("masks", {f"{orientation}.png": png(upright)})
        write_tree("as_stored", {f"{orientation}.png": png(stored)})
    tensors = export(cli, "data", f"{{steps: [{{decode: {{exif: {applied}}}}}, {{layout: chw}}]}}")
    write_results(tensors, lambda one, _: [tensors.tensors(one)["input"][0]], "npy")
    for truth, view in (("masks", "upright"), ("as_stored", "stored"), ("data", "upright")):
        found = score(cli, task="segmentation", truth=truth, classes=3)
        assert (found["miou"], found["settings"]["drawn_on"]) == (1, view)


def test_only_a_blank_mask_may_have_other_proportions(cli):
    tensors, masks = scene(cli, 3)
    masks["p0"][:] = 0
    answer(tensors, masks)
    save(masks | {"p0": np.zeros((50, 20))})
    assert score(cli, **SEGMENT, classes=3)["miou"] == 1
    assert read_table("score/classes.tsv")[0]["truth_pixels"] == str(
        np.sum([mask == 0 for mask in masks.values()])
    )
    save({"p0": np.eye(50, 20)})
    assert "its mask is 20x50, the image 36x24" in refusal(cli, **SEGMENT, classes=3)


def test_masks_are_not_taken_for_photos(cli):
    _, masks = scene(cli, 3)
    roboflow(masks)
    write_results(export(cli, "masks"), lambda *_: [masks["p0"]], "npy")
    assert "holds masks as well as photos" in refusal(cli, **SEGMENT, partial=True)


@pytest.mark.parametrize("ending", ["_L", "_gtFine_color", ".anno"])
def test_all_the_masks_may_add_an_ending_to_their_photos_names(cli, ending):
    tensors, masks = scene(cli, 3)
    write_results(tensors, lambda one, _: [masks[one.stem]])
    write_tree("masks", {f"{name}{ending}.png": png(mask) for name, mask in masks.items()})
    assert score(cli, **SEGMENT, classes=3)["miou"] == 1
    write_tree("others", {f"q{name}{ending}.png": png(mask) for name, mask in masks.items()})
    assert f"is about qp0{ending}.png" in refusal(cli, **SEGMENT | {"truth": "others"}, classes=3)


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_one_channel_of_codes_is_not_read_as_uint8(cli, dtype):
    """uint16 has the size of two classes' bytes, and saturated probabilities fill both alike."""
    fields = {f"p{n}": noise(n, (4, 4)).convert("L").resize((96, 96)) for n in range(3)}
    logits = {name: np.asarray(field) - 140.0 for name, field in fields.items()}
    write_tree("data", {f"{name}.png": png(field) for name, field in fields.items()})
    write_tree(
        "masks", {f"{name}.png": png(np.where(one > 0, 255, 0)) for name, one in logits.items()}
    )

    def codes(sample, _):
        logit = logits[sample.stem]
        values = logit.clip(-128) if dtype == "int8" else 65535 / (1 + np.exp(-2 * logit))
        return [values.round().astype(dtype)]

    write_results(export(cli, "data"), codes)
    assert f"is 96x96 {dtype}: quantised codes" in refusal(cli, **SEGMENT, classes=2)
    middle = 0 if dtype == "int8" else 32768
    assert score(cli, **SEGMENT, classes=2, mask_threshold=middle)["miou"] == 1
