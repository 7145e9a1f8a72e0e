"""What the real PaddleOCR and Paddle do: with lines, with batches, and with the CRNN's weights."""

import json
import logging
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import paddle
import yaml

question = json.loads(Path(sys.argv[1]).read_text())
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
sys.path[:0] = [question["package"], question["library"]]

from ppocr import data as real  # noqa: E402
from ppocr.data.imaug import MakeShrinkMap  # noqa: E402

from tensormill.ocr.architectures import crnn_spec  # noqa: E402
from tensormill.ocr.trial.crnn import Crnn  # noqa: E402

QUIET = logging.getLogger("quiet")
QUIET.disabled = True


def lines(folder):
    """For each of Train's lines: null if it is swapped for another, else what is learnt."""
    os.chdir(folder)
    config = yaml.safe_load(Path("rec.yml").read_text())
    config["Eval"] = config["Train"]  # which keeps the order
    config["Eval"]["loader"]["shuffle"] = False
    kind = getattr(real, config["Eval"]["dataset"]["name"])
    dataset = kind(config, "Eval", QUIET)
    encoder = next(op for op in dataset.ops if "LabelEncode" in type(op).__name__)
    found, real_item = [], kind.__getitem__
    with mock.patch.object(kind, "__getitem__", return_value=None):  # reached only for a swap
        for place in range(len(dataset)):
            try:
                found.append(learnt(real_item(dataset, place), encoder))
            except (AssertionError, UnicodeDecodeError):
                found.append("crash")
    return found


def learnt(item, encoder):
    if item is None or not hasattr(encoder, "character"):
        return item and {}
    _, label, length = item
    names = getattr(encoder, "ctc_encode", encoder).character
    loss = paddle.nn.functional.ctc_loss(
        paddle.zeros([25, 1, len(names)]),
        paddle.to_tensor(label[None], "int32"),
        paddle.to_tensor([25]),
        paddle.to_tensor([int(length)]),
    )
    return {"text": "".join(names[one] for one in label[:length]), "loss": float(loss)}


def batches(samples, ranks, size, drop_last):
    samplers = (
        paddle.io.DistributedBatchSampler(range(samples), size, ranks, rank, False, drop_last)
        for rank in range(ranks)
    )
    return [sum(1 for _ in sampler) for sampler in samplers]


def scaled_batches(samples, ranks, options):
    dataset = mock.MagicMock(data_idx_order_list=[], ds_width=False, seed=0)
    dataset.__len__.return_value = samples
    with mock.patch("paddle.distributed.get_world_size", return_value=ranks):
        return sum(1 for _ in real.MultiScaleSampler(dataset, **options))


def golden_error(folder):
    name = folder / "weights/en_number_mobile_v2.0_rec_train"
    model = Crnn(crnn_spec(yaml.safe_load(Path(f"{name}.config.yml").read_text())), 97)
    model.set_state_dict(paddle.load(f"{name}.pdparams"))
    model.eval()
    scores = model(paddle.to_tensor(np.load(folder / "golden/input_10x3x32x320.npy"))).numpy()
    return float(abs(scores - np.load(folder / "golden/upstream_softmax_10x80x97.npy")).max())


def time_steps(document):
    model = Crnn(crnn_spec(document), 9)
    return model(paddle.ones([1, 3, 32, document["width"]])).shape[1]


def pipeline(folder, file, split):
    """How the first batch fares in the real transforms: "ok", or the kind of failure."""
    os.chdir(folder)
    config = yaml.safe_load(Path(file).read_text())
    try:
        loader = real.build_dataloader(config, split, paddle.CPUPlace(), QUIET, 0)
        samples = [loader.dataset[place] for place in next(iter(loader.batch_sampler))]
        for column in zip(*samples, strict=True):
            np.stack(column)
    except (RecursionError, TypeError, AttributeError, ValueError) as error:
        return type(error).__name__
    return "ok"


def text_pixels(points):
    sample = {
        "image": np.zeros((100, 200, 3)),
        "polys": np.float32([points]),
        "ignore_tags": [False],
    }
    return int(MakeShrinkMap()(sample)["shrink_map"].sum())


answer = {
    "pipelines": {
        name: [[pipeline(folder, file, split) for split in ("Train", "Eval")] for file in files]
        for name, (folder, files) in question["pipelines"].items()
    },
    "text_pixels": list(map(text_pixels, question["boxes"])),
    "lines": {name: lines(folder) for name, folder in question["projects"].items()},
    "batches": [batches(*case) for case in question["batches"]],
    "scaled_batches": [scaled_batches(*case) for case in question["scaled_batches"]],
    "time_steps": list(map(time_steps, question["architectures"])),
    "golden_error": question["public"] and golden_error(Path(question["public"])),
    "loaded": {k: v.tolist() for k, v in paddle.load(question["our_weights"]).items()},
}
Path(sys.argv[2]).write_text(json.dumps(answer))
