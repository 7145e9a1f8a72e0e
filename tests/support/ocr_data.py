"""Small PaddleOCR projects, in the working directory."""

import json
import pickle
import string
from pathlib import Path

import lmdb
import numpy as np
import yaml
from PIL import Image

from support.files import encoded, jpeg, read_table, write_tree
from support.project import run_command
from tensormill.cli.rule_env import rule_python
from tensormill.core.home import tools_home
from tensormill.core.locks import locked
from tensormill.ocr.demo import CONFIG

OUT = Path("out")
ALPHABET = string.ascii_lowercase + "图片"
BACKBONE = "backbone.blocks.0.expand_conv.conv.weight"  # a tensor that only the CRNN has
SQUARE = [[1, 1], [20, 1], [20, 20], [1, 20]]


def lines_of(entries):
    return "".join(f"{entry}\n" for entry in entries)


def transparent_png():
    pixels = np.zeros((32, 60, 4), np.uint8)
    pixels[8:24, 10:50:4, 3] = 255
    return encoded(Image.fromarray(pixels), "PNG")


def config(kind="rec"):
    document = yaml.safe_load(CONFIG)
    document["Global"] |= {"max_text_length": 20, "epoch_num": 1000}
    document["Train"]["loader"]["batch_size_per_card"] = 1
    if kind != "rec":
        document["Global"]["label_list"] = ["0", "180"]
        document["Architecture"] |= {"model_type": kind, "Head": {"name": "Other"}}
        encoder, key = ("DetLabelEncode", "polys") if kind == "det" else ("ClsLabelEncode", "label")
        for split in ("Train", "Eval"):
            steps = [
                {"DecodeImage": None},
                {encoder: None},
                {"KeepKeys": {"keep_keys": ["image", key]}},
            ]
            document[split]["dataset"]["transforms"] = steps
    return document


def steps_of(document, split="Train"):
    return document[split]["dataset"]["transforms"]


def v5_config():
    """With the parts of PP-OCRv5's mobile recogniser that the checks look at."""
    document = config()
    document["Architecture"] |= {"Backbone": {"name": "PPLCNetV3"}, "Head": {"name": "MultiHead"}}
    del document["Architecture"]["Neck"]
    document["Loss"] = {"name": "MultiLoss"}
    for split in ("Train", "Eval"):
        steps_of(document, split)[1:] = [
            {"MultiLabelEncode": {"gtc_encode": "NRTRLabelEncode"}},
            {"RecResizeImg": {"image_shape": [3, 48, 320]}},
            {
                "KeepKeys": {
                    "keep_keys": ["image", "label_ctc", "label_gtc", "length", "valid_ratio"]
                }
            },
        ]
    return document


def distillation(models):
    return {"Architecture": {"algorithm": "Distillation", "Models": models}}


def db_config():
    document = config("det")
    document["Architecture"] |= {"Neck": {"name": "DBFPN"}, "Head": {"name": "DBHead"}}
    document |= {"Loss": {"name": "DBLoss"}, "Metric": {"name": "DetMetric"}}
    maps = ["threshold_map", "threshold_mask", "shrink_map", "shrink_mask"]
    steps_of(document)[2:] = [
        {"EastRandomCropData": {"size": [64, 64]}},
        {"MakeBorderMap": None},
        {"MakeShrinkMap": None},
        {"KeepKeys": {"keep_keys": ["image", *maps]}},
    ]
    steps_of(document, "Eval")[2:] = [
        {"DetResizeForTest": {"limit_side_len": 32}},
        {"KeepKeys": {"keep_keys": ["image", "shape", "polys", "ignore_tags"]}},
    ]
    return document


def make_pages(document, train=None, folder="."):
    """Eval's two pages differ in their number of boxes."""
    val = f"img/eval.jpg\t{boxes('a')}\nimg/9.jpg\t{boxes('a', 'b')}\n"
    make_project(train or f"img/0.jpg\t{boxes('a')}\n", document, folder, **{"val.txt": val})


def make_project(train="img/0.jpg\tab\nimg/1.jpg\tba\n", document=None, folder=".", **files):
    files = {
        **{f"img/{place}.jpg": jpeg(place) for place in range(10)},
        "img/eval.jpg": jpeg(99),
        "img/empty.jpg": b"",
        "img/page.jpg": b"<html>",
        "img/cut.jpg": jpeg(5)[:300],
        "img/clear.png": transparent_png(),
        "train.txt": train,
        "val.txt": "img/eval.jpg\tab\n",
        "dict.txt": lines_of(ALPHABET),
        "rec.yml": yaml.safe_dump(document or config()),
        **files,
    }
    write_tree(folder, {k: v.encode() if isinstance(v, str) else v for k, v in files.items()})


def write_database(folder, samples, first=1):
    """Each sample is a label and an image, in bytes; None leaves that key out."""
    Path(folder).mkdir(parents=True)
    with lmdb.open(str(folder)) as database, database.begin(write=True) as transaction:
        transaction.put(b"num-samples", b"%d" % len(samples))
        for number, sample in enumerate(samples, first):
            for key, value in zip((b"label-%09d", b"image-%09d"), sample, strict=True):
                if value is not None:
                    transaction.put(key % number, value)


def boxes(*texts, points=SQUARE):
    return json.dumps([{"transcription": text, "points": points} for text in texts])


def save_weights(path, arrays, protocol=2):
    write_tree(".", {path: pickle.dumps(arrays, protocol)})


def report(out=OUT):
    return json.loads(Path(out, "report.json").read_text())


def said(kind, out=OUT):
    return "\n".join(finding["message"] for finding in report(out)[kind])


def rows(split="Train", out=OUT):
    return [row for row in read_table(Path(out, "lines.tsv")) if row["split"] == split]


def fixed_config(out=OUT):
    return yaml.safe_load(Path(out, "fixed/config.yml").read_bytes())


_REC = [
    ("\ufeffimg/0.jpg\tfirst", "dropped", "byte-order mark"),
    ("img/0.jpg\tplain 图片", "used", ""),
    ("img/1.jpg\tcrlf\r", "used", "CRLF"),
    (f"img/1.jpg\t{'ab' * 10}", "used", ""),
    (f"img/1.jpg\t{'ab' * 10}\r", "dropped", "CRLF; label too long"),
    (f"img/1.jpg\t{'ab' * 11}", "dropped", "label too long"),
    ("", "dropped", "blank line"),
    ("img/2.jpg two words", "dropped", "wrong delimiter"),
    ('img/2.jpg,"a, b"', "dropped", "wrong delimiter; unknown characters"),
    ("img/2.jpg", "dropped", "no label"),
    ("img/2.jpg\t", "dropped", "empty label"),
    ("img/2.jpg\t\ttabs", "dropped", "delimiter in label; empty label"),
    ("img/2.jpg\tcut\there", "altered", "delimiter in label"),
    ("img/2.jpg\tscore\t0.9", "altered", "delimiter in label"),
    ("img\\3.jpg\tback", "dropped", "backslashes"),
    ("D:\\data\\img\\3.jpg\tdrive", "dropped", "wrong folder"),
    ("img/3.JPG\tcase", "dropped", "case, quotes or spaces in path"),
    ("img/none.jpg\tgone", "dropped", "missing image"),
    ("img\tfolder", "dropped", "missing image"),
    ("img/empty.jpg\tempty", "dropped", "broken image"),
    ("img/page.jpg\tpage", "dropped", "broken image"),
    ("img/cut.jpg\tshort", "dropped", "broken image"),
    ("img/clear.png\tclear", "altered", "transparent image"),
    ("img/4.jpg\tcafé", "altered", "unknown characters"),
    ("img/4.jpg\t€€", "dropped", "unknown characters"),
    (f"img/4.jpg\t{'a' * 13}", "used", ""),
    (f"img/4.jpg\t{'a' * 13}b", "impossible", "too few time steps"),
    ('["img/5.jpg", "img/6.jpg"]\teither', "used", ""),
    ("img/eval.jpg\tshared", "used", "also in Eval"),
]
_DET = [
    (f"img/0.jpg\t{boxes('a', '###')}\r", "used", "CRLF"),
    (f"img/0.jpg\t{boxes('###', '*')}", "used", "every box ignored"),
    (f"img/0.jpg\t{boxes('a', points=[[90, 1], [99, 1], [99, 9]])}", "used", "box outside image"),
    ("img/0.jpg\t[]", "dropped", "no boxes"),
    (f"img/0.jpg\t{json.loads(boxes('a'))}", "dropped", "malformed boxes"),
    ('img/0.jpg\t[{"points": [[1, 1], [2, 2], [1, 3]]}]', "dropped", "malformed boxes"),
    (f"img/0.jpg\t{boxes('a', points=[[1, 1], [2], [3, 3]])}", "dropped", "malformed boxes"),
    (f"img/0.jpg {boxes('a')}", "dropped", "wrong delimiter"),
]
_CLS = [
    ("img/0.jpg\t180", "used", ""),
    ("img/0.jpg\t0\r", "dropped", "CRLF; not in label_list"),
    ("img/0.jpg\t90", "dropped", "not in label_list"),
]
FLAWED = {"rec": _REC, "det": _DET, "cls": _CLS}  # each line, its verdict and its reasons
EVAL_LABELS = {"rec": "ab", "det": boxes("a"), "cls": "0"}


def make_flawed_project(kind, folder="."):
    labels = {"val.txt": f"img/eval.jpg\t{EVAL_LABELS[kind]}\n"}
    make_project(lines_of(line for line, _, _ in FLAWED[kind]), config(kind), folder, **labels)


def _without_resizing(document):
    del steps_of(document)[2]


def _resized_too_early(document):
    steps_of(document).insert(1, steps_of(document).pop(2))


def _with_the_other_head(document):
    steps_of(document)[1] = {"MultiLabelEncode": None}


def _multi_scale_eval(document):
    document["Eval"]["dataset"]["name"] = "MSTextRecDataset"


def _sampler_on_a_simple_dataset(document):
    _without_resizing(document)
    document["Train"]["sampler"] = {"name": "MultiScaleSampler", "scales": [[320, 48]]}


def _widths_left_as_they_are(document):
    steps_of(document, "Eval")[2]["RecResizeImg"] |= {"image_shape": [3, 48, 64], "eval_mode": True}


# What is done to v5_config, and what is said of it. Each stops the real loader, and has a repair.
BROKEN_PIPELINES = {
    "valid_ratio in keep_keys": _without_resizing,
    "discards the valid_ratio": _resized_too_early,
    "call it label_sar": _with_the_other_head,
    "works only in Train": _multi_scale_eval,
    "sampler works only with": _sampler_on_a_simple_dataset,
    "differ in width": _widths_left_as_they_are,
    "differ in number of boxes": None,
}


def make_broken_pipeline(cause, folder="."):
    if BROKEN_PIPELINES[cause] is None:
        make_pages(db_config(), folder=folder)
        return
    BROKEN_PIPELINES[cause](document := v5_config())
    files = {"val.txt": "img/eval.jpg\tab\nwide.png\tba\n"}
    files["wide.png"] = encoded(Image.linear_gradient("L").resize((200, 20)), "PNG")
    make_project(document=document, folder=folder, **files)


def paddleocr_package():
    """The folder of PaddleOCR's wheel. It runs in the Paddle env, which has all that it imports."""
    target = tools_home() / "test-envs" / "paddleocr-2.10.0"
    python = rule_python("paddle")
    with locked(target.with_name("paddleocr.lock")):
        if not (target / "ready").exists():
            install = ["install", "--quiet", "--no-deps", "--upgrade", "--target", target]
            run_command(python, "-m", "pip", *install, "paddleocr==2.10.0")
            (target / "ready").touch()
    return python, target / "paddleocr"
