"""A recipe that is the user's own function."""

import sys
from pathlib import Path

import numpy as np
import pytest

from support.files import jpegs, read_table, read_tree, remove, write_tree
from support.scoring import npy, refusal, score, write_results
from tensormill.exports.ledger import Ledger
from tensormill.exports.result import Export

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
    write_results(Export(Path("out")), lambda one, _: [np.eye(2, dtype="f4")[one.label]])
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


def tensors():
    return [np.frombuffer(data).tolist() for _, data in sorted(read_tree("out/bin").items())]


def test_a_file_module_or_variable_that_it_reads_reruns_it(cli, monkeypatch):
    write_tree(".", {"mean.txt": b"1", "lib/consts.py": b"K = 1"})
    monkeypatch.setenv("SIZE", "1")
    code = "import os, sys\nsys.path.append('lib')\nimport consts\n" + LOAD
    code += "return np.float64([np.loadtxt('mean.txt'), consts.K, os.environ['SIZE']])"
    run(cli, code)
    monkeypatch.setenv("UNREAD", "1")
    write_tree("data", {"b/3.npy": b"new"})
    assert "2 tensors kept, 1 made" in run(cli, code)
    Path("mean.txt").write_text("2")
    run(cli, code)
    assert tensors() == [[2, 1, 1]] * 3
    Path("lib/consts.py").write_text("K = 3")
    run(cli, code)
    assert tensors() == [[2, 3, 1]] * 3
    monkeypatch.setenv("SIZE", "40404")
    run(cli, code)
    assert tensors() == [[2, 3, 40404]] * 3
    records = [path.read_bytes() for path in Path("out").rglob("*.json*")]
    assert not any(b'"40404"' in record for record in records)


def test_a_samples_sidecar_counts_even_if_compiled_code_reads_it(cli):
    code = "import cv2\n" + LOAD + "return np.float64(cv2.imread(path[:-4] + '_mask.pgm', 0))"
    masks = {"a/1_mask.pgm": b"P5 1 1 255 \1", "b/2_mask.pgm": b"P5 1 1 255 \2"}
    write_tree("data", masks)
    run(cli, code)
    write_tree("data", {"b/2_mask.pgm": b"P5 1 1 255 \3"})
    run(cli, code)
    assert tensors() == [[1], [3]]


def test_a_package_installed_in_its_env_reruns_it(cli, monkeypatch):
    Path("site-packages").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(Path("site-packages").absolute()))
    run(cli, LOAD + "return np.load(path)")
    assert "2 tensors kept" in run(cli, LOAD + "return np.load(path)")
    Path("site-packages/pillow-1.0.dist-info").mkdir()
    assert "kept" not in run(cli, LOAD + "return np.load(path)")


def test_an_edit_during_the_run_stops_it(cli):
    Path("mean.txt").write_text("1")
    code = "import os\n" + LOAD + "mean = np.loadtxt('mean.txt')\n"
    code += "    if '2.npy' in path: os.system('echo 2 > mean.txt')\n    return mean"
    assert "mean.txt changed while prep.py:f was in use" in run(cli.refuses, code)
    assert not Path("out").exists()


def test_a_killed_sample_is_tried_again(cli):
    code = "import os\n" + LOAD + "if '2.npy' in path and os.listdir('deaths'):\n"
    code += "        os.remove('deaths/' + os.listdir('deaths')[0]); os.kill(os.getpid(), 9)\n"
    code += "    return np.load(path)"
    write_tree("deaths", dict.fromkeys("abc", b""))
    run(cli, code, "", "--on-error", "skip")
    assert "killed twice" in read_table("out/rejects.tsv")[0]["reason"]
    assert not Ledger(Path("out")).is_tallied(None)
    assert "exported 2 of 2" in run(cli, code)


RANDOM = {
    "random": ("", "random.random()"),
    "seeded at the top": ("random.seed(0)", "random.random()"),
    "numpy": ("", "np.random.rand()"),
    "unseeded generator": ("", "np.random.default_rng().random()"),
    "unseeded Random": ("", "random.Random().random()"),
    "shared generator": ("rng = np.random.default_rng(0)", "rng.random()"),
    "urandom": ("", "int.from_bytes(os.urandom(4), 'big') / 2**32"),
}


@pytest.mark.parametrize("source", RANDOM)
def test_a_draw_fails_even_if_it_changes_nothing(cli, source):
    setup, draw = RANDOM[source]
    code = f"import os, random, numpy as np\n{setup}\n" + LOAD
    code += f"return [1 if '2.npy' in path and {draw} < 1e-9 else 0]"
    said = run(cli.refuses, code, "", "--on-error", "skip")
    assert "draws random numbers" in said
    assert "give the recipe a `seed`" in said


@pytest.mark.parametrize(
    ("setup", "value"),
    [("import time", "time.time_ns()"), ("import random\nW = random.random()", "W")],
)
def test_other_causes_of_other_tensors_fail(cli, setup, value):
    assert "gave other tensors" in run(cli.refuses, f"{setup}\n{LOAD}return [{value}]")


def test_a_function_that_seeds_itself_for_each_sample_passes(cli):
    code = "import random, tempfile\nunused = random.random()\n" + LOAD
    code += "tempfile.TemporaryDirectory().cleanup(); np.random.seed(len(np.load(path)))\n"
    run(cli, code + "    return [np.random.rand(), np.random.default_rng(1).random()]")
    second = np.random.default_rng(1).random()
    assert tensors() == [[np.random.RandomState(n).rand(), second] for n in (1, 2)]


def test_random_names_are_no_draws_and_no_seed_makes_them_collide(cli):
    code = "import multiprocessing.pool, secrets, tempfile, uuid\n" + LOAD
    code += "multiprocessing.pool.ThreadPool(1).close(); secrets.token_hex()\n"
    code += "    tempfile.mktemp(); open(f'{uuid.uuid4()}.tmp', 'x').close(); return [1.0]"
    run(cli, code)
    run(cli, code, ", seed: 0")
    assert tensors() == [[1], [1]]
    code = "import uuid\n" + LOAD + "return [uuid.uuid4().time_low]"
    assert "gave other tensors" in run(cli.refuses, code)


def test_a_seed_makes_each_sample_repeatable_whatever_the_sharding(cli):
    setup, draws = zip(*RANDOM.values(), strict=True)
    code = "import functools, os, random, numpy as np\n" + "\n".join(setup)
    code += "\nlate = functools.cache(lambda: (np.random.default_rng(), np.random.rand()))\n"
    code += LOAD + f"return [{', '.join(draws)}, late()[0].random(), late()[1]]"
    run(cli, code, ", seed: 0")
    first, second = tensors()
    assert [a == b for a, b in zip(first, second, strict=True)] == [False] * 8 + [True]
    remove(Path("out"))
    run(cli, code, ", seed: 0", "-j2")
    assert tensors() == [first, second]
    run(cli, code, ", seed: 1")
    assert not set(first) & set(tensors()[0])
    assert "is for a `python` recipe" in cli.refuses(
        "bin", "data", "out", "--recipe", "{extends: yolo, seed: 0}"
    )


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
