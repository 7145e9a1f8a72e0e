"""A project that the first release made, with every stage, under today's code."""

import json
import shutil
import subprocess

import pytest

from support import ocr_data
from support.files import REPOSITORY, jpegs, read_tree, write_tree
from support.live_run import TENSORMILL
from support.project import Project, run_command
from support.two_versions import TARGETS, result_digests, write_version
from support.web import file_answer, serving
from tensormill.core.home import tools_home
from tensormill.training.runs import run_folders

pytestmark = pytest.mark.workflow
RELEASE = "315f25c"
SCORE, ADDED = "results/scores/s/score.json", ("report.html", "worst.json")
PROCESSED, WITH_A_VERDICT = "results/meta/a/predictor/processed/", ("report.json", "summary.txt")


@pytest.fixture
def release(tmp_path):
    archive = tmp_path / "release.tar"
    if subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=REPOSITORY).returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    shutil.unpack_archive(archive, tmp_path / "release")
    # Today's other envs hold all that its own do, so they need not be built twice.
    others = shutil.ignore_patterns("sources.yaml")
    shutil.copytree(
        REPOSITORY / "envs", tmp_path / "release/envs", ignore=others, dirs_exist_ok=True
    )
    return tmp_path / "release/Snakefile"


def without_manifests(digests):
    """They hold fingerprints of our code."""
    return {name: digest for name, digest in digests.items() if "manifest.json" not in name}


def test_it_verifies_runs_again_to_the_same_bytes_and_serves_as_a_module(release, tmp_path, cli):
    (inputs := tmp_path / "inputs").mkdir()
    config = write_version(inputs, 0)
    rows = (b"0.5 0.2 0.1", b"0.2 0.5 0.1", b"0.1 0.2 0.5")
    npu = write_tree(inputs / "npu", {f"{n}_0.txt": rows[n % 3] for n in range(60)})
    config["scores"] = {"s": {"images": "val/aipp", "outputs": str(npu)}}
    config["publish"]["score"] = {"result": "results/scores/s", "to": "published-score"}
    config["train"]["t"] |= {"publish": "published-runs", "data": str(npu)}
    config["publish"]["val"] = {"result": "results/images/val/aipp", "to": "published-val"}
    config["ocr"]["demo"] = {"source": "work/demo/signs.zip", "config": "rec.yml"}
    config["ocr"]["demo"] |= {"check_model": False}
    old, new = Project("project", release), Project("project")
    folder, targets = new.folder, (*TARGETS, "parity", "scores")

    with serving(lambda request: file_answer(request, (inputs / "val.zip").read_bytes())) as server:
        config["images"]["val"]["source"] = f"{server.url}/val.zip"
        old.configure(**config)
        old.run("all")  # so that the published report has its proofs
        old.run(*targets)
        before = result_digests(folder)
        published = {path.name: read_tree(path) for path in folder.glob("published-*")}
        score = json.loads((folder / SCORE).read_text())
        runs = run_folders(folder / "results/train/t")
        results = [path.parent for path in folder.glob("results/**/manifest.json")]
        stages = {json.loads((one / "manifest.json").read_text())["stage"] for one in results}
        assert stages == {"images", "parity", "scores", "weights", "meta", "ocr", "train"}
        for result in results:
            cli("verify", result)
        write_tree(folder, {"work/images/val/labels/mine": b""})

        run = new.run(*targets)

        assert "No new run" in run.output
        assert "fetched" not in run.output.replace("/fetched/", "")
        assert run.summary.count("sent 0 files") == 4
        assert run_folders(folder / "results/train/t") == runs
        after = without_manifests(result_digests(folder))
        added = after.keys() - before.keys()
        aliases = {name for name in added if name.startswith(PROCESSED)}  # for others' loaders
        assert added - aliases == {f"results/scores/s/{name}" for name in ADDED}
        assert {after[name] for name in aliases} <= set(before.values())
        assert {name for name in without_manifests(before) if after[name] != before[name]} == {
            *(SCORE, "results/meta/a/contents.tsv"),
            *(f"results/ocr/{one}/{name}" for one in config["ocr"] for name in WITH_A_VERDICT),
        }
        assert score.items() <= json.loads((folder / SCORE).read_text()).items()
        assert {name: read_tree(folder / name) for name in published} == published
        for result in results:
            cli("verify", result)
        assert new.planned("all") == set()

        (folder / "Snakefile").write_text(f"""
rule all:
    input: "lines.txt"
module mill:
    snakefile: {str(REPOSITORY / "Snakefile")!r}
    config: {config!r}
use rule * from mill as mill_*
rule use_it:
    input: "results/images/val/tresnet/prep_bin.info", "results/train/t/manifest.json"
    output: "lines.txt"
    shell: "cp {{input[0]}} {{output}}"
""")
        flags = ["--sdm", "conda", "--conda-prefix", tools_home() / "envs"]
        assert Project(folder, "Snakefile").run(*flags).jobs == {"use_it": 1, "all": 1}
        assert len((folder / "lines.txt").read_text().splitlines()) == 60

    run_command(TENSORMILL, "clean", cwd=folder)
    left = [name for name in read_tree(folder / "work") if "/ledger-" not in name]
    assert sorted(left) == ["demo/signs.zip", "images/val/labels/mine"]


def test_what_it_left_of_a_failure_is_replaced_or_named(release, tmp_path):
    old, new = Project("project", release), Project("project")
    write_tree("project/data", jpegs("a.jpg", "b.jpg"))
    ocr_data.make_project("img/missing.jpg\tab\n", folder=new.folder / "signs")
    ocr = {"signs": {"source": "signs", "config": "rec.yml", "check_model": False}}
    val = {"source": "data", "shards": 1}
    old.configure(images={"val": val | {"calibration": {"count": 9}}}, ocr=ocr)
    old.run("prep_bin", "ocr", "--keep-going", status=1)
    tensors = read_tree(new.result() / "bin")
    assert (len(tensors), (new.folder / "results/ocr/signs/report.json").exists()) == (2, True)

    ocr_data.make_project(folder=new.folder / "signs")
    new.configure(images={"val": val}, ocr=ocr)
    output = new.run("prep_bin", "ocr", "--keep-going", status=1).output

    assert "PASSED" in output
    assert "in the way: bin/a.bin, bin/b.bin" in output
    assert read_tree(new.result() / "bin") == tensors
    shutil.rmtree(new.result() / "bin")
    new.run("prep_bin")
