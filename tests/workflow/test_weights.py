import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from safetensors.numpy import save_file

from support.checkpoints import DATA, all_facts, flip, floats, listed_facts, pickled, save
from support.files import REPOSITORY
from support.project import Project, run_command

pytestmark = pytest.mark.workflow

CONVERT = {"convert_weights"}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_the_demo(project, cli):
    shutil.copy(REPOSITORY / "config.yaml", ".")
    run = project.run("weights")
    assert set(run.jobs) == CONVERT | {"make_demo_checkpoint", "stage_source", "weights"}
    assert "from work/demo/bert.zip/bert/model.ckpt-1000" in run.output
    result = Path("results/weights/demo")
    assert all_facts(pickled(result)) == listed_facts(result / "tensors.tsv")
    cli("verify", result)
    versions = json.loads((result / "manifest.json").read_text())["versions"]
    pins = (REPOSITORY / "envs/weights.yaml").read_text()
    assert sorted(versions) == ["numpy"]
    assert all(f"{name} ={version}" in pins for name, version in versions.items())
    assert project.planned("weights") == set()

    # The demo's unpacked copy is no candidate when the source is the working directory.
    save("runs/a/model", step=5)
    project.configure(weights={"demo": {"source": "."}})
    assert "weights.safetensors is removed" in project.run("weights").output
    assert pickled(result)["step"] == 5


def test_checkpoints_in_the_working_directory_are_never_stale(project):
    def stale():
        return project.run("weights", "-n").jobs.get("convert_weights", 0)

    def steps():
        return [pickled(f"results/weights/{name}")["step"] for name in sources]

    sources = {"folder": ".", "prefix": "m {1} [2]", "index": "m {1} [2].index"}
    project.configure(weights={name: {"source": source} for name, source in sources.items()})
    save("m {1} [2]", step=1)
    project.run("weights")
    Path("events.out").write_text("training goes on")
    shutil.rmtree(".snakemake")
    assert stale() == 0

    # The data alone changes, and keeps its size and its time.
    before = os.stat(f"m {{1}} [2]{DATA}")
    flip(f"m {{1}} [2]{DATA}", 0)
    os.utime(f"m {{1}} [2]{DATA}", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stale() == 3
    assert "the tensor dense/kernel fails" in project.run("weights", status=1).output
    assert not Path("results/weights/prefix/manifest.json").exists()

    save("m {1} [2]", step=2)
    save("next", step=3)
    assert "weights.folder.source: . holds 2" in project.run("weights", "-n", status=1).output
    Path("checkpoint").write_text('model_checkpoint_path: "next"')
    project.run("weights")
    assert steps() == [3, 2, 2]

    Path("checkpoint").write_text('model_checkpoint_path: "m {1} [2]"')
    assert stale() == 1
    os.remove("results/weights/index/weights.pickle")
    assert stale() == 2
    project.configure(weights={"prefix": {"source": sources["prefix"], "protocol": 4}})
    assert stale() == 1


def test_a_pytorch_file_is_read_in_place_and_a_changed_target_is_checked_again(project, cli):
    arrays = save("m")
    cli("weights", "m", "model.pth")
    os.mkdir("target")
    save_file(arrays, "target/model.safetensors")
    shutil.make_archive("target", "zip", "target")
    entry = {"source": "model.pth", "formats": ["pt"]}
    project.configure(
        weights={"a": entry | {"like": "target"}, "b": entry | {"like": "target.zip"}}
    )
    assert project.run("weights").jobs == {"stage_source": 1, "convert_weights": 2, "weights": 1}
    assert Path("results/weights/a/weights.pt").read_bytes() == Path("model.pth").read_bytes()

    save_file(arrays | {"dense/kernel": floats(4, 3)}, "target/model.safetensors")
    assert "- {match: '*/kernel', axes: [1, 0]}" in project.run("weights", status=1).output


def test_a_users_rule_can_make_the_checkpoint(project):
    save("trained/m", step=9)
    Path("Snakefile").write_text(f"""
module mill:
    snakefile: "{REPOSITORY / "Snakefile"}"
    config: {{"weights": {{"net": {{"source": "run"}}}}}}
    prefix: "mill"

use rule * from mill as mill_*

rule train:
    output: directory("run")
    shell: "cp -r trained {{output}}"
""")
    project.snakefile = "Snakefile"
    target = ["mill_weights", "--workflow-profile", REPOSITORY / "profiles/default"]
    project.run(*target)
    assert pickled("mill/results/weights/net")["step"] == 9
    assert project.run(*target, "-n").jobs == {}


@pytest.mark.oracle
def test_real_v1_checkpoints_through_the_tensorflow_env(project, public_data):
    folders = {path.name: path for path in (public_data / "tf").glob("serving-v1-*")}
    assert len(folders) == 2
    entries = {
        name: {"source": str(path), "reader": "tensorflow"} for name, path in folders.items()
    }
    project.configure(weights=entries)
    project.run("weights")
    for name, folder in folders.items():
        expected = listed_facts(folder / "expected.tsv")
        assert all_facts(pickled(f"results/weights/{name}")) == expected


def test_planning_needs_no_numpy_and_the_default_reader_no_tensorflow(project):
    save("m")
    project.configure(weights={"a": {"source": "m"}})
    envs = project.run("weights", "--list-conda-envs").output
    assert "weights.yaml" in envs
    assert "tensorflow.yaml" not in envs
    check = "import sys, tensormill.plan.workflow; sys.exit('numpy' in sys.modules)"
    run_command(sys.executable, "-c", check)
