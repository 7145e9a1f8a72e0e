"""No key of a score is ever ignored: it takes effect, or it is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydantic import ValidationError

from support import detections as made
from support.files import encoded, jpegs, noise, write_tree
from support.scenarios import all_scenarios, option_values
from support.scoring import RAW, export, last_score, refusal, score, write_results
from support.sequences import export_texts
from tensormill.scoring.entry import Score
from tensormill.scoring.tasks import TASKS

TINY = "{extends: tresnet, size: 16}"
PYTHON = "post.py:decode"
# For each key of a task or a head, a value that is not its default.
VALUES = {
    "background": True,
    "subset": [1, 0],
    "truth": "copy",
    "classes": ["O", "B-X", "other"],
    "class_ids": "coco80",
    "protocol": "voc12",
    "confidence": 0.123,
    "nms_iou": 0.123,
    "max_boxes": 1,
    "clip": None,  # the opposite of the head's usual
    "multi_label": None,
    "box_format": "yxyx",
    "box_units": None,
    "anchors": [[9, 9] * 3] * 3,
    "roles": ["boxes", "scores"],
    "ignore": [1],
    "reduce_zero_label": True,
    "mask_ids": "cityscapes",
    "align_corners": True,
    "luma": "rounded",
    "border": 1,
    "value_range": [0, 1],
    "dictionary": "other.txt",
    "blank": "last",
    "ignore_case": True,
    "ignore_spaces": False,
    "ignore_punctuation": True,
    "max_tokens": 1,
    "normalize": True,
}
OPPOSITES = {True: False, False: True, None: True, "pixels": "fractions", "fractions": "pixels"}


def detr_outputs(objects):
    logits = np.full((len(objects), 6), -9, np.float32)
    for row, (label, *_) in enumerate(objects):
        logits[row, label] = 3 + row
    return [logits, np.float32([box for _, *box in made.centred(objects)]) / made.SIDE]


ENCODERS = {
    "boxes": lambda objects: [made.padded_rows(objects, 4)],
    "yolov5": lambda objects: [made.table(objects, 1, 3)],
    "yolov8": lambda objects: [made.table(objects, 0).T],
    "yolox": lambda objects: [made.table(objects, 1)],
    "detr": detr_outputs,
    PYTHON: lambda objects: [made.padded_rows(objects, 4)],
}


def detections(cli, head, copies=1, count=1):
    objects = made.scenes(count)
    tensors = export(cli, "data", made.LETTERBOX)
    encode = ENCODERS[head]
    write_results(
        tensors, lambda one, at: encode(made.letterboxed(objects[one.source], at) * copies), "npy"
    )
    Path("post.py").write_text("def decode(outputs):\n    return outputs['0']\n")
    return {"task": "detection", "head": head, "truth": "truth.json", "class_ids": "order"}


def scenario(cli, task, head):
    """Writes an export and results that this head takes. Returns the keys that score them."""
    for name, build in all_scenarios().items():
        if name.startswith(f"{task}/{head}/"):
            built = build(cli, 0)
            write_results(built.export, built.outputs, "npy")
            return built.keys | {"head": head}
    if task == "detection":
        return detections(cli, head)
    keys = {"task": task, "head": head}
    if task == "answering":
        asked = {"question": "who ?", "context": "the cat sat", "answers": ["cat"]}
        tensors = export_texts(
            write_tree(".", {"q.jsonl": json.dumps(asked).encode()}) / "q.jsonl", length=8
        )
    elif task == "tagging":
        Path("a.conll").write_text("cat B-X\nsat O\n")
        tensors = export_texts("a.conll", length=8)
        keys["classes"] = ["O", "B-X", "I-X"]
    else:
        names = ("a/1.jpg", "a/2.jpg", "b/3.jpg")
        write_tree("data", {name: encoded(noise(size=(16, 16)), "PNG") for name in names})
        tensors = export(cli, "data", RAW, "--unlabelled", "fail")
    mask = encoded(Image.fromarray(np.eye(16, dtype="u1")), "PNG")
    truths = {
        "segmentation": {f"{n}.png": mask for n in (1, 2, 3)},
        "restoration": {f"{n}.png": mask for n in (1, 2, 3)},
        "transcription": {"gt.txt": b"1.jpg\tab\n2.jpg\tb\n3.jpg\ta\n"},
        "verification": {"pairs.txt": b"1.jpg 2.jpg 1\n1.jpg 3.jpg 0\n" * 5},
    }
    if task in truths:
        keys["truth"] = str(write_tree("truth", truths[task]))
    if task == "segmentation":
        keys["classes"] = ["a", "b", "c"]
    if task == "transcription":
        write_tree(".", {"dict.txt": b"a\nb\n", "other.txt": b"b\na\n"})
        keys["dictionary"] = "dict.txt"
    shapes = {
        "segmentation": (3, 16, 16),
        "restoration": (3, 16, 16),
        "transcription": (5, 3),
        "answering": (2, 8),
        "tagging": (8, 3),
    }
    rng = np.random.default_rng(0)

    def outputs(*_):
        if head == "text":
            return [np.frombuffer(b"ab", "u1")]
        return [rng.random(shapes.get(task, 3), np.float32)]

    write_results(tensors, outputs, "npy")
    Path("post.py").write_text("def decode(outputs):\n    return outputs['0']\n")
    return keys | {"subset": False} if task == "classification" else keys


def heads_of(task):
    return [head.name for head in TASKS[task].heads] + [PYTHON]


EVERY_HEAD = [(task, head) for task in TASKS for head in heads_of(task)]
PART_KEYS = {
    key
    for task in TASKS.values()
    for part in (task, *task.heads)
    for key in part.Options.model_fields
}


@pytest.mark.parametrize(("task", "head"), EVERY_HEAD)
def test_every_option_changes_the_recorded_settings_or_is_refused(cli, monkeypatch, task, head):
    values = VALUES | option_values(f"{task}/{head}/")
    assert values.keys() == PART_KEYS
    monkeypatch.setattr("tensormill.scoring.score._DRAWN", 0)  # for speed
    monkeypatch.setattr("tensormill.scoring.verdict._working_alternatives", lambda run: ())
    keys = scenario(cli, task, head) | {"allow_chance": True}
    usual = score(cli, **keys)["settings"]
    entry = {TASKS[task].kinds[0]: "a/b", "outputs": "npu", **keys}
    entry["head"] = {"python": head} if head == PYTHON else head
    if "truth" in keys:
        copy = Path("copy.json" if task == "detection" else "copy")
        copy.symlink_to(keys["truth"])
    if not Path("other.txt").exists():
        Path("other.txt").write_text("b\na\n")
    own = type(Score.model_validate(entry)).model_fields

    for key, value in values.items():
        if key not in own:
            with pytest.raises(ValidationError, match=f"{key} is for"):
                Score.model_validate(entry | {key: value or True})
            continue
        value = copy if key == "truth" else value
        value = OPPOSITES[usual.get(key)] if value is None else value
        try:
            settings = score(cli, **keys | {key: value})["settings"]
        except SystemExit:
            assert f"`{key}" in refusal(cli, **keys | {key: value}), key
        else:
            assert settings[key] != usual.get(key), key


@pytest.mark.parametrize("head", ENCODERS)
def test_every_detection_head_has_nms(cli, head):
    def boxes(**more):
        score(cli, **keys, **more)
        return len(json.loads(Path("score/coco_results.json").read_text()))

    keys = detections(cli, head, copies=2)
    assert boxes(nms_iou=1) >= 4
    assert boxes(nms_iou=0.5) == 2
    assert boxes(nms_iou=0.5, max_boxes=1) == 1
    assert last_score()["settings"]["nms_iou"] == 0.5


def test_a_key_that_only_the_reference_uses_is_not_refused(cli):
    keys = detections(cli, "yolov5") | {"anchors": made.ANCHORS}
    assert "nothing depends on `anchors`" in refusal(cli, **keys)
    objects, tensors = made.scenes(1), export(cli, "data", made.LETTERBOX)

    def levels(sample, frame):
        return made.v5_levels(made.letterboxed(objects[sample.source], frame))

    write_results(tensors, levels, "npy", "raw")
    assert score(cli, **keys, against="raw")["against"]["difference"] == 0


def test_tensors_compares_what_a_users_head_returns(cli):
    tensors = export(cli, write_tree("data", jpegs("1.jpg", "2.jpg")), TINY)
    for folder, tail in (("cpu", 5), ("npu", -5)):
        write_results(
            tensors, lambda one, _, t=tail: [np.float32([1, int(one.stem), t, t])], "npy", folder
        )
    Path("post.py").write_text("def decode(outputs):\n    return {'cut': outputs['0'][0, :2]}\n")
    keys = {"task": "tensors", "against": "cpu"}
    assert score(cli, **keys)["cosine_min"] < 0
    found = score(cli, **keys, head=PYTHON)
    assert (found["max_error"], list(found["against"]["outputs"])) == (0, ["cut"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"outputs": "npu", "batch": 4}, "batch is for `timm` or `huggingface` or `onnx`"),
        ({"onnx": "m.onnx", "dtype": "float16"}, "dtype is for `outputs`, not `onnx`"),
        ({"timm": "m", "output": 0}, "output is for"),
        ({"timm": "m", "task": "restoration", "truth": "t"}, "restoration needs onnx or outputs"),
    ],
)
def test_a_runner_takes_only_its_own_keys(keys, message):
    with pytest.raises(ValidationError, match=message):
        Score.model_validate({"images": "a/b", **keys})
