"""Projects that earlier releases made, with every stage, under today's code."""

import json
import shutil
import sys

import numpy as np
import pytest
import soundfile

from support import detections, ocr_data
from support.files import REPOSITORY, jpegs, read_tree, write_tree
from support.in_full import in_full
from support.live_run import TENSORMILL
from support.project import Project, run_command
from support.releases import FIRST_RELEASE, SECOND_RELEASE, THIRD_RELEASE, unpack_release
from support.signoff import signoff_page
from support.two_versions import TARGETS, result_digests, write_version
from support.web import file_answer, serving
from tensormill.core.home import tools_home
from tensormill.training.runs import run_folders

pytestmark = pytest.mark.workflow
SCORE, ADDED = "results/scores/s/score.json", ("report.html", "worst.json")
PARITY = {f"results/parity/val/{recipe}/parity.json" for recipe in ("tresnet", "aipp")}
SIGNOFF = "results/report.html"
PROCESSED, WITH_A_VERDICT = "results/meta/a/predictor/processed/", ("report.json", "summary.txt")


@pytest.fixture
def release(tmp_path):
    return snakefile_of(FIRST_RELEASE, tmp_path)


def snakefile_of(commit, tmp_path):
    release = unpack_release(commit, tmp_path)
    # Today's other envs hold all that its own do, so they need not be built twice.
    others = shutil.ignore_patterns("sources.yaml")
    shutil.copytree(REPOSITORY / "envs", release / "envs", ignore=others, dirs_exist_ok=True)
    return release / "Snakefile"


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
        del score["export"]  # a digest of the tensors' digests, which are of another kind today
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
        assert added - aliases == {f"results/scores/s/{name}" for name in ADDED} | {SIGNOFF}
        assert {after[name] for name in aliases} <= set(before.values())
        assert {name for name in without_manifests(before) if after[name] != before[name]} == {
            SCORE,
            *PARITY,
            "results/images/val/aipp/report.html",  # in its style alone, so it is not sent again
            "results/meta/a/contents.tsv",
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


def with_texts_audio_and_users_code(config, inputs, project):
    words = b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\n"
    write_tree(inputs, {"vocab.txt": words, "t.csv": b"text,label\ngood,1\nbad,0\n"})
    (inputs / "clips").mkdir()
    soundfile.write(inputs / "clips/a.wav", np.sin(np.arange(1600) / 9), 16000)
    function = b"import os, numpy\ndef f(path): return numpy.int64([os.path.getsize(path)])\n"
    script = b"import sys, net; open(sys.argv[2] + '/model', 'w').write(net.NAME)\n"
    write_tree(project, {"prep.py": function, "fit.py": script})
    write_tree(project, {"net.py": b"NAME = 'a'\n", "hp.yaml": b"lr: 1\n"})
    config["images"]["val"]["recipes"].append("mine")
    config["texts"] = {"words": {"source": f"{inputs}/t.csv", "recipes": ["bert"], "shards": 1}}
    config["audio"] = {"clips": {"source": f"{inputs}/clips", "shards": 1}}
    config["recipes"] = {
        "mine": {"python": "prep.py:f"},
        "bert": {"vocab": f"{inputs}/vocab.txt", "length": 8},
    }
    command = [sys.executable, "-B", "fit.py", "hp.yaml", "{out}"]
    config["train"]["fit"] = {"command": command, "after": "results/scores/s"}


def test_the_second_releases_project_keeps_its_tensors_trainings_and_uploads(tmp_path, cli):
    (inputs := tmp_path / "inputs").mkdir()
    old, new = Project("project", snakefile_of(SECOND_RELEASE, tmp_path)), Project("project")
    folder, targets = new.folder, (*TARGETS, "parity", "scores")
    config = write_version(inputs, 0)
    with_texts_audio_and_users_code(config, inputs, folder)
    rows = (b"0.5 0.2 0.1", b"0.2 0.5 0.1", b"0.1 0.2 0.5")
    npu = write_tree(inputs / "npu", {f"{n}_0.txt": rows[n % 3] for n in range(60)})
    config["scores"] = {"s": {"images": "val/aipp", "outputs": str(npu), "require": {"top1": 0.9}}}
    config["train"]["t"] |= {"publish": "published-runs", "data": str(npu)}
    config["train"]["t"]["inputs"]["parity"] = "results/parity/val/tresnet"
    config["train"]["t"]["command"].append("{parity}")
    published = ["scores/s", "images/val/mine", "texts/words/bert", "ocr/signs", "meta/a"]
    published.append("parity/val/tresnet")
    for number, result in enumerate(published):
        config["publish"][f"p{number}"] = {
            "result": f"results/{result}",
            "to": f"published-{number}",
        }

    def outside_the_results():
        runs = [run_folders(folder / "results/train" / name) for name in config["train"]]
        return runs, {path.name: read_tree(path) for path in folder.glob("published*")}

    with serving(lambda request: file_answer(request, (inputs / "val.zip").read_bytes())) as server:
        config["images"]["val"]["source"] = f"{server.url}/val.zip"
        old.configure(**config)
        old.run("all")
        old.run(*targets)
        before, kept = without_manifests(result_digests(folder)), outside_the_results()
        score = json.loads((folder / SCORE).read_text())
        del score["export"]  # a digest of the tensors' digests, which are of another kind today
        results = [path.parent for path in folder.glob("results/**/manifest.json")]
        assert (
            len({json.loads((one / "manifest.json").read_text())["stage"] for one in results}) == 9
        )
        for result in results:
            cli("verify", result)

        run = new.run(*targets)

        assert "fetched" not in run.output.replace("/fetched/", "")
        assert outside_the_results() == kept
        after = result_digests(folder)
        changed = {name for name in before if after[name] != before[name]}
        naming_their_export = {SCORE, *PARITY, "results/parity/words/bert/parity.json"}
        assert {name for name in changed if not name.endswith("report.html")} <= naming_their_export
        assert score.items() <= json.loads((folder / SCORE).read_text()).items()
        assert not list(folder.glob("*/**/*.kept-*"))
        for result in results:
            cli("verify", result)
        assert new.planned("all") == set()

        write_tree(folder, {"net.py": b"NAME = 'b'\n"})
        new.run("train")
        models = [run / "out/model" for run in run_folders(folder / "results/train/fit")]
        assert [model.read_text() for model in models] == ["a", "b"]


@in_full
def test_a_score_of_the_third_release_is_redrawn_and_trains_and_uploads_nothing(tmp_path):
    old, new = Project(".", snakefile_of(THIRD_RELEASE, tmp_path)), Project(".")
    for name, objects in detections.scenes().items():
        for folder, found in (("ref", objects), ("npu", objects[:1])):
            rows = detections.padded_rows(found).tobytes()
            write_tree(folder, {name.replace(".jpg", "_0.bin"): rows})
    keys = {"images": "val/yolo", "task": "detection", "truth": "truth.json", "head": "boxes"}
    keys |= {"box_units": "original", "class_ids": "order", "shapes": ["100x6"]}
    limited = {"outputs": "npu", "against": "ref", "require": {"drop": 0.9}}
    command = ["sh", "-c", 'cp "$0"/score.json "$1"/model', "{score}", "{out}"]
    old.configure(
        images={"val": {"source": "data", "labels": "none", "recipes": ["yolo"], "shards": 1}},
        scores={"ref": keys | {"outputs": "ref"}, "s": keys | limited},
        train={"t": {"command": command, "inputs": {"score": "results/scores/s"}}},
        publish={
            "score": {"result": "results/scores/s", "to": "published/score"},
            "export": {"result": "results/images/val/yolo", "to": "published/export"},
        },
    )
    old.run("scores")
    old.run("train", "publish")
    before = result_digests(new.folder)
    runs, published = run_folders(new.folder / "results/train/t"), read_tree("published")

    new.run("scores", "train", "publish")

    after = result_digests(new.folder)
    assert all(after[name] != before[name] for name in (SCORE, "results/scores/s/worst.json"))
    assert run_folders(new.folder / "results/train/t") == runs
    assert read_tree("published") == published
    assert signoff_page().verdicts == {"ref": "no limit", "s": "passed"}
