"""A recipe that is the user's own function."""

import sys
from pathlib import Path

import numpy as np
import pytest

from support.files import jpegs, read_table, read_tree, write_tree
from support.scoring import npy, refusal, score, write_results
from tensormill.scoring.image_export import read_export

LOAD = "import numpy as np\ndef f(path):\n    "


@pytest.fixture(autouse=True)
def _data(_in_tmp_path):
    clouds = {f"{name}/{n}.npy": npy(np.full((n, 3), n, "f4")) for name, n in (("a", 1), ("b", 2))}
    write_tree("data", clouds | {"notes.txt": b""})


def run(cli, code, recipe="", *flags):
    Path("prep.py").write_text(code)
    recipe = f'{{python: "prep.py:f"{recipe}}}'
    return cli("bin", "data", "out", "-j1", "--pattern", "*.NPY", "--recipe", recipe, *flags)


def test_any_file_becomes_named_tensors_with_labels_and_can_be_scored(cli):
    said = run(cli, LOAD + "print('hi'); x = np.load(path); return {'points': x, 'count': len(x)}")
    assert "exported 2 of 2 samples as points float32 Nx3, count int64" in said
    assert read_tree("out/bin")["count/2.bin"] == (2).to_bytes(8, "little")
    assert read_table("out/ignored.tsv")[0]["reason"] == "does not match `pattern`"
    assert not Path("__pycache__").exists()
    write_results(read_export(Path("out")), lambda one, _: [np.eye(2, dtype="f4")[one.label]])
    assert score(cli)["top1"] == 1
    assert "does not say where" in refusal(cli, task="segmentation", truth="data")


def test_editing_the_script_or_its_neighbour_reruns_it(cli):
    Path("helper.py").write_text("GAIN = 1")
    code = "import helper\n" + LOAD + "return np.load(path) * helper.GAIN"
    run(cli, code)
    assert "2 tensors kept, 0 made" in run(cli, code)
    Path("helper.py").write_text("GAIN = 10")
    run(cli, code)
    assert np.fromfile("out/bin/1.bin", "f4").tolist() == [10] * 3


@pytest.mark.parametrize(
    ("failing", "reason"),
    [
        ("1 / 0", "prep.py, line 3, `if '2.npy' in path: 1 / 0`: ZeroDivisionError"),
        ("return None", "it returned None, not an array"),
        ("return {'a/b': 1}", "the input 'a/b' cannot name a folder"),
        ("__import__('os')._exit(3)", "prep.py ended its Python, status 3"),
    ],
)
def test_a_failure_rejects_that_sample_alone(cli, failing, reason):
    write_tree("data", {"b/3.npy": npy(np.ones(3, "f4"))})
    code = LOAD + f"if '2.npy' in path: {failing}\n    return np.load(path)"
    assert reason in run(cli.refuses, code)
    run(cli, code, "", "--on-error", "skip")
    assert sorted(read_tree("out/bin")) == ["1.bin", "3.bin"]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import no_such_package", "line 1, `import no_such_package`"),
        ("def g(path): pass", "has no attribute 'f'"),
        ("def f(:", "Correct it"),
        ("import sys\nsys.exit(2)", "__main__"),
    ],
)
def test_a_script_that_cannot_start_is_one_error(cli, code, said):
    assert said in run(cli.refuses, code)


def test_a_random_function_is_reported(cli):
    assert "1 sample gave other tensors" in run(cli, LOAD + "return np.random.rand(3)")


def test_it_runs_in_the_env_that_is_named(cli):
    write_tree("env", {"bin/python": f'#!/bin/sh\nMARK=7 exec {sys.executable} "$@"'.encode()})
    Path("env/bin/python").chmod(0o755)
    run(cli, "import os\n" + LOAD + "return np.uint8(os.environ['MARK'])", ", env: env")
    assert Path("out/bin/1.bin").read_bytes() == b"\7"
    assert "has no bin/python" in run(cli.refuses, "", ", env: data")


def test_with_no_pattern_it_takes_the_images(cli):
    write_tree("photos", jpegs("a.jpg"))
    Path("prep.py").write_text("from PIL import Image\ndef f(path): return Image.open(path)")
    assert "uint8 40x48x3" in cli("bin", "photos", "out", "--recipe", '{python: "prep.py:f"}')
