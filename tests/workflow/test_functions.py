"""What makes the tensors of a user's function stale in the workflow, and what follows from them."""

from pathlib import Path

import numpy as np
import pytest

from support.files import write_tree
from support.project import Project, environment

pytestmark = pytest.mark.workflow

CODE = """
import os
import numpy as np

def f(path):
    if os.path.exists(path + "-fatal"):
        os.kill(os.getpid(), 9)
    return np.float32([np.loadtxt("mean.txt"), os.environ.get("GAIN", 1)])
"""
EXPORT = {"prepare_export", "export_shard", "describe_export"}


def test_what_it_reads_makes_it_and_its_score_stale(tmp_path, cli, monkeypatch):
    write_tree(".", {"data/a.ply": b"", "prep.py": CODE.encode(), "mean.txt": b"1"})
    write_tree("device", {"a_0.bin": np.float32([1, 2]).tobytes()})
    project = Project(tmp_path)
    project.configure(
        images={"val": {"source": "data", "pattern": "*.ply", "recipes": ["mine"], "shards": 1}},
        recipes={"mine": {"python": "prep.py:f"}},
        scores={
            "board": {
                "images": "val/mine",
                "outputs": "device",
                "task": "tensors",
                "dtype": "float32",
            }
        },
    )
    tensor = project.result(recipe="mine") / "bin/a.bin"
    Path("data/a.ply-fatal").touch()
    assert "killed twice" in project.run("prep_bin", status=1).output
    assert "export_shard" in project.planned()
    Path("data/a.ply-fatal").unlink()
    project.run("scores")
    assert project.planned("scores") == set()

    Path("mean.txt").write_text("5")
    assert project.planned("scores") >= EXPORT | {"write_score"}
    project.run("prep_bin")
    assert np.fromfile(tensor, "f4").tolist() == [5, 1]
    planned = project.planned("scores")
    assert ("write_score" in planned, planned & EXPORT) == (True, set())

    monkeypatch.setitem(environment(), "GAIN", "2")
    assert project.planned() >= EXPORT
