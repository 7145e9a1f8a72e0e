"""The files that a command names or imports, and runs from before those were recorded."""

import json
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from support.files import read_tree, sha256, write_tree
from tensormill.core.manifest import Manifest
from tensormill.training import code, upgrade
from tensormill.training.definition import Training
from tensormill.training.inputs import TrainingInput
from tensormill.training.launch import train
from tensormill.training.runs import run_folders

HOME = Path("runs")
FILES = {
    "hp.yaml": b"lr: 1",
    "my hp.yaml": b"lr: 2",
    "unused.py": b"",
    "train.log": b"",
    ".env": b"",
    "train.py": b"import json, tensormill\ndef main():\n    from model import Net",
    "model.py": b"# \xd6\xd0\r\nprint 'an old Python'\r\nimport layers.conv\r\n",
    "tensormill.py": b"",
    "layers/__init__.py": b"",
    "layers/conv.py": b"from . import norm\nfrom .deep.act import *",
    "layers/norm.py": b"",
    "layers/deep/act.py": b"from ..norm import x",
    "layers/unused.py": b"",
    "src/pkg/__init__.py": b"",
    "src/pkg/__main__.py": b"",
    "src/pkg/fit.py": b"import importlib\nimportlib.import_module(f'zoo.{name}')",
    "zoo/resnet.py": b"",
    "tools/go.py": b"import sys\nsys.path.append(os.path.join(HERE, '..', 'lib'))\nimport util",
    "tools/run": b'#!/bin/bash\n. .env # unused.py\npython "$HERE"/go.py hp.yaml > train.log',
    "lib/util.py": b"",
    "venv/pyvenv.cfg": b"",
    "venv/bin/torchrun": b"#!/usr/bin/python\nimport unused",
}
MODEL = "train.py model.py layers/__init__.py layers/conv.py layers/norm.py layers/deep/act.py"


def training(*command, **keys):
    return Training(name="t", command=list(command), **keys)


def runs_after(*command, **keys):
    train(training(*command, **keys), HOME)
    return len(run_folders(HOME))


@pytest.fixture(autouse=True)
def _files(_in_tmp_path):
    write_tree(".", FILES)


@pytest.mark.parametrize(
    ("command", "keys", "names"),
    [
        ([sys.executable, "train.py"], {}, MODEL),
        (["venv/bin/torchrun", "--config=hp.yaml", "/proc/cpuinfo", "x" * 5000], {}, "hp.yaml"),
        (["x", "cfg=hp.yaml,lib/util.py", "@train.log"], {}, "hp.yaml lib/util.py train.log"),
        (["python", "-m", "pkg"], {}, "src/pkg/__init__.py src/pkg/__main__.py"),
        (["python", "-m", "pkg.fit"], {}, "src/pkg/__init__.py src/pkg/fit.py zoo/resnet.py"),
        (["python", "-c", "import train"], {}, MODEL),
        (["bash", "-c", "cd lib && python -m util | tee train.log"], {}, "lib/util.py"),
        (["tools/run"], {}, "tools/run tools/go.py lib/util.py hp.yaml"),
        (["python", "-m", "util"], {"env": {"PYTHONPATH": "lib:${PYTHONPATH}"}}, "lib/util.py"),
        (["x", "util.py", "../hp.yaml"], {"cwd": "lib"}, "lib/util.py hp.yaml"),
        (
            ["x", "{code}/go.py"],
            {"code": {"t": TrainingInput("path", "tools")}},
            "tools/go.py lib/util.py",
        ),
    ],
)
def test_what_is_found(command, keys, names):
    assert set(training(*command, **keys).named_files("")) == set(names.split())


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ('D=lib M="h"\npython "$D"/util.py --cfg ${M}p.yaml', "lib/util.py hp.yaml"),
        ("CFG=${2:-hp.yaml}\r\nx $CFG\r\n", "hp.yaml"),
        ('x "zoo/$1.py" "${1:-unused.py}"', "zoo/resnet.py"),
        ("if x; then M=util; else M=other; fi\nx lib/$M.py", "lib/util.py"),
        ("for n in vgg resnet; do\n  x zoo/${n}.py\ndone", "zoo/resnet.py"),
        ("source vars.sh\nx $LIBRARY/util.py", "vars.sh lib/util.py"),
        ("x $FROM_ENV.yaml", "hp.yaml"),
        ("python -um \\\n  lib.util", "lib/util.py"),
        ("python - <<EOF\nimport zoo.resnet\nEOF", "zoo/resnet.py"),
        ("x >> hp.yaml; LOG=train.log; grep FPS $LOG", ""),
        ("A=$A$A$A$A.\n" * 50, ""),
    ],
)
def test_what_a_launcher_names(script, names):
    write_tree(".", {"go.sh": script.encode(), "vars.sh": b"export LIBRARY=lib"})
    found = training("bash", "go.sh", "resnet", env={"FROM_ENV": "hp"}).named_files("")
    assert set(found) == {"go.sh", *names.split()}


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("c/a.yml", "_BASE_: [b.yml]  # not ../my hp.yaml\nlog: train.log", "c/b.yml hp.yaml"),
        ("c/a.gin", "include 'c/b.yml'", "c/b.yml hp.yaml"),
        ("c/a.py", "_base_ = ['../zoo/resnet.py']\nother = 'unused.py'", "zoo/resnet.py"),
    ],
)
def test_the_configs_that_a_config_includes(name, text, names):
    write_tree(".", {name: text.encode(), "c/b.yml": b"x: !include ../hp.yaml\ny: b.yml"})
    assert set(training("x", name).named_files("")) == {name, *names.split()}


def test_a_folder_that_reaches_sys_path_through_a_variable():
    paths = b"def add(path): sys.path.insert(0, path)\nadd(osp.join(here, '..', 'lib'))"
    write_tree("tools", {"fit.py": b"import _init_paths, util", "_init_paths.py": paths})
    assert "lib/util.py" in training("python", "tools/fit.py").named_files("")


@pytest.mark.parametrize("name", ["my hp.yaml", "layers/deep/act.py"])
def test_an_edit_starts_a_run_and_undoing_it_brings_back_the_first(name, capfd):
    command = ["true", "train.py", "--config=my hp.yaml"]
    first = train(training(*command), HOME)
    Path(name).write_text("edited = 1")
    assert runs_after(*command) == 2
    assert f"the code ({name}) has changed" in capfd.readouterr().err

    write_tree(".", FILES | {"unused.py": b"edited"})
    assert train(training(*command), HOME).folder == first.folder


def test_an_inherited_python_path_counts_as_it_was_for_the_run(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "lib")
    assert runs_after("true", "-m", "util") == 1
    monkeypatch.delenv("PYTHONPATH")
    assert runs_after("true", "-m", "util") == 1
    Path("lib/util.py").write_text("edited = 1")
    assert runs_after("true", "-m", "util") == 2


@pytest.mark.parametrize(("log", "counts"), [("new.log", [1, 1, 1]), ("train.log", [1, 2, 2])])
def test_a_file_that_the_command_writes_does_not_keep_it_running(log, counts):
    assert [runs_after("sh", "-c", 'date +%N >> "$0"', log) for _ in counts] == counts


def test_two_trainings_that_share_a_log_settle():
    shared = training("sh", "-c", 'date +%N > "$0"', "new.log")
    for _ in range(4):
        for home in ("a", "b"):
            train(replace(shared), Path(home))
    assert len(run_folders(Path("a"))) == len(run_folders(Path("b"))) == 2


def test_settings_that_are_edited_during_every_run_are_never_put_down_to_it():
    editing = ["sh", "-c", 'date +%N >> "$0"', "hp.yaml"]
    assert [runs_after(*editing) for _ in range(3)] == [1, 2, 3]


def test_no_checkpoint_is_read_twice(monkeypatch):
    command = ["cp", "hp.yaml", "{out}"]
    runs_after(*command)
    monkeypatch.setattr(code, "file_digest", lambda path: pytest.fail(f"{path} was read"))
    assert runs_after(*command) == 1


def earlier_run(*command, **keys):
    """As the release that recorded no named files left it, an hour ago."""
    run = train(training(*command, **keys), HOME)
    then = time.time() - 3600
    del run.inputs["named"], run.inputs["python_path"]
    run.started = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(then))
    run.write()
    for path in Path().rglob("*"):
        os.utime(path, (then, then))
    return run


@pytest.mark.parametrize("is_copied", [False, True])
def test_an_upgrade_repeats_no_training_and_then_notices_an_edit(is_copied, monkeypatch, tmp_path):
    run = earlier_run("true", "train.py", "hp.yaml")
    before = read_tree(run.folder)
    if is_copied:
        shutil.copytree(HOME, tmp_path / "copy" / HOME, copy_function=shutil.copyfile)
        monkeypatch.chdir(write_tree("copy", FILES))
        os.utime("hp.yaml", (time.time() + 60,) * 2)

    assert runs_after("true", "train.py", "hp.yaml") == 1
    os.utime("hp.yaml")
    assert runs_after("true", "train.py", "hp.yaml") == 1
    Path("layers/norm.py").write_text("edited = 1")
    assert runs_after("true", "train.py", "hp.yaml") == 2
    assert read_tree(run.folder) == before


def test_an_edit_before_the_first_command_of_the_new_release_is_noticed():
    earlier_run("true", "hp.yaml")
    Path("hp.yaml").write_text("lr: 3")
    assert runs_after("true", "hp.yaml") == 2


def test_a_token_that_an_earlier_release_masked_starts_no_run(monkeypatch):
    monkeypatch.setenv("EOS_TOKEN", "<|endoftext|>")
    run = earlier_run("true", "<|endoftext|>")
    run.settings["command"] = ["true", "***"]
    run.write()
    assert runs_after("true", "<|endoftext|>") == 1


@pytest.mark.parametrize(
    ("later", "count"),
    [
        ({"top1": 0.5, "new": 1}, 1),
        ({"top1": 0.6, "new": 1}, 2),
        ({"top1": 0.5, "against": {"drop": 0}}, 2),
    ],
)
def test_a_score_that_an_upgrade_gives_more_keys_is_the_same_input(later, count):
    def write_score(score):
        folder = write_tree("score", {"score.json": json.dumps(score).encode()})
        keys = {"settings": {}, "versions": {}, "summary": {}, "inputs": {}, "fingerprint": None}
        outputs = {"score.json": sha256(folder / "score.json")}
        Manifest(stage="scores", outputs=outputs, **keys).write(folder)

    given = TrainingInput("result", "score")
    write_score({"top1": 0.5})
    earlier_run("true", inputs={"score": given}, data=given)
    upgrade.remember_verdict(HOME, given)
    write_score(later)
    assert runs_after("true", inputs={"score": given}, data=given) == count
