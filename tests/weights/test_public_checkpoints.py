import pickle

import h5py
import pytest

from support.checkpoints import all_facts, listed_facts, pickled, reasons_skipped


@pytest.mark.parametrize(
    "name", ["basic-pitch", "ffn-fib25", "mnist-regression", "serving-tf2-savedmodel"]
)
def test_real_checkpoints_equal_tensorflows_reading(cli, public_data, name):
    cli("weights", public_data / "tf" / name, "out")
    expected = listed_facts(public_data / "tf" / name / "expected.tsv")
    assert listed_facts("out/tensors.tsv") == all_facts(pickled("out")) == expected


@pytest.mark.parametrize("name", ["serving-v1-single", "serving-v1-sharded"])
def test_real_v1_checkpoints_name_the_setting(cli, public_data, name):
    assert "`reader: tensorflow`" in cli.refuses("weights", public_data / "tf" / name, "out")


def test_a_real_keras_2_file(cli, public_data):
    folder = public_data / "tf/magika-keras2-h5"
    cli("weights", folder, "out")
    with h5py.File(folder / "model.h5", locking=False) as file:
        names = []
        file.visit(names.append)
        expected = {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
    assert all_facts(pickled("out")) == all_facts(expected)
    cli("weights", folder, "out", "--drop-optimizer")
    assert set(pickled("out")) == {name for name in expected if name.startswith("model_weights/")}


def test_real_keras_2_slots_are_dropped(cli, public_data):
    cli("weights", public_data / "tf/basic-pitch", "out", "--drop-optimizer")
    names = listed_facts(public_data / "tf/basic-pitch/expected.tsv")
    assert set(reasons_skipped("out")) == {name for name in names if "optimizer" in name.lower()}
    assert len(reasons_skipped("out")) > 30


def test_real_layer_names(cli, public_data):
    message = cli("weights", public_data / "tf/basic-pitch", "out", "--layer-names")
    key = "layer_with_weights-3/kernel/.ATTRIBUTES/VARIABLE_VALUE"
    expected = listed_facts(public_data / "tf/basic-pitch/expected.tsv")
    assert listed_facts("out/tensors.tsv")["contours-reduced/kernel"] == expected[key]
    assert "for 8 tensors, kept as: keras_api/metrics/0/count" in message


def test_a_real_paddle_file(cli, public_data):
    path = public_data / "ocr/weights/en_number_mobile_v2.0_rec_train.pdparams"
    cli("weights", path, "out")
    expected = pickle.loads(path.read_bytes())
    assert reasons_skipped("out") == {"StructuredToParameterName@@": "not a tensor"}
    del expected["StructuredToParameterName@@"]
    assert listed_facts("out/tensors.tsv") == all_facts(expected)
