import os
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

from support.checkpoints import all_facts, floats, listed_facts, pickled, reasons_skipped, save
from support.files import read_table, read_tree, write_tree
from support.power_cut import mounted_disk
from tensormill.config.load import load_config
from tensormill.core.errors import UserError
from tensormill.weights import load_tf_checkpoint


@pytest.fixture
def arrays():
    names = {
        "conv/kernel": (3, 3, 2, 4),
        "fc/kernel": (5, 2),
        "fc/kernel/Adam": (5, 2),
        "b[0]": (2,),
    }
    return save("m", {name: floats(*shape) for name, shape in names.items()} | {"n": np.array(7)})


def test_every_entry_is_converted_or_listed_with_its_reason(cli, arrays):
    flags = ["--include=*/kernel*", "--include=b[0]", "--exclude=conv/*"]
    message = cli("weights", "m", "out", *flags, "--drop-optimizer")
    assert list(pickled("out")) == ["b[0]", "fc/kernel"]
    assert reasons_skipped("out") == {
        "conv/kernel": "excluded",
        "fc/kernel/Adam": "optimizer state",
        "n": "not included",
    }
    assert "1 skipped, optimizer state: fc/kernel/Adam" in message


def test_an_exclude_may_name_what_is_left_out_anyway(cli, arrays):
    flags = ["--drop-optimizer", "--exclude=*/Adam", "--include=fc/*", "--exclude=conv/*"]
    cli("weights", "m", "out", *flags)
    assert list(pickled("out")) == ["fc/kernel"]


def test_an_exclude_of_old_names_is_not_satisfied_by_dropped_slots(cli):
    with h5py.File("m.h5", "w") as file:
        file["model_weights/body/body/kernel:0"] = floats(2, 2)
        file["model_weights/head/head/kernel:0"] = floats(2, 2)
        file["optimizer_weights/Adam/head/kernel/m:0"] = floats(2, 2)
    command = ["weights", "m.h5", "out", "--layer-names", "--drop-optimizer"]
    assert "is called head/kernel by then" in cli.refuses(*command, "--exclude=*/head/*")
    cli(*command, "--exclude=head/*")
    assert list(pickled("out")) == ["body/kernel"]


def test_a_setting_that_cannot_change_the_result_is_said_to_be_unused(cli):
    np.savez("m.npz", w=floats(2))
    message = cli("weights", "m.npz", "out.pt", "--protocol=4", "--drop-optimizer")
    assert "`protocol` is not used" in message
    assert "drop_optimizer: no tensor is named as an optimiser's state" in message
    assert "not used" not in cli("weights", "m.npz", "out.pickle", "--protocol=4")


def test_single_files_survive_a_power_cut(cli, arrays, tmp_path):
    cli("weights", "m", "expected.pickle")
    with mounted_disk(tmp_path) as disk:
        cli("weights", "m", disk.path / "command/m.pickle")
        disk.cut_power()
        load_tf_checkpoint("m", disk.path / "api/m.pickle")
        disk.cut_power()
        for folder in ("command", "api"):
            saved = disk.path / folder / "m.pickle"
            assert saved.read_bytes() == Path("expected.pickle").read_bytes()


def test_rename_transpose_and_cast_together(cli, arrays):
    flags = ["--rename", "/", ".", "--rename", r"(\w+)\.kernel$", r"\1.weight", "--cast=float16"]
    flags += ["--transpose=fc/kernel", "--transpose=conv/*=3,2,0,1", "--exclude=*Adam"]
    cli("weights", "m", "out", *flags, "--format=pickle", "--format=safetensors")
    expected = {
        "conv.weight": np.float16(arrays["conv/kernel"].transpose(3, 2, 0, 1)),
        "fc.weight": np.float16(arrays["fc/kernel"].T),
        "b[0]": np.float16(arrays["b[0]"]),
        "n": arrays["n"],
    }
    assert all_facts(pickled("out")) == all_facts(expected) == listed_facts("out/tensors.tsv")
    assert all_facts(load_file("out/weights.safetensors")) == all_facts(expected)
    row = read_table("out/tensors.tsv")[2]
    assert (row["source"], row["notes"]) == ("fc/kernel", "transposed [1, 0]; cast from float32")


def test_a_cast_never_makes_an_infinity(cli):
    values = np.float32([1.001, np.inf, np.nan, -1e5])
    save("m", {"w": values})
    assert "w holds -100000, which is too large" in cli.refuses(
        "weights", "m", "o", "--cast=float16"
    )
    cli("weights", "m", "out", "--cast=bfloat16")
    np.testing.assert_array_equal(
        pickled("out")["w"], np.float32(values.astype(ml_dtypes.bfloat16))
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rename", "conv|fc", "x"], "x/kernel: conv/kernel, fc/kernel"),
        (["--rename", "^n$", ""], "leaves n with no name"),
        (["--rename", "gamma", "weight"], "'gamma' matches no tensor"),
        (["--rename", "(", "x"], "rename[0]: this is not a regular expression's rule"),
        (["--rename", "n", r"\2"], "invalid group reference"),
        (["--rename", "^n$", "__metadata__", "--format=safetensors"], "reserves the name"),
        (["--rename", "^n$", "b[0].npy", "--format=npz"], "npz cannot hold"),
        (["--transpose=*/kernel"], "conv/kernel has the shape [3, 3, 2, 4]"),
        (["--transpose=fc/*", "--transpose=fc/kernel"], "transposes too"),
        (["--transpose=fc/kernel=1,1"], "each axis once"),
        (["--include=fc/kernal"], "Did you mean 'fc/kernel'?"),
        (["--include=*/Adam", "--drop-optimizer"], "only what is left out already"),
        (["--exclude=conv/*", "--exclude=typo"], "exclude: 'typo' matches no tensor"),
        (["--exclude=conv"], "The nearest names are: conv/kernel"),
        (["--exclude=fc.kernel", "--rename", "/", "."], "Did you mean 'fc/kernel'?"),
        (["--transpose=fc/kernal"], "Did you mean 'fc/kernel'?"),
        (["--include=n", "--cast=float16"], "there is none, only n (int64)"),
        (["--exclude=*"], "no tensor is left"),
        (["--preset=bert-paddle"], "knows none of these names"),
        (["--format=npz", "--format=npz"], "listed twice"),
    ],
)
def test_refusals(cli, arrays, flags, cause):
    assert cause in cli.refuses("weights", "m", "out", *flags)
    assert not Path("out").exists()


def test_a_preset_maps_a_fine_tuned_head_and_keeps_what_it_does_not_know(cli):
    save("m", {"output_weights": floats(3, 8), "output_bias": floats(3), "crf/moves": floats(3, 3)})
    for preset, shape in (("bert-huggingface", (3, 8)), ("bert-paddle", (8, 3))):
        assert "kept: crf/moves" in cli("weights", "m", "out", "--preset", preset)
        shapes = {name: array.shape for name, array in pickled("out").items()}
        assert shapes == {"classifier.weight": shape, "classifier.bias": (3,), "crf/moves": (3, 3)}


def test_numbers_are_never_left_out_of_a_format(cli):
    save("m", {"z": np.zeros(2, np.complex128), "w": floats(2)})
    assert "z: complex128" in cli.refuses("weights", "m", "out.safetensors")


def test_a_format_no_longer_asked_for_is_removed_aloud(cli, arrays):
    write_tree("out", {"notes.txt": b"mine"})
    cli("weights", "m", "out")
    assert "weights.pickle is removed" in cli("weights", "m", "out", "--format=npz")
    assert {"notes.txt", "weights.npz"} < set(os.listdir("out")) - {"weights.pickle"}
    assert not Path("out/weights.pickle").exists()
    cli("verify", "out")


@pytest.mark.parametrize("name", ["weights.pickle", "weights.npz", "manifest.json"])
def test_a_users_file_is_never_overwritten(cli, arrays, name):
    write_tree("out", {name: b"mine"})
    assert name in cli.refuses("weights", "m", "out", "--format=pickle", "--format=npz")
    assert name in cli.refuses("weights", "m", f"out/{name}")
    assert read_tree("out") == {name: b"mine"}


def test_the_same_input_gives_the_same_bytes(cli, arrays):
    formats = ["pickle", "npz", "safetensors", "pdparams"]
    cli("weights", "m", "out", *(f"--format={name}" for name in formats))
    for name in formats:
        cli("weights", "m.index", f"alone.{name}")
        assert Path(f"alone.{name}").read_bytes() == Path(f"out/weights.{name}").read_bytes()


def test_the_config_as_people_type_it():
    path = Path("config.yaml")
    path.write_text(
        "weights:\n  a:\n    source: m\n    protocol: 4\n    formats: [NPZ]\n"
        "    drop_optimizer: yes\n    transpose: ['*/kernel', {match: c, axes: [2, 0, 1]}]\n"
    )
    entry = load_config([path]).weights["a"]
    assert (entry.protocol, entry.formats, entry.drop_optimizer) == (4, ["npz"], True)
    assert [rule.axes for rule in entry.transpose] == [[1, 0], [2, 0, 1]]
    path.write_text("weights: {a: {source: m, protocol: 3, rename: [{patern: a, to: b}]}}")
    with pytest.raises(UserError, match=r"(?s)expected 2 or 4.*Did you mean 'pattern'"):
        load_config([path])
