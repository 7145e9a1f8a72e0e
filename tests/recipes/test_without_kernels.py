"""Where the kernels cannot be had, Pillow and NumPy give the same bytes."""

import io
import sys
from pathlib import Path

import pytest
from llvmlite import binding as llvm

from support.files import encoded, noise
from tensormill.native import load_kernels, machine_code
from tensormill.recipes.apply import apply
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.steps import Cast, Crop, Decode, Layout, Resize, uses
from tensormill.recipes.steps.resize import FILTERS

RECIPES = [one.recipe for one in PRESETS.values() if not uses(one.recipe, "tensorflow")] + [
    (Decode(color=color), Resize("cover", (30, 21), one), Crop((20, 9)), Cast("float16"), layout)
    for one in FILTERS["pillow"]
    for color, layout in (("grey", Layout("chw")), ("bgr", Layout("hwc")))
]


def tensors():
    files = [encoded(noise(size=(67, 45)), kind) for kind in ("JPEG", "PNG")]
    made = [apply(one, io.BytesIO(data), 10**7).tensor for one in RECIPES for data in files]
    return [(tensor.shape, tensor.dtype, tensor.tobytes()) for tensor in made]


@pytest.fixture
def expected():
    assert load_kernels()
    yield tensors()
    load_kernels.cache_clear()


def refusing(error):
    def refuse(*_):
        raise error

    return refuse


@pytest.mark.parametrize("cause", ["llvmlite", "numba", "LLVM", "executable memory"])
def test_it_is_said_once_and_the_bytes_are_the_same(cause, expected, monkeypatch, capsys):
    if cause in ("llvmlite", "numba"):
        monkeypatch.setenv("TENSORMILL_HOME", "empty")
        monkeypatch.setitem(sys.modules, cause, None)
        importer = "machine_code" if cause == "llvmlite" else "kernels"
        monkeypatch.delitem(sys.modules, f"tensormill.native.{importer}", raising=False)
    else:
        error = RuntimeError("LLVM ERROR\nin detail") if cause == "LLVM" else PermissionError(cause)
        monkeypatch.setattr(llvm, "create_mcjit_compiler", refusing(error))
    load_kernels.cache_clear()

    assert tensors() == expected
    [said] = capsys.readouterr().err.splitlines()
    assert cause in said
    assert "Using Pillow and NumPy" in said


def test_a_cache_that_cannot_be_written_costs_only_a_compilation(expected, monkeypatch, capsys):
    objects = machine_code._cached_objects()
    monkeypatch.setattr(machine_code, "_compile", lambda: objects)
    Path("file").touch()
    monkeypatch.setenv("TENSORMILL_HOME", "file")
    load_kernels.cache_clear()

    assert load_kernels()
    assert (tensors(), capsys.readouterr().err) == (expected, "")
