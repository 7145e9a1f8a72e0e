"""The workflow, in a project whose work/ and results/ hold a user's files."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.archives import zip_bytes
from support.files import REPOSITORY, jpeg, jpegs, read_tree, write_tree
from support.planting import Planter
from support.project import Project, environment
from support.two_versions import TARGETS, write_version

pytestmark = pytest.mark.workflow
SMALL = {"t": {"extends": "tresnet", "size": 16}}
RESULT = Path("results/images/val/t")


@pytest.fixture
def project(tmp_path):
    write_tree("data", jpegs("1.jpg", "2.jpg"))
    return Project(tmp_path)


def configure(project, scores=None, **dataset):
    dataset = {"source": "data", "recipes": ["t"], "shards": 1} | dataset
    project.configure(images={"val": dataset}, recipes=SMALL, scores=scores)


def test_planted_files_outlive_every_target_and_clean(tmp_path, cli, monkeypatch):
    project, planter = Project("project"), Planter("workflow")
    monkeypatch.chdir(project.folder)
    command = [sys.executable, "-m", "snakemake", "-s", REPOSITORY / "Snakefile", "-kc4"]
    for version in (0, 1):
        (inputs := tmp_path / str(version)).mkdir()
        config = write_version(inputs, version)
        config["images"]["val"]["outputs"] = ["npy"] * (1 - version)
        results = {f"{n}_0.txt": b"0.5 0.2 0.%d" % version for n in range(version, 60)}
        device = str(write_tree(inputs / "npu", results))
        score = {"images": "val/tresnet", "outputs": device, "allow_chance": True}
        project.configure(**config, scores={"s": score})
        planter.plant(40 * (1 + version), Path("work"), Path("results"), RESULT.with_name("aipp"))
        while (
            run := subprocess.run(
                [*command, *TARGETS, "scores"], env=environment(), capture_output=True, text=True
            )
        ).returncode:
            planter.assert_intact()
            planter.follow_advice(run.stderr.replace(f"{project.folder}/", ""))
        planter.assert_intact()
    for manifest in Path("results").glob("*/**/.tensormill/../manifest.json"):
        cli("verify", manifest.parent)
    planter.plant(40, Path("work"))
    cli("clean")
    planter.assert_intact()
    left = {Path("work", name) for name in read_tree("work")}
    assert left == {path for path in planter.files if path.is_relative_to("work")}
    assert len(left) > 30


def test_added_files_stay_and_edited_ones_are_never_lost(project):
    configure(project)
    project.run("prep_bin")
    mine = {"val_label.txt": b"1", "aipp.cfg": b"2", "jpg/mine.jpg": b"3", "npy/device.npy": b"4"}
    write_tree(RESULT, mine)
    write_tree("data", jpegs("3.jpg"))
    assert "2 tensors kept, 1 made" in project.run("prep_bin").output
    assert mine.items() <= read_tree(RESULT).items()

    write_tree(RESULT, {"prep_bin.info": b"edited"})
    assert "A copy is kept" in project.run("prep_bin", "--forceall").output
    assert [path.read_bytes() for path in RESULT.glob("prep_bin.info.*")] == [b"edited"]
    write_tree(RESULT, {"prep_bin.info": b"again"})
    configure(project, info_prefix="/board")
    assert "prep_bin.info (edited)" in project.run("prep_bin", status=1).output
    assert (RESULT / "prep_bin.info").read_bytes() == b"again"


def test_a_users_file_under_a_logs_name_is_kept_and_our_own_logs_are_not_copied(project):
    configure(project)
    mine = {"logs/images/val/list.log": b"my notes"}
    mine["benchmarks/images/val/pillow-shard-1-of-1.tsv"] = b"my times"
    write_tree(".", mine)

    def kept():
        return sorted(path.read_bytes() for path in Path().glob("*/images/**/*.kept-*"))

    assert "list.log was not written by tensormill" in project.run("prep_bin").output
    assert kept() == [b"my notes", b"my times"]
    shutil.rmtree("logs/.tensormill")  # as in a project of an earlier release
    project.run("work/images/val/listing/receipt.json", "--force")
    project.run("prep_bin", "--forceall")
    shutil.rmtree(".snakemake")
    write_tree(".", {"logs/images/val/list.log": b"my new notes"})
    project.run("prep_bin", "--forceall")
    assert kept() == [b"my new notes", b"my notes", b"my times"]


def test_a_refused_export_leaves_the_earlier_result_whole(project):
    configure(project)
    project.run("prep_bin")
    before = read_tree(RESULT)
    write_tree("data", {"3.jpg": b"bad"})
    project.run("prep_bin", status=1)
    assert read_tree(RESULT) == before
    assert "describe_export" in project.planned()


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"labels": f"{RESULT}/val_label.txt"}, f"val_label.txt lies in {RESULT}"),
        ({"source": f"{RESULT}/jpg"}, f"jpg lies in {RESULT}"),
        ({"source": "shortcut"}, f"shortcut lies in {RESULT}"),
        ({"source": "linked"}, "linked/all links to results"),
        ({"source": "deeper"}, f"deeper/a.jpg links to {RESULT}"),
    ],
)
def test_an_input_in_an_output_is_refused_before_any_job(project, dataset, message):
    write_tree(RESULT, jpegs("jpg/a.jpg") | {"val_label.txt": b"1.jpg cat"})
    for link, target in {"linked/all": "results", "deeper/a.jpg": "shortcut/a.jpg"}.items():
        Path(link).parent.mkdir()
        os.symlink(f"../{target}", link)
    os.symlink(RESULT / "jpg", "shortcut")
    configure(project, **dataset)
    assert message in project.run("prep_bin", status=1).output.splitlines()[-1]
    assert not Path("logs").exists()


def test_clean_spares_sources_and_a_users_file_with_the_demos_name(project, cli):
    mine = jpegs("downloads/photos-20240115/1.jpg", "sources/batch-20240116/1.jpg")
    mine["demo/shapes.zip"] = zip_bytes(jpegs("mine.jpg"))
    write_tree("work", mine)
    sources = {"a": "work/downloads/photos-20240115", "b": "work/demo/shapes.zip"}
    project.configure(
        images={name: {"source": path, "shards": 1} for name, path in sources.items()}
    )
    assert "make_demo_images" not in project.run("prep_bin", "--forceall").jobs
    cli("clean")
    assert read_tree("work") == mine


def test_a_score_is_about_the_tensors_that_the_device_saw(project, cli):
    def device(seed):
        rows = np.random.default_rng(seed).random((2, 1000), np.float32)
        write_tree("npu", {f"{n}_0.bin": row.tobytes() for n, row in enumerate(rows, 1)})

    def shown():
        page = (RESULT / "report.html").read_text()
        return {name for name in ("board", "renamed") if f"<td>{name}</td>" in page}

    score = {"images": "val/t", "outputs": "npu"}
    device(0)
    configure(project, {"board": score})
    project.run("scores")
    assert shown() == {"board"}
    configure(project, {"board": score}, labels="none")
    without_outputs = {"list_samples", "describe_export", "write_score", "check_score"}
    assert project.planned("scores") == without_outputs
    configure(project, {"board": score | {"output": "0"}}, labels="none")
    assert "get_outputs" in project.planned("scores")
    configure(project)
    assert project.run("prep_bin").jobs == {"update_report": 1, "prep_bin": 1}
    assert shown() == set()

    cli("clean")
    write_tree("data", {"1.jpg": jpeg(7)})
    configure(project, {"renamed": score})
    refusal = project.run("scores", status=1).output
    [code] = set(re.findall(r'add `accept: "(\w+)"` to scores.renamed', refusal))
    assert shown() == set()
    configure(project, {"renamed": score | {"accept": code}})
    assert "as `accept` says" in project.run("scores").output
    assert shown() == {"renamed"}

    write_tree("data", {"1.jpg": jpeg(8)})
    assert "Run the device on the new tensors" in project.run("scores", status=1).output
    device(1)
    project.run("scores")
    assert shown() == {"renamed"}
