"""One finished project, and what each kind of change makes it plan."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.files import digests_by_source, encoded, jpegs, noise, write_tree
from support.project import Project, copy_workflow

pytestmark = pytest.mark.workflow

DESCRIBE = {"describe_export"}
EXPORT = DESCRIBE | {"prepare_export", "export_shard"}
EVERYTHING = EXPORT | {"stage_source", "list_samples"}
VAL = {"source": "data", "shards": 2}


def finished_project(folder):
    project = Project(folder / "project", copy_workflow(folder / "workflow"))
    files = jpegs("cat/deep/a.jpg", "dog/deep/b.jpg") | {"dog/deep/c.bmp": encoded(noise(1), "BMP")}
    write_tree(project.folder / "data", files)
    project.configure(images={"val": VAL})
    project.run("prep_bin")
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Tests that use it must leave it as it was."""
    return finished_project(tmp_path_factory.mktemp("finished"))


@contextmanager
def moved_away(*paths):
    for path in paths:
        path.rename(f"{path}-away")
    try:
        yield
    finally:
        for path in paths:
            shutil.rmtree(path, ignore_errors=True)
            os.rename(f"{path}-away", path)


@contextmanager
def edited(path):
    before = path.read_bytes()
    try:
        yield
    finally:
        path.write_bytes(before)


def test_a_second_run_does_nothing(project):
    assert "Nothing to be done" in project.run("prep_bin").output


def test_deleting_work_and_snakemakes_records_reruns_nothing(project):
    with moved_away(project.folder / "work", project.folder / ".snakemake"):
        assert project.planned() == set()


def test_moving_the_project_or_the_workflow_reruns_nothing(project, tmp_path):
    with moved_away(project.folder):
        moved = Project(f"{project.folder}-away", copy_workflow(tmp_path / "reinstalled"))
        assert moved.planned() == set()


@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ({"images": {"val": VAL | {"info_prefix": "/board"}}}, DESCRIBE),
        ({"images": {"val": VAL | {"outputs": ["npy"], "calibration": {"count": 2}}}}, DESCRIBE),
        ({"images": {"val": VAL}, "recipes": {"unused": {"extends": "yolo"}}}, set()),
        ({"images": {"val": VAL | {"labels": "none"}}}, DESCRIBE | {"list_samples"}),
        ({"images": {"val": VAL}, "limits": {"image_pixels": 99}}, EXPORT),
    ],
)
def test_a_setting_reruns_what_depends_on_it_even_with_no_records(project, settings, rules):
    with edited(project.folder / "config.yaml"), moved_away(project.folder / ".snakemake"):
        project.configure(**settings)
        assert project.planned() == rules


@pytest.mark.parametrize(
    ("file", "rules"),
    [
        ("scripts/tensormill/recipes/apply.py", EXPORT),
        ("scripts/tensormill/images/describe.py", DESCRIBE),
        ("scripts/tensormill/reports/page.j2", DESCRIBE),
        ("scripts/images/describe_export.py", DESCRIBE),
        ("scripts/tensormill/sources/readers.py", EVERYTHING),
        ("scripts/tensormill/cli/main.py", set()),
        ("envs/images.yaml", EVERYTHING - {"stage_source"}),
    ],
)
def test_code_reruns_only_the_steps_that_use_it(project, file, rules):
    path = project.snakefile.parent / file
    with edited(path):
        path.write_text(path.read_text() + "# changed\n")
        assert project.planned() == rules


@pytest.mark.parametrize(
    ("name", "rules"), [("bin", EXPORT), ("val_label.txt", DESCRIBE), ("", EXPORT)]
)
def test_a_deleted_output_is_made_again(project, name, rules):
    with moved_away(project.result() / name):
        assert project.planned() == rules


def test_changed_inputs_give_a_fresh_runs_result(tmp_path, cli):
    project = finished_project(tmp_path)
    before = digests_by_source(project.result())
    bmp = project.folder / "data/dog/deep/c.bmp"
    old = bmp.stat()
    bmp.write_bytes(encoded(noise(2), "BMP"))
    os.utime(bmp, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert bmp.stat().st_size == old.st_size
    assert project.planned() == EVERYTHING

    shutil.rmtree(project.folder / "data/cat")
    project.run("prep_bin")

    cli("bin", project.folder / "data", "fresh")
    after = digests_by_source(project.result())
    assert after == digests_by_source("fresh")
    assert after["dog/deep/c.bmp"] != before["dog/deep/c.bmp"]
    assert sorted(os.listdir(project.result() / "bin")) == ["b.bin", "c.bin"]
    assert not (project.result() / "val_label.txt").exists()


def test_recipes_share_their_shards_and_nothing_else(tmp_path, cli, monkeypatch):
    project = finished_project(tmp_path)
    first = (project.result() / "manifest.json").stat().st_mtime_ns
    once = dict.fromkeys(EXPORT | {"prep_bin"}, 1) | {"export_shard": 2}

    project.configure(images={"val": VAL | {"recipes": ["tresnet", "aipp"]}})
    assert project.run("prep_bin").jobs == once
    tensor = project.result(recipe="aipp") / "bin/a.bin"
    tensor.write_bytes(tensor.read_bytes()[::-1])
    repair = project.run("prep_bin")
    assert (repair.jobs, "2 tensors kept, 1 made" in repair.output) == (once, True)
    cli("verify", project.result(recipe="aipp"))
    assert (project.result() / "manifest.json").stat().st_mtime_ns == first

    project.configure(images={"val": VAL | {"recipes": ["aipp", "tresnet"], "shards": 3}})
    assert project.planned() == set()

    monkeypatch.chdir(project.folder)
    write_tree("work", {"downloads/mine/notes.txt": b"mine"})
    assert "left alone: downloads/mine/notes.txt" in cli("clean")
    assert {path.name for path in Path("work").rglob("*.*")} == {"notes.txt"}
    assert project.planned() == set()
    tensor.write_bytes(tensor.read_bytes())
    assert "export_shard" in project.planned()
    write_tree("data", jpegs("dog/deep/new.jpg"))
    assert project.run("prep_bin").summary.count("3 tensors kept, 1 made") == 2


def test_an_older_archive_reruns_its_own_dataset_alone(tmp_path):
    project = Project(tmp_path)
    write_tree(".", {"a.zip": zip_bytes(jpegs("old.jpg")), "b.zip": zip_bytes(jpegs("b.jpg"))})
    project.configure(images={name: {"source": f"{name}.zip", "shards": 1} for name in "ab"})
    project.run("prep_bin")
    write_tree(".", {"a.zip": zip_bytes(jpegs("new.jpg"))})
    os.utime("a.zip", (1e9, 1e9))

    assert project.run("prep_bin").jobs == dict.fromkeys(EVERYTHING | {"prep_bin"}, 1)
    assert os.listdir(project.result("a") / "bin") == ["new.bin"]
