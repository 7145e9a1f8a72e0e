"""Sources that are not TensorFlow's checkpoints. test_consumers.py has the libraries' own files."""

import json
import os
import pickle
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from support.checkpoints import all_facts, floats, listed_facts, pickled, save
from support.files import sha256, write_tree
from tensormill.core.errors import UserError
from tensormill.torchfile import writer
from tensormill.weights import load_tf_checkpoint
from tensormill.weights.demo import number, part
from tensormill.weights.locate import needs_staging

ARRAYS = {"a": floats(3, 4), "b": np.arange(5, dtype=np.int16), "n": np.array(7)}
SUFFIXES = ["pt", "safetensors", "pdparams", "npz", "pkl"]


def graph_bytes():
    shape = part(2, part(2, number(1, 3)) + part(2, number(1, 4)))
    tensor = number(1, 1) + shape + part(4, ARRAYS["a"].tobytes())
    value = part(5, part(1, b"value") + part(2, part(8, tensor)))
    return part(1, part(1, b"a") + part(2, b"Const") + value)


@pytest.fixture
def files(cli):
    save("m", ARRAYS)
    for suffix in SUFFIXES:
        cli("weights", "m", f"w.{suffix}")
    Path("w.pb").write_bytes(graph_bytes())
    return {suffix: Path(f"w.{suffix}").read_bytes() for suffix in [*SUFFIXES, "pb"]}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_we_write_is_read_whatever_it_is_called(cli, files, suffix):
    for name in (f"w.{suffix}", "download", "best.pth.tar", "model.ckpt"):
        if (suffix, name) != ("npz", "best.pth.tar"):  # an archive of .npy files
            Path(name).write_bytes(files[suffix])
            assert not needs_staging(Path(name), None)
            cli("weights", name, "out")
            assert listed_facts("out/tensors.tsv") == all_facts(ARRAYS)
    cli("weights", f"w.{suffix}", "checked", "--sha256", sha256(f"w.{suffix}"))
    assert listed_facts("checked/tensors.tsv") == all_facts(ARRAYS)


@pytest.mark.parametrize("suffix", [*SUFFIXES, "pb"])
def test_a_file_that_is_cut_short_is_named(cli, files, suffix):
    Path(f"w.{suffix}").write_bytes(files[suffix][:-30])
    assert f"w.{suffix} is " in cli.refuses("weights", f"w.{suffix}", "out")


@given(st.sampled_from([*SUFFIXES, "pb"]), st.data())
def test_damage_never_gives_a_traceback(files, suffix, data):
    damaged = bytearray(files[suffix])
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    Path(f"damaged.{suffix}").unlink(missing_ok=True)  # an earlier one may still be mapped
    Path(f"damaged.{suffix}").write_bytes(damaged)
    with suppress(UserError, OSError):
        arrays = load_tf_checkpoint(f"damaged.{suffix}")
        if suffix == "pt":  # it has checksums
            assert all_facts(arrays) == all_facts(ARRAYS)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("name", ["a.pdparams", "a.pkl", "a.pt", "a.npz"])
def test_no_code_is_run(cli, name):
    if name == "a.pt":
        writer.save(Path(name), {"w": Trap()})
    elif name == "a.npz":
        np.savez(name, w=np.array([Trap()]))
    else:
        Path(name).write_bytes(pickle.dumps({"w": Trap()}))
    message = cli.refuses("weights", name, "out")
    assert "could run code" in message or "w: object" in message
    assert not Path("sprung").exists()


def test_a_pickle_that_holds_itself_is_refused(cli):
    loop = {"w": floats(2)}
    loop["again"] = loop
    Path("a.pkl").write_bytes(pickle.dumps(loop))
    assert "too deeply nested" in cli.refuses("weights", "a.pkl", "out")


def test_paddles_large_arrays_are_joined(cli):
    whole = floats(2, 3)
    split = {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}}
    saved = {"w@@.0": whole[0], "w@@.1": whole[1], "UnpackBigParamInfor@@": split}
    Path("a.pdparams").write_bytes(pickle.dumps(saved, 2))
    cli("weights", "a.pdparams", "out")
    assert all_facts(pickled("out")) == all_facts({"w": whole})


def test_a_hugging_face_folder_of_shards(cli, files):
    shards = {name: f"model-{n:05}-of-00003.safetensors" for n, name in enumerate(ARRAYS, 1)}
    index = json.dumps({"weight_map": shards}).encode()
    write_tree("hub", {"model.safetensors.index.json": index, "optimizer.pt": files["pt"]})
    for name, shard in shards.items():
        save_file({name: ARRAYS[name]}, f"hub/{shard}")
    for source in ("hub", f"hub/{shards['b']}"):
        cli("weights", source, "out")
        assert listed_facts("out/tensors.tsv") == all_facts(ARRAYS)
    os.remove(f"hub/{shards['n']}")
    assert f"{shards['n']} is missing" in cli.refuses("weights", "hub", "out")
    os.remove("hub/model.safetensors.index.json")
    for source in ("hub", f"hub/{shards['b']}"):
        assert "is one of 3 shards" in cli.refuses("weights", source, "out")


def test_a_folder_leads_to_its_tensorflow_checkpoint_first(cli, files):
    write_tree("in", {"converted.pt": files["pt"]})
    save("in/run/model", step=4)
    assert "from in/run/model" in cli("weights", "in", "out")
    shutil.rmtree("in/run")
    assert "from in/converted.pt" in cli("weights", "in", "out")


@pytest.mark.parametrize("name", ["model.pt", "model.pth", "pytorch_model.bin"])
def test_a_pytorch_name_gives_a_file(cli, files, name):
    cli("weights", "m", name)
    assert Path(name).read_bytes() == files["pt"]


def test_formats_that_are_not_read_or_written_are_named(cli):
    save("m")
    assert "one of .pickle, .safetensors" in cli.refuses("weights", "m", "model.ckpt")
    assert not Path("model.ckpt").exists()
    Path("a.onnx").write_bytes(b"\x08\x07")
    assert "exported for inference" in cli.refuses("weights", "a.onnx", "out")
