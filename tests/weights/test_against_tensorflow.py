import shutil
from pathlib import Path

import pytest

from support.checkpoints import all_facts, flip, listed_facts, pickled, reasons_skipped
from support.files import read_table, read_tree
from tensormill.core.errors import UserError
from tensormill.weights import load_pickled_tf_checkpoint, load_tf_checkpoint
from tensormill.weights.readers.bundle import read_index

pytestmark = pytest.mark.oracle


@pytest.mark.parametrize(
    "kind", ["types", "names", "objects", "policy", "saved_model", "keras_objects", "ours"]
)
def test_the_default_reader_reads_what_tensorflow_reads(cli, tensorflow, kind):
    cli("weights", tensorflow.folder / kind, "out")
    assert listed_facts("out/tensors.tsv") == tensorflow.reads[kind]
    assert list(pickled("out")) == list(tensorflow.reads[kind])
    assert all_facts(load_tf_checkpoint(tensorflow.folder / kind)) == all_facts(pickled("out"))
    cli("verify", "out")


@pytest.mark.parametrize("kind", ["names", "policy"])
def test_those_checkpoints_are_sharded_and_sliced(tensorflow, kind):
    index = read_index(next((tensorflow.folder / kind).glob("*.index")))
    assert index.shards > 1
    assert any(any(piece.start[1:]) for one in index.variables for piece in one.pieces)


def test_an_iterator_is_skipped_aloud(cli, tensorflow):
    assert "no array form (variant): iterator/" in cli(
        "weights", tensorflow.folder / "objects", "o"
    )
    assert list(reasons_skipped("o").values()) == ["no array form (variant)"]


def test_both_readers_write_the_same_bytes(cli, tensorflow):
    shutil.copytree(tensorflow.folder / "types", "run[1]")
    for reader in ("builtin", "tensorflow"):
        cli("weights", "run[1]", reader, "--reader", reader)
    ours, theirs = read_tree("builtin"), read_tree("tensorflow")
    assert b'"tensorflow": "2.' in theirs.pop("manifest.json")
    assert b'"tensorflow": "2.' not in ours.pop("manifest.json")
    assert ours == theirs


def test_v1_needs_the_tensorflow_reader_and_all_its_shards(cli, tensorflow):
    shutil.copytree(tensorflow.folder / "v1", "v1")
    assert "`reader: tensorflow`" in cli.refuses("weights", "v1", "out")
    cli("weights", "v1/model-00001-of-00002", "out", "--reader", "tensorflow")
    assert listed_facts("out/tensors.tsv") == tensorflow.reads["v1"]

    flip("v1/model-00001-of-00002", 5000)
    message = cli.refuses("weights", "v1", "damaged", "--reader", "tensorflow")
    assert "model-00001-of-00002 is damaged" in message
    Path("v1/model-00001-of-00002").unlink()
    message = cli.refuses("weights", "v1", "damaged", "--reader", "tensorflow")
    assert "model-00001-of-00002 is missing" in message
    assert not Path("damaged").exists()


def test_every_byte_of_every_type_is_checked(tensorflow):
    shutil.copytree(tensorflow.folder / "types", "types")
    for variable in read_index(Path("types/model.index")).variables:
        entry = variable.pieces[0].entry
        for place in {0, 1, 2, 6, entry.length - 1} & set(range(entry.length)):
            if variable.shape != (0,):
                flip("types/model.data-00000-of-00001", entry.offset + place)
                with pytest.raises(UserError, match=f"the tensor {variable.name} fails"):
                    load_tf_checkpoint("types")
                flip("types/model.data-00000-of-00001", entry.offset + place)


def test_a_flipped_byte_in_a_slice_names_its_tensor(cli, tensorflow):
    shutil.copytree(tensorflow.folder / "names", "names")
    [columns] = [v for v in read_index(Path("names/model.index")).variables if v.name == "columns"]
    entry = columns.pieces[1].entry
    flip(sorted(Path("names").glob("*.data-*"))[entry.shard], entry.offset)
    assert "the tensor columns fails" in cli.refuses("weights", "names", "out")
    assert "the tensor columns" in cli.refuses("weights", "names", "out", "--reader", "tensorflow")


@pytest.mark.parametrize(
    "name", ["model.keras", "legacy.h5", "model.weights.h5", "sharded_00001.weights.h5"]
)
def test_keras_files_give_the_models_weights(cli, tensorflow, name):
    keras = tensorflow.reads["keras"]
    cli("weights", tensorflow.folder / "keras" / name, "all")
    everything = listed_facts("all/tensors.tsv").values()
    assert sorted(everything) == sorted(keras["weights"] + keras["slots"])
    cli("weights", tensorflow.folder / "keras" / name, "out", "--drop-optimizer")
    assert sorted(all_facts(pickled("out")).values()) == sorted(keras["weights"])


def test_keras_bfloat16(cli, tensorflow):
    cli("weights", tensorflow.folder / "keras/half.weights.h5", "out")
    assert list(listed_facts("out/tensors.tsv").values()) == tensorflow.reads["keras"]["half"]


def test_damaged_keras_files_are_named(cli, tensorflow):
    shutil.copytree(tensorflow.folder / "keras", "keras")
    flip("keras/model.keras", -3000)
    assert "model.keras is damaged" in cli.refuses("weights", "keras/model.keras", "out")
    Path("keras/legacy.h5").write_bytes(Path("keras/legacy.h5").read_bytes()[:-100])
    assert "legacy.h5 is cut short" in cli.refuses("weights", "keras/legacy.h5", "out")
    Path("keras/sharded_00001.weights.h5").unlink()
    message = cli.refuses("weights", "keras/sharded_00000.weights.h5", "out")
    assert "sharded_00001.weights.h5 is missing" in message


def test_slots_are_dropped_whatever_the_optimizer_is_called(cli, tensorflow):
    cli("weights", tensorflow.folder / "names", "names", "--drop-optimizer")
    kept = {"rows", "columns", "rows_bias", "columns_bias", "words"}
    assert set(pickled("names")) == kept | {"rows_bias/ExponentialMovingAverage"}

    cli("weights", tensorflow.folder / "keras_objects", "objects", "--drop-optimizer")
    numbers = [one for one in all_facts(pickled("objects")).values() if one[0] != "string"]
    assert sorted(numbers) == sorted(tensorflow.reads["keras"]["weights"])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_usual_scripts_pickles_load(tensorflow, protocol):
    arrays = load_pickled_tf_checkpoint(tensorflow.folder / f"usual-{protocol}.pickle")
    assert all_facts(arrays) == tensorflow.reads["types"]


@pytest.mark.parametrize("name", ["plain", "loop"])
def test_frozen_graphs_give_tensorflows_constants(cli, tensorflow, name):
    cli("weights", tensorflow.folder / f"graphs/{name}.pb", "out")
    assert listed_facts("out/tensors.tsv") == tensorflow.reads["graphs"][name]
    if name == "loop":
        assert tensorflow.reads["graphs"]["kernel"] in listed_facts("out/tensors.tsv").values()


def test_graphs_without_their_weights_are_refused(cli, tensorflow):
    message = cli.refuses("weights", tensorflow.folder / "graphs/unfrozen.pb", "out")
    assert "not frozen: it has no values for dense/kernel" in message
    Path("half.pb").write_bytes((tensorflow.folder / "graphs/plain.pb").read_bytes()[:100_000])
    assert "half.pb is cut short" in cli.refuses("weights", "half.pb", "out")


@pytest.mark.parametrize("name", ["model.keras", "legacy.h5", "objects"])
def test_layer_names_are_those_of_the_models_variables(cli, tensorflow, name):
    cli("weights", tensorflow.folder / "named" / name, "out", "--layer-names", "--drop-optimizer")
    expected = dict(tensorflow.reads["named"]["raw"])
    if name == "model.keras":  # three variables could be any three of the usual four
        for number, leaf in enumerate(["beta", "moving_mean", "moving_variance"]):
            expected[f"odd/{number}"] = expected.pop(f"odd/{leaf}")
    assert listed_facts("out/tensors.tsv") == expected


def test_layer_names_across_shards(cli, tensorflow):
    for name in ("model.weights.h5", "sharded.weights.json"):
        cli("weights", tensorflow.folder / "keras" / name, f"{name}-out", "--layer-names")
    whole = listed_facts("model.weights.h5-out/tensors.tsv")
    assert "dense_1/kernel" in whole
    assert listed_facts("sharded.weights.json-out/tensors.tsv") == whole


@pytest.mark.parametrize("name", ["legacy.h5", "objects"])
def test_keras_moving_averages(cli, tensorflow, name):
    flags = ["--layer-names", "--drop-optimizer", "--moving-averages"]
    cli("weights", tensorflow.folder / "named" / name, "out", *flags)
    named = tensorflow.reads["named"]
    assert listed_facts("out/tensors.tsv") == named["averaged"] != named["raw"]


def test_tf1_moving_averages(cli, tensorflow):
    cli("weights", tensorflow.folder / "names", "out", "--moving-averages", "--drop-optimizer")
    rows = {row["name"]: row for row in read_table("out/tensors.tsv")}
    assert rows.keys() == {"rows", "columns", "rows_bias", "columns_bias", "words"}
    assert rows["rows_bias"]["source"] == "rows_bias/ExponentialMovingAverage"
    assert reasons_skipped("out")["rows_bias"] == "replaced by its moving average"
