import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.files import REPOSITORY, digests_by_source, jpeg, jpegs, read_table, write_tree
from support.in_full import in_full
from support.live_run import TENSORMILL
from support.project import Project, run_command
from tensormill.core.cores import usable_cores

pytestmark = pytest.mark.workflow


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("shards", [1, 3, pytest.param(300, marks=in_full)])
def test_the_public_photos_give_timms_digests(project, public_data, shards, cli):
    shutil.make_archive("photos", "zip", public_data, "photos")
    project.configure(images={"val": {"source": "photos.zip", "shards": shards}})

    assert project.run("prep_bin").jobs["export_shard"] == shards

    expected = read_table(public_data / "photos.expected.tsv")
    digests = digests_by_source(project.result())
    assert list(digests.items()) == [(row["name"], row["sha256_tresnet"]) for row in expected]
    assert len(os.listdir(project.result() / "bin")) == 200
    cli("verify", project.result())


@pytest.mark.main_job
def test_every_job_shows_before_anything_runs(project):
    shutil.copy(REPOSITORY / "config.yaml", ".")
    single = ["make_demo_images", "stage_source", "prepare_export", "list_samples"]
    single += ["export_shard", "describe_export", "prep_bin"]
    assert project.run("prep_bin", "-n").jobs == dict.fromkeys(single, 1)
    ends = {"check_parity", "convert_weights", "assemble_meta", "preflight_ocr", "describe_export"}
    assert ends <= project.planned("all")
    assert project.run("prep_bin", "--dag").output.count('label = "export_shard') == 1
    assert sorted(os.listdir()) == [".snakemake", "config.yaml"]
    envs = project.run("prep_bin", "--list-conda-envs").output
    assert "images.yaml" in envs
    assert "torch.yaml" not in envs


def test_odd_paths_and_one_location_named_twice(tmp_path):
    odd = 'it\'s "{a}" 数据 $(touch hacked) [1]'
    project = Project(tmp_path / odd)
    files = jpegs("train/a {x}.jpg", "val/b.jpg")
    write_tree(project.folder, {f"{odd}.zip": zip_bytes(files), f"{odd}/c.jpg": jpeg()})
    project.configure(
        images={
            "train": {"source": {"url": f"{odd}.zip", "inside": "train"}, "shards": 1},
            "val": {"source": {"url": f"./{odd}.zip", "inside": "val"}, "shards": 1},
            "loose": {"source": str(project.folder / odd), "shards": 1},
        }
    )

    assert project.run("prep_bin").jobs["stage_source"] == 2

    for name, source in {"train": "a {x}.jpg", "val": "b.jpg", "loose": "c.jpg"}.items():
        assert list(digests_by_source(project.result(name))) == [source]
        _, path, _, _ = (project.result(name) / "prep_bin.info").read_text().split(" ")
        assert (project.folder / path).stat().st_size == 602_112
    assert list(tmp_path.rglob("hacked")) == []
    assert project.planned() == set()


@pytest.mark.main_job
def test_bad_images_of_all_shards_end_the_output_and_skip_keeps_the_work(project):
    write_tree("data", jpegs("b.jpg", "c.jpg") | {"a.jpg": b"x", "d.jpg": jpeg()[:700]})
    project.configure(images={"val": {"source": "data", "shards": 2}})

    ending = "\n".join(project.run("prep_bin", status=1).output.splitlines()[-8:])

    assert "data: 2 of 4 images cannot be exported" in ending
    assert "a.jpg: not a JPEG" in ending
    assert "d.jpg: truncated" in ending
    assert not project.result().exists()
    project.configure(images={"val": {"source": "data", "shards": 2, "on_error": "skip"}})
    assert "export_shard" not in project.run("prep_bin").jobs
    assert sorted(os.listdir(project.result() / "bin")) == ["b.bin", "c.bin"]
    assert list(Path("work").rglob("*.bin")) == []


def test_replacing_a_bad_image_keeps_the_failed_runs_work(project, cli):
    write_tree("data", jpegs("b.jpg", "c.jpg", "d.jpg") | {"a.jpg": b"x"})
    project.configure(images={"val": {"source": "data", "shards": 2}})
    project.run("prep_bin", status=1)
    next(Path("work").rglob("d.bin")).write_bytes(b"damaged")
    write_tree("data", {"a.jpg": jpeg(9)})

    assert "2 tensors kept, 2 made" in project.run("prep_bin").output

    cli("bin", "data", "fresh")
    assert digests_by_source(project.result()) == digests_by_source("fresh")


def test_clean_frees_the_tensors_of_a_failed_export(project, cli):
    write_tree("data", jpegs("b.jpg", "c.jpg") | {"a.jpg": b"x"})
    project.configure(images={"val": {"source": "data", "shards": 1}})
    project.run("prep_bin", status=1)

    assert "freed 1.2 MB" in cli("clean")
    assert not Path("work").exists()


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"images": {"val": {"source": "d", "shard": 2}}}, "Did you mean 'shards'?"),
        ({"images": {"val": {"source": "config.yml"}}}, "images.val.source: config.yml does not"),
        ({"images": {"val": {"source": "."}}}, "land in its own input"),
        ({}, "Add the `images:` section"),
    ],
)
def test_config_mistakes_stop_the_run_before_any_job(project, sections, message):
    project.configure(**sections)
    assert message in project.run("prep_bin", status=1).output.splitlines()[-1]
    assert not Path("logs").exists()


def test_a_users_config_replaces_the_demos(project):
    shutil.copy(REPOSITORY / "config.yaml", ".")
    write_tree(".", jpegs("data/a.jpg") | {"mine.yaml": b"images: {val: {source: data}}"})
    overrides = ["--config", "images={val: {shards: 2}}"]
    jobs = project.run("prep_bin", "-n", "--configfile", "mine.yaml", *overrides).jobs
    assert (jobs["describe_export"], jobs["export_shard"]) == (1, 2)
    assert "make_demo_images" not in jobs


@pytest.mark.main_job
def test_as_a_module_with_a_prefix_and_a_source_that_a_rule_makes(tmp_path):
    write_tree(".", {"download": zip_bytes(jpegs("a.jpg")), "config.yaml": b"theirs: 1"})
    Path("Snakefile").write_text(f"""
rule all:
    input: "lines.txt"

module mill:
    snakefile: {str(REPOSITORY / "Snakefile")!r}
    config: {{"images": {{"val": {{"source": "raw/val.zip", "shards": 1}}}}}}
    prefix: "sub"

use rule * from mill as mill_*

rule fetch:
    output: "raw/val.zip"
    shell: "cp download {{output}}"

rule use_it:
    input: "sub/results/images/val/tresnet/prep_bin.info"
    output: "lines.txt"
    shell: "cp {{input}} {{output}}"
""")
    project = Project(tmp_path, snakefile=Path("Snakefile"))

    project.run()

    assert Path("lines.txt").read_text() == "0 sub/results/images/val/tresnet/bin/a.bin 224 224\n"
    assert project.planned("all") == set()
    os.remove("sub/results/images/val/tresnet/bin/a.bin")
    assert {"mill_export_shard", "use_it"} <= project.planned("all")


def test_jobs_use_their_own_env_whatever_is_on_path(project):
    """With conda's base env active behind a venv, activation leaves the venv's python first."""
    write_tree(".", jpegs("data/a.jpg") | {"first/python": b"#!/bin/sh\nexit 9"})
    os.chmod("first/python", 0o755)
    project.configure(images={"val": {"source": "data", "shards": 1}})
    script = 'source "$(conda info --base)/bin/activate"; PATH="$PWD/first:$PATH" "$@"'
    run_command(
        "bash", "-c", script, "-", REPOSITORY / "run", "tensormill", "run", "-c2", "prep_bin"
    )
    pins = (REPOSITORY / "envs" / "images.yaml").read_text()
    versions = json.loads((project.result() / "manifest.json").read_text())["versions"]
    assert all(f"{name} ={version}" in pins for name, version in versions.items())


@pytest.mark.skipif(not shutil.which("taskset"), reason="only Linux can leave a run one core")
def test_shards_do_not_share_a_core_when_cores_names_more_than_there_are(tmp_path):
    write_tree("data", jpegs("a.jpg", "b.jpg", "c.jpg"))
    Project(tmp_path).configure(images={"val": {"source": "data", "shards": 3}})
    one_core = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    output = run_command(*one_core, TENSORMILL, "run", "--verbose", "-c8", "prep_bin").output
    events = re.findall(r"(?m)^(Job|Finished).*(?:Exporting val|Rule: export_shard)", output)
    assert events == ["Job", "Finished"] * 3


@pytest.mark.skipif(usable_cores() < 2, reason="it takes two cores")
def test_the_default_shards_follow_the_cores_and_rerun_nothing(project):
    write_tree("data", {f"{n}.jpg": jpeg(0) for n in range(400)})
    project.configure(
        images={"val": {"source": "data", "recipes": ["small"]}},
        recipes={"small": {"extends": "tresnet", "size": 8}},
    )
    assert project.run("prep_bin").jobs["export_shard"] == 2
    with_all_triggers = ["--rerun-triggers", "mtime", "params", "input", "code", "software-env"]
    assert project.run("prep_bin", "-n", "--cores", "1", *with_all_triggers).jobs == {}
    write_tree("data", {"0.jpg": jpeg(1)})
    assert project.run("prep_bin", "-n", "--cores", "1").jobs["export_shard"] == 1
