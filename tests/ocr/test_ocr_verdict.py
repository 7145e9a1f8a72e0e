"""What a preflight says that it did not check, and the env that its model check runs in."""

import ast
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from support.files import REPOSITORY
from support.ocr_data import BACKBONE, config, make_project, report, said, save_weights, steps_of


def not_checked():
    return [gap["area"] for gap in report()["not_checked"]]


def test_the_verdict_is_in_every_form_of_the_result(preflight):
    make_project()
    save_weights("best.pdparams", {BACKBONE: np.ones(2)})
    verdict = "PASSED (weights and model not checked)"
    assert preflight.passes("-o", "Global.pretrained_model=best").endswith(f"\n{verdict}.\n")
    assert report()["verdict"] == Path("out/summary.txt").read_text().split("\n")[0] == verdict
    summary = json.loads(Path("out/manifest.json").read_text())["summary"]
    assert (summary["verdict"], summary["not_checked"]) == (verdict, report()["not_checked"])


@pytest.mark.parametrize(
    ("override", "area", "reason"),
    [
        ("Train.dataset.name=PubTabDataSet", "data", "Train is a PubTabDataSet"),
        ("Global.pretrained_model=https://example.invalid/w", "weights", "is not fetched"),
        ("Architecture.Backbone={name: Mine, pretrained: true}", "weights", "downloads its own"),
    ],
)
def test_what_cannot_be_checked_is_named(preflight, override, area, reason):
    make_project()
    assert reason in preflight.passes("-o", override)
    assert not_checked() == [area, "model"]


def test_a_transform_that_is_not_known_leaves_the_config_and_labels_unchecked(preflight):
    steps_of(document := config())[1] = {"CTCLabelEncoder": None}
    make_project(document=document)
    assert "Did you mean 'CTCLabelEncode'?" in preflight.passes()
    assert report()["verdict"] == "PASSED (config, data and model not checked)"


def test_strict_fails_a_partial_check(preflight):
    make_project()
    printed = preflight.fails("--strict")
    assert "FAILED (model not checked): it could not check all" in printed
    assert report()["passed"] is False
    assert not Path("out/manifest.json").exists()
    assert "training would stop" in preflight.fails("--strict", "-o", "Global.epoch_num=0")
    assert report()["verdict"] == "FAILED"


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        ("nowhere/python", "there is no program at"),
        ("img", "img/bin/python"),
        (sys.executable, f"Paddle does not import in {sys.executable} (No module named 'paddle')"),
        ("false", "It needs Python 3.7 or later"),
    ],
    ids=range(4),
)
def test_a_python_that_cannot_serve_is_named(cli, python, cause):
    make_project()
    assert cause in cli.refuses("ocr", "-c", "rec.yml", "--out", "out", "--python", python)


def test_the_trial_asks_nothing_of_the_users_env_but_paddle():
    allowed = (*sys.stdlib_module_names, "numpy", "paddle", "ppocr")
    files = list((REPOSITORY / "scripts/tensormill/ocr/trial").glob("[!_]*.py"))
    assert files
    for path in files:
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 7))))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [node.names[0].name for node in nodes if isinstance(node, ast.Import)]
        assert "__future__" in modules, path
        for name in modules:
            assert name.split(".")[0] in allowed or name.startswith("tensormill.ocr.trial."), path


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Global: {model: PP-OCRv5_mobile_rec, mode: train, output: runs}", "as runs/config.yaml"),
        ("pipeline_name: OCR\nSubModules: {}", "PaddleX config of an inference pipeline"),
        ("Global: {model_name: x}\nPreProcess: {}\nPostProcess: {}", "exported inference model"),
    ],
    ids=range(3),
)
def test_a_config_of_another_program_is_recognised(preflight, text, cause):
    Path("rec.yml").write_text(text)
    assert "training would stop" not in preflight.fails()
    assert cause in said("errors")
    assert not_checked() == ["config", "data", "weights", "model"]
