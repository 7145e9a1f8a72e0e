"""Against the real SimpleDataSet and Paddle, in the workflow's own Paddle env."""

import json
import os
import shutil
from argparse import ArgumentParser
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support import ocr_data
from support.files import REPOSITORY, jpeg, write_tree
from support.ocr_data import (
    BROKEN_PIPELINES,
    FLAWED,
    config,
    lines_of,
    make_project,
    report,
    rows,
    said,
    steps_of,
)
from support.project import run_command
from tensormill.cli import ocr_command
from tensormill.config.ocr import Preflight
from tensormill.core.errors import UserError
from tensormill.ocr import preflight as job
from tensormill.ocr.architectures import time_steps
from tensormill.ocr.data.label_rules import uncrossed_order
from tensormill.ocr.model.preparation import WordImages
from tensormill.ocr.result import outside_has_changed
from tensormill.ocr.splits import batch_count, batches_of
from tensormill.ocr.weights.files import write_params
from tensormill.ocr.weights.loading import greedy_ctc

pytestmark = pytest.mark.oracle

BATCHES = list(product((1, 7, 8, 11, 64), (1, 2, 3), (1, 4, 9), (True, False)))
SCALES = {"scales": [[320, 32], [320, 48], [320, 64]], "first_bs": 128}
SCALED = list(product((10, 277, 1000), (1, 3), (SCALES, SCALES | {"fix_bs": False})))
BACKBONES = [{}, {"model_name": "large"}, {"model_name": "large", "large_stride": [2, 2, 2, 1]}]
ARCHITECTURES = [config() | {"width": width} for width in (100, 101, 107)]
for document, backbone in zip(ARCHITECTURES, BACKBONES, strict=True):
    document["Architecture"]["Backbone"] |= backbone
PROJECTS = (*FLAWED, "gbk", "multi", "built_in", "lmdb")
BOX = [[10, 10], [190, 10], [190, 70], [10, 70]]
BOXES = [[BOX[0], *others] for others in permutations(BOX[1:])]
REAL_RUN = ["ocr", "-c", "rec.yml", "--out", "out", "-o", "Train.loader.batch_size_per_card=2"]
REAL = "en_number_mobile_v2.0_rec_train"


def make_projects(folder):
    for kind in FLAWED:
        ocr_data.make_flawed_project(kind, folder / kind)
    gbk = lines_of(f"img/0.jpg\t{label}" for label in ("上海", "a图片", "ab", "北京"))
    make_project(gbk.encode("gbk"), folder=folder / "gbk")

    multi, built_in, database = config(), config(), config()
    steps = multi["Train"]["dataset"]["transforms"]
    steps[1], steps[3]["KeepKeys"]["keep_keys"][1] = {"MultiLabelEncode": None}, "label_ctc"
    labels = ("ab" * 9, "ab" * 9 + "a", "ab" * 9 + "é", "Ab c")
    lines = lines_of(f"img/0.jpg\t{label}" for label in labels)
    make_project(lines, multi, folder / "multi")
    built_in["Global"]["character_dict_path"] = None
    make_project(lines, built_in, folder / "built_in")

    database["Train"]["dataset"] |= {"name": "LMDBDataSet", "data_dir": "db"}
    make_project(document=database, folder=folder / "lmdb")
    samples = [(b"ab", jpeg()), (b"ab", b"junk"), (None, jpeg()), (b"ab", None), (b"\xff", jpeg())]
    ocr_data.write_database(folder / "lmdb/db", [*samples, (b"a!", jpeg()), (b"", jpeg())])


@pytest.fixture(scope="module")
def paddle():
    python, package = ocr_data.paddleocr_package()
    return SimpleNamespace(python=python, package=package)


@pytest.fixture(autouse=True)
def _env_found_once(paddle, monkeypatch):
    monkeypatch.setattr(ocr_command, "rule_python", {"paddle": paddle.python}.get)


@pytest.fixture(scope="module")
def real(paddle, tmp_path_factory, pytestconfig):
    folder, public = tmp_path_factory.mktemp("paddleocr"), os.environ.get("TENSORMILL_TEST_DATA")
    make_projects(folder)
    write_params(folder / "w.pdparams", {"w": np.arange(6, dtype="f4").reshape(2, 3).T})
    pipelines = {cause: folder / str(place) for place, cause in enumerate(BROKEN_PIPELINES)}
    for cause, project in pipelines.items():
        ocr_data.make_broken_pipeline(cause, project)
        words = ["-c", project / "rec.yml", "--source", project, "--out", project / "out"]
        with pytest.raises(UserError, match=cause):
            ocr_command.main(ArgumentParser(), [*map(str, words), "--no-model"])
    question = {
        "pipelines": {k: (v, ["rec.yml", "out/fixed/config.yml"]) for k, v in pipelines.items()},
        "boxes": BOXES,
        "package": paddle.package,
        "library": REPOSITORY / "scripts",
        "projects": {name: folder / name for name in PROJECTS},
        "batches": BATCHES,
        "scaled_batches": SCALED,
        "architectures": ARCHITECTURES,
        "public": public and Path(pytestconfig.invocation_params.dir, public, "ocr"),
        "our_weights": folder / "w.pdparams",
    }
    asked, answered = folder / "question.json", folder / "answer.json"
    asked.write_text(json.dumps(question, default=str))
    run_command(
        paddle.python, "-s", REPOSITORY / "tests/oracles/paddleocr_facts.py", asked, answered
    )
    return SimpleNamespace(folder=folder, **json.loads(answered.read_text()))


@pytest.mark.parametrize("name", PROJECTS)
def test_verdicts_equal_the_real_datasets(real, preflight, name):
    run = preflight.fails if "crash" in real.lines[name] else preflight.passes
    run("--source", real.folder / name, config=real.folder / name / "rec.yml")
    for row, theirs in zip(rows(), real.lines[name], strict=True):
        assert (row["verdict"] == "dropped") == (theirs in (None, "crash")), row
        if theirs not in (None, "crash", {}):
            assert row["trained_as"] == theirs["text"], row
            assert (row["verdict"] == "impossible") == (theirs["loss"] == 0), row
    assert len(report()["errors"]) == real.lines[name].count("crash")


@pytest.mark.parametrize("cause", BROKEN_PIPELINES)
def test_the_real_loader_fails_on_a_broken_pipeline_and_takes_its_repair(real, cause):
    as_given, once_fixed = real.pipelines[cause]
    assert as_given != ["ok", "ok"]
    assert once_fixed == ["ok", "ok"]


def test_crossed_boxes_are_those_that_give_no_text_pixels(real):
    crossed = [uncrossed_order(np.array(box)) is not None for box in BOXES]
    assert crossed == [pixels == 0 for pixels in real.text_pixels]
    assert crossed.count(True) == 4


def test_batch_counts_equal_the_real_samplers(real):
    assert [[batch_count(*case)] * case[1] for case in BATCHES] == real.batches
    for (samples, ranks, options), theirs in zip(SCALED, real.scaled_batches, strict=True):
        document = config()
        document["Train"]["sampler"] = {"name": "MultiScaleSampler", **options}
        assert batches_of(document, "Train", samples, ranks).per_rank == theirs


def test_time_steps_equal_the_models(real):
    assert [
        time_steps(one, [3, 32, one["width"]], True) for one in ARCHITECTURES
    ] == real.time_steps


def test_paddle_loads_our_weight_files(real):
    assert real.loaded == {"w": [[0, 3], [1, 4], [2, 5]]}


def test_the_crnn_gives_the_golden_softmax(real, public_data):
    assert real.golden_error < 1e-3
    words = sorted((public_data / "ocr/upstream/imgs_words_en").iterdir())
    images = WordImages(height=32, width=320, is_rgb=False, keeps_ratio=True)
    ours = np.stack([images.tensor(path) for path in words])
    assert np.array_equal(ours, np.load(public_data / "ocr/golden/input_10x3x32x320.npy"))


@pytest.fixture
def ten_words(public_data):
    """The real CRNN with its own config. Each image is labelled with what PaddleOCR reads in it."""
    data = public_data / "ocr"
    characters = (data / "upstream/en_dict.txt").read_text().splitlines()
    scores = np.load(data / "golden/upstream_softmax_10x80x97.npy")
    words = [greedy_ctc(one.argmax(1), one.max(1), ["", *characters, " "])[0] for one in scores]
    images = sorted((data / "upstream/imgs_words_en").iterdir())
    labels = lines_of(f"{image}\t{word or '?'}" for image, word in zip(images, words, strict=True))
    files = {
        "train_data/train_list.txt": f"{labels}{images[0]}\tPAIN€\n",
        "train_data/val_list.txt": labels,
        "ppocr/utils/en_dict.txt": lines_of(characters),
        "sorted.txt": lines_of(sorted(characters)),
        "rec.yml": (data / f"weights/{REAL}.config.yml").read_text(),
    }
    write_tree(".", {name: text.encode() for name, text in files.items()})
    Path("pre").symlink_to(data / "weights")
    assert (words[0], words[-1]) == ("PAIN", "")
    return words


def read(reading):
    return [one["read"] for one in reading["samples"]]


def test_the_real_crnn_keeps_its_words_when_it_gains_a_character(cli, ten_words):
    cli(*REAL_RUN, f"Global.pretrained_model=pre/{REAL}", "--ranks", 2)
    weights, model = report()["weights"], report()["model"]
    assert (weights["fit"]["loaded"], weights["fit"]["of"]) == (245, 245)
    assert read(weights["reading"]) == read(weights["reading_once_fixed"]) == ten_words
    assert "another order" not in said("warnings")
    assert np.shape(model["losses"]) == (2, 3)
    assert np.min(model["losses"]) > 0
    assert model["losses"][0] != model["losses"][1]

    cli("ocr", "-c", "out/fixed/config.yml", "--out", "again", "--steps", 1)
    again = report("again")
    assert again["dictionary"]["classes"] == 98
    assert again["weights"]["fit"]["loaded"] == 245
    assert read(again["weights"]["reading"]) == ten_words
    assert again["repairs"] == []
    assert again["verdict"] == "PASSED"


@pytest.mark.usefixtures("ten_words")
def test_a_reordered_dictionary_is_exposed(cli):
    weights = f"Global.pretrained_model=pre/{REAL}"
    cli(*REAL_RUN, weights, "Global.character_dict_path=sorted.txt", "--steps", 1)
    assert report()["weights"]["fit"]["loaded"] == 245
    assert report()["weights"]["reading"]["exact"] == 0
    assert "another order" in said("warnings")


@pytest.mark.usefixtures("ten_words")
def test_the_detectors_weights_fail(cli):
    weights = "Global.pretrained_model=pre/ch_ppocr_mobile_v2.0_det_train"
    assert "0 of 245 tensors load" in cli.refuses(*REAL_RUN, weights, "--steps", 1)
    assert not Path("out/manifest.json").exists()


# The wheel has PaddleOCR's data code but no models, so these stand in for the rest of a checkout.
_MODEL = """
import paddle

class Tiny(paddle.nn.Linear):
    def forward(self, images, data=None):
        return super().forward(images.reshape([0, 6, -1]))

def build_model(config):
    return Tiny(1600, config["Head"]["out_channels"])
"""
_LOSS = """
def build_loss(config):
    return lambda logits, batch: {"loss": logits.square().mean() * config["weight"]}
"""
_OPTIMIZER = """
import paddle

def build_optimizer(config, epochs, batches, model):
    return paddle.optimizer.SGD(parameters=model.parameters()), None
"""


_METRIC = """
class Counting:
    def __init__(self, main_indicator, **_):
        self.main_indicator = main_indicator

    def __call__(self, decoded, batch):
        self.count = len(decoded[0])

    def get_metric(self):
        return {"acc": self.count}

def build_metric(config):
    return Counting(**config)
"""
WITH_CHECKOUT = ["ocr", "-c", "rec.yml", "--out", "out", "--checkout", "theirs", "--steps", 1]


@pytest.fixture
def tiny(paddle):
    """A checkout, and the config of its model."""
    shutil.copytree(paddle.package, "theirs", ignore=lambda *_: ["__pycache__"])
    files = {"modeling/architectures.py": _MODEL, "losses.py": _LOSS, "optimizer.py": _OPTIMIZER}
    files["metrics.py"] = _METRIC
    write_tree("theirs/ppocr", {name: text.encode() for name, text in files.items()})
    document = config()
    document["Architecture"]["Backbone"], document["Loss"]["weight"] = {"name": "Tiny"}, 1
    return document


def test_a_checkout_that_needs_the_users_env_fails_in_ours_and_runs_in_theirs(cli, paddle, tiny):
    steps_of(tiny, "Eval").insert(1, {"Own": None})
    make_project(document=tiny)
    with Path("theirs/ppocr/data/imaug/__init__.py").open("a") as file:
        file.write("\nfrom only_theirs import Own\n")
    printed = cli.refuses(*WITH_CHECKOUT)
    assert "No module named 'only_theirs'" in printed
    assert "--python" in printed
    assert report()["verdict"] == "FAILED (config and model not checked)"

    run_command(paddle.python, "-m", "venv", "--system-site-packages", "--without-pip", "env")
    [packages] = Path("env/lib").glob("*/site-packages")
    (packages / "only_theirs.py").write_text("def Own(**_):\n    return lambda data: data\n")
    assert cli(*WITH_CHECKOUT, "--python", "env", "--strict").endswith("\nPASSED.\n")
    assert report()["model"]["evaluated"]
    assert f"exec {Path('env/bin/python').absolute()} " in Path("out/fixed/train.sh").read_text()


def test_what_a_checkout_imports_and_opens_elsewhere_is_watched(paddle, tiny, monkeypatch):
    write_tree("far", {"shared_code.py": b"", "font.ttf": b""})
    monkeypatch.setenv("PYTHONPATH", str(Path("far").absolute()))
    with Path("theirs/ppocr/losses.py").open("a") as file:
        file.write("import shared_code\n")
    tiny["Global"]["font_path"] = str(Path("far/font.ttf").absolute())
    make_project(document=tiny, folder="data")
    entry = Preflight(source="data", config="rec.yml", steps=1, python=str(paddle.python))
    out = Path("out")
    request = entry.request(out=out, source=Path("data"), checkout=Path("theirs"), are_staged=False)
    job.preflight(replace(request, fingerprint="any", cores=1))
    os.link("far/shared_code.py", "in_another_env.py")
    assert not outside_has_changed(out)
    watched = (out / "outside.jsonl").read_text()
    for name in ("far/shared_code.py", "far/font.ttf", "numpy/__init__.py", "paddle/__init__.py"):
        assert name in watched
    Path("far/shared_code.py").write_text("raise SystemExit")
    assert outside_has_changed(out)


def test_a_checkout_shows_what_an_unknown_transform_leaves_out(cli, tiny):
    steps_of(tiny, "Eval")[2] = {"PRENResizeImg": {"image_shape": [32, 100]}}
    steps_of(tiny, "Eval")[3]["KeepKeys"]["keep_keys"] = ["image", "label", "valid_ratio"]
    make_project(document=tiny)
    printed = cli.refuses(*WITH_CHECKOUT)
    assert "first evaluation: Eval's transforms fail on every sample, with KeyError" in printed
    assert "'valid_ratio'" in printed


def test_a_checkout_gives_its_own_time_steps_and_a_zero_loss_fails(cli, tiny):
    tiny["Loss"]["weight"] = 0
    make_project("img/0.jpg\tabcdef\nimg/1.jpg\tabcdefg\n", tiny)
    printed = cli.refuses("ocr", "-c", "rec.yml", "--out", "out", "--checkout", "theirs")
    assert "the loss or its gradient is 0" in printed
    assert report()["model"]["parameters"] == 1601 * report()["dictionary"]["classes"]
    assert [row["verdict"] for row in rows()] == ["used", "impossible"]
    assert not list(Path("theirs").rglob("__pycache__"))


def test_a_model_that_cannot_run_fails_also_without_the_ocr_extra(cli, monkeypatch):
    monkeypatch.setattr(ocr_command, "_PACKAGES", {"no_such_package": "no-such-package"})
    make_project()
    strides = "Architecture.Backbone.small_stride=[1, 1, 2, 2]"
    assert "the neck needs 1" in cli.refuses("ocr", "-c", "rec.yml", "--out", "out", "-o", strides)
    assert "the neck needs 1" in said("errors")
