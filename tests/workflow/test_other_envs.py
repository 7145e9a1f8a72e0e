"""Recipes that run in TensorFlow's env, or in the user's."""

from pathlib import Path

import numpy as np
import pytest

from support.files import digests_by_source, jpeg, write_tree
from support.oracle import ask_oracle
from support.project import Project

pytestmark = pytest.mark.workflow


@pytest.mark.oracle
def test_tensorflow_recipes_give_tensorflows_bytes(tmp_path):
    # In float32, 256 / 41 * 41 is less than 256.
    sizes = [(41, 63), (500, 375), (333, 500), (301, 97), (256, 256)]
    write_tree("data", {f"{n}.jpg": jpeg(n, size) for n, size in enumerate(sizes)})
    expected = ask_oracle("envs/tensorflow.yaml", "tensorflow_images.py", "data", tmp_path)
    steps = [{"decode": {"library": "tensorflow", "fast": True}}]
    steps += [{"resize": {"rule": "stretch", "size": [100, 120]}}, {"layout": "hwc"}]
    project = Project(tmp_path)
    dataset = {"source": "data", "recipes": list(expected), "shards": 1}
    project.configure(images={"val": dataset}, recipes={"fast": {"steps": steps}})
    assert "kernels" not in project.run("prep_bin").output
    assert {name: digests_by_source(project.result(recipe=name)) for name in expected} == expected


def test_a_function_runs_in_its_own_env_and_again_when_it_is_edited(tmp_path):
    write_tree("data", {"a.ply": b"abc"})
    Path("env.yaml").write_text("channels: [conda-forge]\ndependencies: [python =3.10, numpy]\n")
    code = "import os, sys\ndef f(path): return [sys.version_info[1], os.path.getsize(path)]\n"
    Path("prep.py").write_text(code)
    project = Project(tmp_path)
    project.configure(
        images={"val": {"source": "data", "pattern": "*.ply", "recipes": ["mine"], "shards": 1}},
        recipes={"mine": {"python": "prep.py:f", "env": "env.yaml"}},
    )
    tensor = project.result(recipe="mine") / "bin/a.bin"
    project.run("prep_bin")
    assert np.fromfile(tensor, "i8").tolist() == [10, 3]
    assert project.planned() == set()
    Path("prep.py").write_text(code.replace("(path)]", "(path) * 2]"))
    project.run("prep_bin")
    assert np.fromfile(tensor, "i8").tolist() == [10, 6]
