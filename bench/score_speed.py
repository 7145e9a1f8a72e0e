"""`tensormill score` on YOLOv8's outputs, beside a NumPy script with pycocotools.

    ./run python bench/score_speed.py COCO [--count 5000] [--repeats 3]

COCO holds val2017/ and instances_val2017.json, which are repeated to reach the count. The outputs
are made up from the annotations: 84x8400 float32, with some thousand candidates an image. 5,000
need 7 GB in TMPDIR.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensormill.exports.geometry import Array, Frame
from tensormill.exports.result import Export

RECIPE = "{steps: [{resize: {rule: fit, size: 640}}, {pad: {size: 640}}, {layout: chw}]}"
TRUTH = "truth.json"


def made_up_output(objects: list[Any], ids: list[int], frame: Frame, seed: int) -> Array:
    """The cells near an object's centre see it, each a little differently. The rest is noise."""
    chance = np.random.default_rng(seed)
    cells = [(np.indices((640 // s,) * 2)[::-1].reshape(2, -1) + 0.5) * s for s in (8, 16, 32)]
    centres = np.concatenate(cells, axis=1)
    boxes = np.concatenate([centres, chance.uniform(10, 200, centres.shape)])
    logits = chance.normal(-11.5, 1.6, (len(ids), boxes.shape[1]))
    for annotation in objects:
        x, y, w, h = np.multiply(annotation["bbox"], [frame.scale_x, frame.scale_y] * 2)
        box = np.array([[x + w / 2 + frame.left], [y + h / 2 + frame.top], [w], [h]])
        near = np.argsort(np.hypot(*(centres - box[:2])))[:20]
        boxes[:, near] = box + chance.normal(0, 0.08, (4, 20)) * [[w], [h], [w], [h]]
        logits[ids.index(annotation["category_id"]), near] = chance.normal(-1, 1.5, 20)
    return np.concatenate([boxes, 1 / (1 + np.exp(-logits))]).astype(np.float32)


def prepare(coco: Path, count: int) -> None:
    document = json.loads((coco / "instances_val2017.json").read_text())
    by_image = defaultdict(list)
    for annotation in document["annotations"]:
        by_image[annotation["image_id"]].append(annotation)
    originals = document["images"]
    images = []
    annotations: list[Any] = []
    for folder in ("data", "npu"):
        os.mkdir(folder)
    for number in range(count):
        image = originals[number % len(originals)]
        os.symlink(coco / "val2017" / image["file_name"], f"data/{number}.jpg")
        images.append(image | {"id": number, "file_name": f"{number}.jpg"})
        for annotation in by_image[image["id"]]:
            annotations.append(annotation | {"id": len(annotations) + 1, "image_id": number})
    Path(TRUTH).write_text(json.dumps(document | {"images": images, "annotations": annotations}))
    run(["tensormill", "bin", "data", "out", "--recipe", RECIPE])
    ids = sorted(category["id"] for category in document["categories"])
    for number, frame in enumerate(Export(Path("out")).frames):
        if number < len(originals):
            output = made_up_output(by_image[originals[number]["id"]], ids, frame, number)
            output.tofile(f"npu/{number}_0.bin")
        else:
            os.link(f"npu/{number % len(originals)}_0.bin", f"npu/{number}_0.bin")


def usual_script() -> None:
    """Greedy suppression in a loop, which stops at 300 boxes, and then COCO's own scorer."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(TRUTH)
    results = []
    ids = sorted(truth.getCatIds())
    for number, frame in enumerate(Export(Path("out")).frames):
        output = np.fromfile(f"npu/{number}_0.bin", np.float32).reshape(84, -1)
        labels, cells = np.nonzero(output[4:] > 0.001)
        scores = output[4 + labels, cells]
        centres, sides = np.split(output[:4, cells].T, 2, 1)
        corners = np.hstack([centres - sides / 2, centres + sides / 2])
        x1, y1, x2, y2 = (corners + 4096.0 * labels[:, None]).T  # classes never overlap
        areas = (x2 - x1) * (y2 - y1)
        order = np.argsort(-scores)
        kept: list[int] = []
        while len(order) and len(kept) < 300:
            best, order = order[0], order[1:]
            kept.append(best)
            width = np.minimum(x2[best], x2[order]) - np.maximum(x1[best], x1[order])
            height = np.minimum(y2[best], y2[order]) - np.maximum(y1[best], y1[order])
            both = np.maximum(width, 0) * np.maximum(height, 0)
            order = order[both / (areas[best] + areas[order] - both) <= 0.7]
        boxes = frame.to_source(corners[kept]).clip(0, frame.source_size[::-1] * 2)
        boxes[:, 2:] -= boxes[:, :2]
        results += [
            {"image_id": number, "category_id": ids[label], "bbox": box, "score": score}
            for label, box, score in zip(
                labels[kept].tolist(), boxes.round(3).tolist(), scores[kept].tolist(), strict=True
            )
        ]
    Path("results.json").write_text(json.dumps(results))
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    Path("script.json").write_text(json.dumps({"ap": evaluation.stats[0]}))


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def run(command: Sequence[str]) -> Cost:
    started = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return Cost(time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    coco = args.coco.absolute()
    here = str(Path(__file__).absolute().parent)
    script = f"import sys; sys.path.insert(0, {here!r}); import score_speed as s; s.usual_script()"
    flags = ["--task", "detection", "--head", "yolov8", "--truth", TRUTH]
    commands = {
        "score/score.json": ["tensormill", "score", "out", "npu", *flags],
        "script.json": [sys.executable, "-c", script],
    }
    with tempfile.TemporaryDirectory() as name:
        os.chdir(name)
        prepare(coco, args.count)
        os.sync()
        rounds = [list(map(run, commands.values())) for _ in range(args.repeats)]
        aps = [json.loads(Path(file).read_text())["ap"] for file in commands]
    baseline = statistics.median(ours.seconds for ours, _ in rounds)
    for side, label in enumerate(("tensormill score", "NumPy and pycocotools")):
        costs = [both[side] for both in rounds]
        median = statistics.median(cost.seconds for cost in costs)
        peak = max(cost.peak_mb for cost in costs)
        times = " ".join(f"{cost.seconds:.1f}" for cost in costs)
        print(
            f"{label:24}{median:7.1f} s {median / baseline:5.2f}x {peak:6.0f} MB  "
            f"AP {aps[side]:.6f} ({times})"
        )
    if abs(aps[0] - aps[1]) > 5e-5:
        raise SystemExit("the two APs differ")


if __name__ == "__main__":
    main()
