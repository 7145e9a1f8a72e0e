import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from support.files import read_tree
from support.ocr_data import config, make_project, report


def test_a_manifest_stands_only_while_the_preflight_passes(preflight, cli):
    make_project()
    assert "PASSED" in preflight.passes()
    cli("verify", "out")
    assert "replaces" in preflight.fails("-o", "Train.loader.batch_size_per_card=9")
    names = {"report.json", "lines.tsv", "characters.tsv", "summary.txt", "fixed"}
    assert set(os.listdir("out")) == names | {".tensormill"}
    preflight.passes()
    cli("verify", "out")


def test_nothing_of_the_users_is_overwritten(preflight, cli):
    make_project()
    preflight.passes()
    before = read_tree("out")
    assert "is an input" in preflight.fails(config="out/fixed/config.yml")
    assert "is an input" in preflight.fails("-o", "Global.character_dict_path=out/fixed/dict.txt")
    Path("out/fixed/mine.txt").write_bytes(b"")
    assert "fixed/mine.txt" in preflight.fails()
    assert read_tree("out") == before | {"fixed/mine.txt": b""}

    cli("ocr", "-c", "rec.yml", "--no-model")
    cli("ocr", "-c", "results/ocr/rec/fixed/config.yml", "--no-model")
    assert sorted(os.listdir("results/ocr")) == ["rec", "rec-fixed"]


def test_repaired_images_stay_while_the_users_labels_name_them(preflight, cli):
    make_project("img/clear.png\tab\nimg/1.jpg\tba\n")
    preflight.passes()
    images = read_tree("out/fixed/images")
    shutil.copy("out/fixed/train.txt", "train.txt")
    preflight.passes()
    assert read_tree("out/fixed/images") == images != {}
    cli("verify", "out")


def test_the_training_command_has_the_users_python_and_checkout_with_no_model(preflight):
    make_project()
    preflight.passes("--python", sys.executable, "--checkout", "img")
    program = Path("img/tools/train.py").absolute()
    assert f"exec {sys.executable} {program} " in Path("out/fixed/train.sh").read_text()


def test_a_pretrained_dict_with_no_weights_is_not_ignored_silently(preflight):
    make_project()
    assert "pretrained_dict is not used" in preflight.passes("--pretrained-dict", "dict.txt")


def test_other_architectures_say_that_the_model_is_not_checked(cli):
    document = config()
    document["Architecture"]["Backbone"] = {"name": "PPLCNetV3"}
    make_project(document=document)
    assert "model not checked" in cli("ocr", "-c", "rec.yml", "--out", "out")
    assert report()["data"]["Train"]["time_steps"] == 40
    assert "has no ppocr/modeling" in cli.refuses("ocr", "-c", "rec.yml", "--checkout", "img")


def test_a_killed_preflight_leaves_no_process_and_can_be_run_again(preflight):
    make_project("img/0.jpg\tab\n" * 200_000)
    words = ["ocr", "-c", "rec.yml", "--out", "out", "--no-model"]
    program = "from tensormill.cli.main import main; main()"
    with subprocess.Popen([sys.executable, "-c", program, *words]) as run:
        while not any(path.stat().st_size for path in Path("out").glob(".*/*/*/fixed/train.txt")):
            assert run.poll() is None
            time.sleep(0.02)
        workers = psutil.Process(run.pid).children()
        run.kill()
    assert workers
    deadline = time.monotonic() + 30
    while any(map(_is_alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert not Path("out/report.json").exists()
    make_project()
    preflight.passes()
    assert os.listdir("out/.tensormill") == ["ocr-files.jsonl"]


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
