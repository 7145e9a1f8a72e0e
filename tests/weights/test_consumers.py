"""Our files, loaded by the libraries that they are for, and theirs read by us."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support.checkpoints import (
    all_facts,
    flip,
    listed_facts,
    pickled,
    reasons_skipped,
    with_remedies,
)
from support.oracle import ask_oracle
from tensormill.cli.main import main
from tensormill.weights import load_pickled_tf_checkpoint, load_tf_checkpoint
from tensormill.weights.demo import random_bert, write_bundle

pytestmark = pytest.mark.oracle


def convert(source, out, flags=""):
    main(["weights", str(source), str(out), *flags.split()])
    return out


@pytest.fixture(scope="module")
def paddle(tensorflow, tmp_path_factory):
    folder, types = tmp_path_factory.mktemp("paddle"), tensorflow.folder / "types"
    question = tensorflow.reads["bert"] | {
        "bert": convert(tensorflow.folder / "bert", folder / "b.pdparams", "--preset bert-paddle"),
        "pickles": [convert(types, folder / f"{n}.pickle", f"--protocol {n}") for n in (2, 4)],
        "npz": convert(types, folder / "w.npz"),
        "safetensors": convert(
            types, folder / "w.safetensors", "--exclude complex128 --exclude *bf* --exclude *t8_*"
        ),
        "pdparams": convert(types, folder / "w.pdparams", "--exclude uint64"),
        "pickled_again": folder / "again.pickle",
    }
    answer = ask_oracle(
        "tests/weights/envs/paddle.yaml", "paddle_and_old_numpy.py", question, folder
    )
    return SimpleNamespace(folder=folder, **answer)


@pytest.fixture(scope="module")
def transformers(tensorflow, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformers")
    convert(tensorflow.folder / "bert", folder / "model.safetensors", "--preset bert-huggingface")
    flags = "--include *float* --include int8"
    types = convert(tensorflow.folder / "types", folder / "types.safetensors", flags)
    question = tensorflow.reads["bert"] | {"folder": folder, "types": types}
    question["pt"] = convert(tensorflow.folder / "types", folder / "types.pt")
    env = "tests/oracles/torch-tests.yaml"
    return SimpleNamespace(
        folder=folder, **ask_oracle(env, "bert_in_transformers.py", question, folder)
    )


@pytest.fixture(scope="module")
def widened(tensorflow):
    """TensorFlow's own arrays, with float32 for the types that NumPy lacks."""
    arrays = load_pickled_tf_checkpoint(tensorflow.folder / "usual-4.pickle")
    assert all_facts(arrays) == tensorflow.reads["types"]
    return {
        name: np.float32(value) if "bfloat" in name or "float8" in name else value
        for name, value in arrays.items()
    }


def without(arrays, *words):
    return all_facts({k: v for k, v in arrays.items() if not any(word in k for word in words)})


def test_pickles_load_under_numpy_1_23(paddle, widened):
    assert (paddle.numpy[:5], paddle.has_ml_dtypes) == ("1.23.", False)
    assert paddle.pickles == [all_facts(widened)] * 2
    again = load_pickled_tf_checkpoint(paddle.folder / "again.pickle")
    assert all_facts(again) == all_facts(widened)


@pytest.mark.parametrize("protocol", [2, 4])
def test_pickles_load_under_numpy_2(cli, tensorflow, widened, protocol):
    assert np.__version__.startswith("2.")
    message = cli("weights", tensorflow.folder / "types", "out", "--protocol", protocol)
    assert "2 bfloat16, widened to float32 in pickle" in message
    assert all_facts(pickled("out")) == all_facts(widened)
    assert listed_facts("out/tensors.tsv")["bfloat16"][0] == "bfloat16"


def test_npz(paddle, widened):
    assert paddle.npz == without(widened, "text")
    with np.load(paddle.folder / "w.npz") as arrays:
        assert all_facts(arrays) == paddle.npz


def test_safetensors(paddle, transformers, tensorflow, widened):
    assert paddle.safetensors == without(widened, "text", "complex128", "bf", "t8_")
    arrays = load_tf_checkpoint(tensorflow.folder / "types")
    assert {"bfloat16", "float8_e5m2", "float8_e4m3fn"} < transformers.types.keys()
    for name, (dtype, values) in transformers.types.items():
        assert dtype == tensorflow.reads["types"][name][0]
        assert values == arrays[name].astype(np.float32).tolist()


def test_pdparams(paddle, tensorflow, widened):
    wider = {"uint16": np.int32(widened["uint16"]), "uint32": np.int64(widened["uint32"])}
    native = {name: one for name, one in tensorflow.reads["types"].items() if "bfloat16" in name}
    assert paddle.pdparams == without(widened | wider, "text", "uint64") | native


@pytest.mark.parametrize("library", ["paddle", "transformers"])
def test_a_converted_bert_gives_tensorflows_logits(request, tensorflow, library):
    answer = request.getfixturevalue(library)
    assert answer.unmatched == []
    for name, expected in tensorflow.reads["bert"]["logits"].items():
        assert np.std(expected) > 0.1
        np.testing.assert_allclose(answer.logits[name], expected, atol=1e-5, rtol=0)


def test_torch_loads_our_file_with_its_defaults(transformers, tensorflow):
    numbers = {name: one for name, one in tensorflow.reads["types"].items() if "text" not in name}
    assert transformers.pt == [numbers, numbers]


@pytest.mark.parametrize("name", ["new.pt", "old.pth.tar", "all.safetensors"])
def test_we_read_what_torch_saved(cli, transformers, name):
    cli("weights", transformers.folder / name, "out")
    assert listed_facts("out/tensors.tsv") == transformers.saved[name]


@pytest.mark.parametrize("weights", ["trained", "averaged"])
def test_a_training_checkpoint(cli, transformers, weights):
    flags = ["--drop-optimizer", "--rename", "^state_dict/", ""]
    flags += ["--moving-averages" if weights == "averaged" else "--exclude=state_dict_ema/*"]
    cli("weights", transformers.folder / "training.ckpt", "out", *flags)
    assert listed_facts("out/tensors.tsv") == transformers.saved[weights]
    assert transformers.saved["trained"] != transformers.saved["averaged"]
    skipped = reasons_skipped("out")
    assert skipped["optimizer/state/0/exp_avg"] == "optimizer state"
    assert skipped["epoch"] == skipped["args"] == skipped["scheduler"] == "not a tensor"


def test_torch_files_that_cannot_be_read(cli, transformers):
    for name, cause in {"whole.pt": "a whole model", "script.pt": "is TorchScript"}.items():
        assert cause in cli.refuses("weights", transformers.folder / name, "out")
    flip(shutil.copy(transformers.folder / "new.pt", "flipped.pt"), 500_000)
    assert "flipped.pt is cut short or damaged" in cli.refuses("weights", "flipped.pt", "out")


def test_we_read_what_paddle_saved(cli, paddle):
    cli("weights", paddle.folder / "saved.pdparams", "flat")
    assert listed_facts("flat/tensors.tsv") == paddle.pdparams
    cli("weights", paddle.folder / "nested.pdparams", "nested", "--rename", "^net/", "")
    assert listed_facts("nested/tensors.tsv") == paddle.pdparams


def test_the_presets_fit_the_real_models(cli, tensorflow, transformers, paddle):
    def verdict(preset, target):
        return cli("weights", tensorflow.folder / "bert", "o", "--preset", preset, "--like", target)

    assert len(list(transformers.folder.glob("trained/*.safetensors"))) > 1
    message = verdict("bert-huggingface", transformers.folder / "trained")
    assert "46 names and shapes agree" in message
    assert "not checked" not in message
    message = verdict("bert-huggingface", transformers.folder / "untrained.bin")
    assert (
        "tied to another: cls.predictions.decoder.bias, cls.predictions.decoder.weight" in message
    )
    assert "14 would fit transposed too, so their layout is not checked" in message
    assert "46 names and shapes agree" in verdict("bert-paddle", paddle.folder / "bert.pdparams")


def test_like_catches_a_bert_with_a_wrong_rule(cli, tensorflow, transformers):
    def refusal(*flags):
        flags = [*flags, "--like", transformers.folder / "trained"]
        return cli.refuses("weights", tensorflow.folder / "bert", "model.pt", *flags)

    preset = "--preset=bert-huggingface"
    message = refusal(preset, "--rename", "LayerNorm", "layer_norm")
    assert with_remedies(message) == ["--rename", r"\.layer_norm", ".LayerNorm"]
    swap = ["--rename", "query", "@", "--rename", "key", "query", "--rename", "@", "key"]
    assert (
        "query.weight holds the values of the target's bert.encoder.layer.0.attention.self.key"
        in (refusal(preset, *swap))
    )
    assert "cls.predictions.bias [50]" in refusal(preset, "--exclude=*/output_bias")
    assert not Path("model.pt").exists()


def test_following_the_remedies_gives_what_the_preset_gives(cli, tensorflow, transformers, paddle):
    write_bundle(Path("wide"), random_bert(layers=2, hidden=16, words=50))
    positions = ["--exclude=*position*", "--allow-missing=*position*"]
    for source, preset, target, flags in [
        (tensorflow.folder / "bert", "bert-huggingface", transformers.folder / "trained", []),
        (tensorflow.folder / "bert", "bert-paddle", paddle.folder / "bert.pdparams", []),
        ("wide", "bert-huggingface", transformers.folder / "wide", positions),
    ]:
        command = ["weights", source, "out", "--drop-optimizer", "--like", target, *flags]
        cli(*command, *with_remedies(cli.refuses(*command)))
        mended = listed_facts("out/tensors.tsv")
        cli(*command, "--preset", preset)
        assert mended == listed_facts("out/tensors.tsv")
