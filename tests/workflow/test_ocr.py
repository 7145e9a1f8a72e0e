import json
import shutil
from pathlib import Path

import pytest

from support.files import REPOSITORY, jpeg
from support.ocr_data import make_project, report
from support.project import Project
from tensormill.cli.rule_env import rule_python

pytestmark = pytest.mark.workflow


def test_the_demo(tmp_path, cli):
    project, result = Project(tmp_path), Path("results/ocr/demo")
    shutil.copy(REPOSITORY / "config.yaml", ".")
    assert "paddle.yaml" not in project.run("prep_bin", "--list-conda-envs").output
    run = project.run("ocr")
    assert set(run.jobs) == {"make_demo_signs", "stage_source", "preflight_ocr", "ocr"}
    assert "40 lines: 34 used, 2 altered, 1 impossible, 3 dropped; 5 batches of 8" in run.output
    assert len(report(result)["model"]["losses"][0]) == 3
    cli("verify", result)
    assert json.loads((result / "manifest.json").read_text())["versions"]["paddle"] == "3.3.1"
    assert report(result)["verdict"] == "PASSED"
    assert project.planned("ocr") == set()
    assert not (result / "outside.jsonl").exists()

    cli("ocr", "-c", result / "fixed/config.yml", "--no-model")
    assert report("results/ocr/demo-fixed")["warnings"] == []
    assert "before training with results/ocr/demo" in cli("clean")


def test_a_failure_keeps_its_report_and_files_outside_the_source_are_watched(tmp_path):
    project, result = Project(tmp_path), Path("results/ocr/signs")
    make_project("../far.jpg\tab\n", folder="data")
    Path("far.jpg").write_bytes(jpeg())
    project.configure(ocr={"signs": {"source": "data", "config": "rec.yml", "check_model": False}})
    project.run("ocr")
    assert project.planned("ocr") == set()

    Path("far.jpg").write_bytes(b"")
    assert project.run("ocr", status=1).output.count("the preflight FAILED") == 2
    assert not (result / "manifest.json").exists()
    assert report(result)["passed"] is False
    assert "broken image" in (result / "lines.tsv").read_text()
    assert (result / "fixed/config.yml").exists()


def test_the_users_python_spares_the_paddle_env(tmp_path):
    project, result = Project(tmp_path), Path("results/ocr/signs")
    make_project(folder="data")
    Path("env").symlink_to(rule_python("paddle").parents[1])
    entry = {"source": "data", "config": "rec.yml", "steps": 1, "python": "env", "strict": True}
    project.configure(ocr={"signs": entry})
    assert "paddle.yaml" not in project.run("ocr", "--list-conda-envs").output
    project.run("ocr")
    assert json.loads((result / "manifest.json").read_text())["summary"]["verdict"] == "PASSED"
    assert str(Path("env/bin/python").absolute()) in (result / "outside.jsonl").read_text()
    assert project.planned("ocr") == set()
