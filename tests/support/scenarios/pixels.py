"""Segmentation, restoration, retrieval and verification."""

from pathlib import Path

import numpy as np
from PIL import Image

from support.files import encoded, write_tree
from support.scenarios import Scenario
from support.scoring import RAW, export

HEIGHT, WIDTH = 16, 24
COUNT = 12
UNIT = "{steps: [{cast: float32}, {divide: 255}, {layout: chw}]}"


def png(values):
    return encoded(Image.fromarray(np.asarray(values, np.uint8)), "PNG")


def photos(rng, names, size=(HEIGHT, WIDTH)):
    pixels = {name: rng.integers(0, 256, (*size, 3), np.uint8) for name in names}
    write_tree("data", {name: png(values) for name, values in pixels.items()})
    return pixels


def blocks(rng, classes):
    """A mask for each image that it writes, in blocks of 4 pixels."""
    names = photos(rng, [f"p{number}.png" for number in range(COUNT)])
    grid = HEIGHT // 4, WIDTH // 4
    return {name: rng.integers(0, classes, grid).repeat(4, 0).repeat(4, 1) for name in names}


def segmentation(classes, encode, white=1):
    def build(cli, seed):
        rng = np.random.default_rng(seed)
        masks = blocks(rng, classes)
        write_tree("masks", {name: png(mask * white) for name, mask in masks.items()})
        outputs = {name: [encode(mask, rng)] for name, mask in masks.items()}
        keys = {"task": "segmentation", "truth": "masks", "classes": classes}
        return Scenario(export(cli, "data"), keys, ["out"], lambda one, _: outputs[one.source])

    return build


def class_logits(mask, rng):
    is_class = mask == np.arange(3)[:, None, None]
    return np.float32(np.where(is_class, 5, -3) + rng.uniform(-1, 1, is_class.shape))


def one_logit(mask, rng):
    return np.float32(np.where(mask, 3, -3) + rng.uniform(-1, 1, mask.shape))[None]


def one_probability(mask, rng):
    return 1 / (1 + np.exp(-one_logit(mask, rng)))


def restoration(scale, color):
    def build(cli, seed):
        rng = np.random.default_rng(seed)
        outputs = {}
        for name in (f"p{number}.png" for number in range(COUNT)):
            cells = rng.integers(0, 256, (HEIGHT // 4, WIDTH // 4, 3), np.uint8)
            size = WIDTH * scale, HEIGHT * scale
            truth = np.array(Image.fromarray(cells).resize(size, Image.BILINEAR))
            truth[0, :2] = [[0], [255]]  # so that 8 bits hold the outputs exactly
            small = np.asarray(Image.fromarray(truth).reduce(scale))
            write_tree("data", {name: png((small + rng.normal(0, 9, small.shape)).clip(0, 255))})
            write_tree("clean", {name: png(truth)})
            pixels = np.atleast_3d(
                Image.fromarray(truth).convert("L" if color == "grey" else "RGB")
            )
            outputs[name] = [pixels.transpose(2, 0, 1) / np.float32(255)]
        recipe = UNIT.replace("[", f"[{{decode: {{color: {color}}}}}, ")
        keys = {"task": "restoration", "truth": "clean"}
        tensors = export(cli, "data", recipe)
        return Scenario(tensors, keys, ["output"], lambda one, _: outputs[one.source])

    return build


def embeddings(cli, rng, person_of, keys):
    """`person_of` has a number for each image's name."""
    photos(rng, person_of, (8, 8))
    people = rng.normal(size=(max(person_of.values()) + 1, 96))
    outputs = {
        name: [np.float32(people[person] + rng.normal(size=96) / 10)]
        for name, person in person_of.items()
    }
    return Scenario(export(cli, "data", RAW), keys, ["feat"], lambda one, _: outputs[one.source])


def retrieval(cli, seed):
    person_of = {
        f"{folder}/{person:04}_c{camera}s1_0.png": person
        for person in range(1, 9)
        for camera, folder in enumerate(("query", "bounding_box_test"), 1)
    }
    return embeddings(cli, np.random.default_rng(seed), person_of, {"task": "retrieval"})


def verification(cli, seed):
    person_of = {f"P{person}_000{shot}.png": person for person in range(10) for shot in (1, 2)}
    lines = [f"P{n}\t1\t2\nP{n}\t1\tP{(n + 1) % 10}\t2\n" for n in range(10)]
    Path("pairs.txt").write_text("10\t1\n" + "".join(lines))
    keys = {"task": "verification", "truth": "pairs.txt"}
    return embeddings(cli, np.random.default_rng(seed), person_of, keys)


SCENARIOS = {
    "segmentation/class-map/logits": segmentation(3, class_logits),
    "segmentation/class-map/classes": segmentation(3, lambda mask, _: mask.astype(np.int64)),
    "segmentation/class-map/one-logit": segmentation(2, one_logit, white=255),
    "segmentation/class-map/one-probability": segmentation(2, one_probability),
    "restoration/pixels/denoised": restoration(1, "rgb"),
    "restoration/pixels/enlarged": restoration(2, "rgb"),
    "restoration/pixels/grey": restoration(2, "grey"),
    "retrieval/embedding/market": retrieval,
    "verification/embedding/lfw": verification,
}
OPTION_VALUES = {
    "ignore": [1],
    "reduce_zero_label": True,
    "mask_ids": "cityscapes",
    "align_corners": True,
    "labelmap": "other.txt",
    "score_size": "tensor",
    "mask_threshold": 0.25,
    "drawn_on": "stored",
    "luma": "rounded",
    "border": 1,
    "value_range": [0, 1],
    "normalize": True,
    "mirror": True,
    "query_list": "other.txt",
    "gallery_list": "other.txt",
    "identities": "folders",
    "cameras": None,
}
