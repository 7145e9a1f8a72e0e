"""`train` and `publish`, through Snakemake."""

import json
import shutil
from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.files import REPOSITORY, jpegs, read_tree, write_tree
from support.project import Project, copy_workflow
from tensormill.core.verify import verify
from tensormill.training.runs import run_folders

pytestmark = pytest.mark.workflow
HOME = Path("project/results/train/gan")
SCRIPT = b"""
import os, pathlib, sys
data, out = map(pathlib.Path, sys.argv[1:])
(out / "model").write_text((data / "1.txt").read_text())
(out / "python").write_text(sys.prefix)
print(*(os.environ[key] for key in os.environ if key.startswith(("SLOG", "WANDB", "TENSORMILL"))))
sys.exit(5 if os.path.exists("broken") else 0)
"""
GAN = {
    "data": "it's {cats}.zip",
    "code": ".",
    "command": ["python", "{code}/train.py", "{data}", "{out}"],
    "env": {"SLOG_PRINT_TO_STDOUT": "streamed", "WANDB_API_KEY": "never-to-be-seen"},
    "publish": "../bucket",
}


def new_project(**keys):
    project = Project("project", **keys)
    write_tree("project", {GAN["data"]: zip_bytes({"cats/1.txt": b"tom"}), "train.py": SCRIPT})
    return project


def test_only_the_users_own_changes_repeat_a_training(tmp_path):
    project = new_project(snakefile=copy_workflow(tmp_path / "mill"))
    project.configure(train={"gan": GAN | {"conda": str(REPOSITORY / "envs/sources.yaml")}})

    run = project.run("train")
    [first] = run_folders(HOME)
    assert "streamed" in run.output
    assert (first / "out/model").read_text() == "tom"
    assert list(Path((first / "out/python").read_text()).glob("conda-meta/inflate64*"))
    assert verify(HOME) == 6
    assert project.planned("train") == set()

    for folder in (".snakemake", "work"):
        shutil.rmtree(project.folder / folder)
    with (tmp_path / "mill/scripts/tensormill/core/console.py").open("a") as library:
        library.write("# a new release\n")
    assert "No new run" in project.run("train").output
    assert run_folders(HOME) == [first]

    write_tree("project", {"layers/new.py": b""})
    assert "the code (layers/new.py) has changed" in project.run("train").output
    project.run("train", "--forcerun", "train")
    assert len(run_folders(HOME)) == 3
    assert verify(first) == 4
    assert json.loads((HOME / "summary.json").read_text())["run"] == run_folders(HOME)[-1].name

    project.run("--report", "../report.html")
    assert "summary.json" in Path("report.html").read_text()


def test_publish_saves_a_failure_unmarked_and_then_the_run_that_succeeds():
    project = new_project()
    project.configure(
        train={"gan": GAN}, publish={"again": {"result": HOME.as_posix()[8:], "to": "../latest"}}
    )
    write_tree("project", {"broken": b""})

    failure = project.run("publish", "--retries", "2", "--printshellcmds", status=1)

    [failed] = run_folders(HOME)
    assert "error: gan: the command exited with status 5" in failure.output
    assert read_tree("bucket") == {
        f"unfinished/{failed.name}/{name}": data for name, data in read_tree(failed).items()
    }
    assert not list(Path().rglob("manifest.json"))

    Path("project/broken").unlink()
    success = project.run("publish", "publish_failed")

    good = run_folders(HOME)[1]
    assert read_tree(f"bucket/{good.name}") == read_tree("latest") == read_tree(good)
    assert (failed / "out/model").exists()
    files = {name: data for name, data in read_tree(".").items() if name != "project/config.yaml"}
    assert not [name for name, data in files.items() if b"never-to-be-seen" in data]
    assert "never-to-be-seen" not in failure.output + success.output


def test_a_training_waits_on_a_result_and_never_starts_if_that_fails():
    project = new_project()
    write_tree("project", {"model.ckpt.zip": b"<html>"})
    gated = {"command": ["touch", "started"], "after": ["results/weights/pre"]}
    project.configure(weights={"pre": {"source": "model.ckpt.zip"}}, train={"gan": gated})

    run = project.run("train", "--keep-going", status=1)

    assert {"convert_weights", "run_training"} <= run.jobs.keys()
    assert "is a web page" in run.output
    assert not Path("project/started").exists()
    assert not run_folders(HOME)


def test_nothing_that_depends_on_a_failed_score_starts():
    project = Project("project")
    write_tree("project/data", jpegs("cat/a.jpg", "dog/b.jpg"))
    write_tree("project/npu", {"a_0.txt": b"0.9 0.1", "b_0.txt": b"0.8 0.2"})
    gate = "results/scores/gate"
    trainings = {
        "after": {"command": ["true"], "after": f"{gate}/score.json"},
        "later": {"command": ["true"], "after": "results/train/after", "publish": "../runs"},
        "input": {"command": ["true"], "inputs": {"score": gate}},
        "named": {"command": ["true", f"--score={gate}/score.json"]},
    }

    def configure(limit):
        score = {"images": "val/tresnet", "outputs": "npu", "require": {"top1": limit}}
        project.configure(
            images={
                "val": {"source": "data", "shards": 1},
                "staged": {"source": f"{gate}/score.json"},
            },
            scores={"gate": score},
            train=trainings,
            publish={"score": {"result": gate, "to": "../score"}},
        )

    configure(0.99)
    for targets in (["publish"], ["train", "stage"]):  # the second finds the failure on the disk
        run = project.run(*targets, "--keep-going", status=1)
        assert "must be at least" in run.output
    assert not list(project.folder.glob("results/train/*/0*"))
    assert not list(project.folder.glob("work/sources/score*/receipt.json"))
    assert not list(Path().glob("*/manifest.json"))

    configure(0.4)
    project.run("train", "stage", "publish")
    assert len(list(project.folder.glob("results/train/*/0*"))) == len(trainings)
    assert list(project.folder.glob("work/sources/score*/receipt.json"))
    assert Path("score/manifest.json").exists()

    # As an earlier release left things: the score has failed, and the trainings are newer.
    shutil.rmtree("runs")
    configure(0.99)
    project.run("scores", status=1)
    for path in project.folder.glob("results/train/*/*.json"):
        path.touch()
    run = project.run("work/publish/run/later/receipt.json", status=1)
    assert "must be at least" in run.output
    assert not Path("runs").exists()


def test_an_edit_a_leak_and_damage_are_each_told_and_mended(cli, monkeypatch):
    project = Project("project")
    monkeypatch.chdir(write_tree("project", {"hp.yaml": b"lr: 1"}))
    script = 'cp "$1" "$0"/model; echo "$WANDB_API_KEY" > "$0"/args'
    entry = {"command": ["sh", "-c", script, "{out}", "hp.yaml"], "publish": "bucket"}
    project.configure(train={"t": entry | {"env": {"WANDB_API_KEY": "never-to-be-seen"}}})

    assert "holds the value of WANDB_API_KEY" in project.run("publish", status=1).output
    assert not Path("bucket").exists()
    [run] = run_folders(Path("results/train/t"))
    (run / "out/args").write_text("***")
    assert "No new run" in project.run("publish").output
    assert verify(run.parent) == verify(Path("bucket", run.name)) + 2

    Path("hp.yaml").write_text("lr: 2")
    assert "its code has changed: hp.yaml" in cli("status")
    Path("hp.yaml").write_text("lr: 1")
    (run / "out/model").write_text("")
    assert "its run is damaged: out/model" in cli("status")
    project.run("train")
    assert len(run_folders(run.parent)) == 2


def test_an_archive_whose_copy_a_command_edits_is_unpacked_again():
    project = new_project()
    script = 'cp "$0"/1.txt "$1"; echo "$2" > "$0"/1.txt'
    for version in ("first", "second"):
        command = ["sh", "-c", script, "{data}", "{out}", version]
        project.configure(train={"gan": {"data": GAN["data"], "command": command}})
        assert "will be staged again" in project.run("train").output
    assert [(run / "out/1.txt").read_text() for run in run_folders(HOME)] == ["tom", "tom"]
