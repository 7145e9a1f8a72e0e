import os
import pickle
import pickletools
import shutil
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays_of

from support.checkpoints import DATA, all_facts, floats, save
from tensormill.core.errors import UserError
from tensormill.weights import (
    load_pickled_tf_checkpoint,
    load_tf_checkpoint,
    save_pickled_tf_checkpoint,
)
from tensormill.weights.writers import pickles
from tensormill.weights.writers.pickles import latin1_as_utf8

NUMBERS = st.sampled_from(["?", "u1", "<i2", ">i4", "u8", "f2", ">f4", "f8", "c8"])
SHAPES = arrays_of.array_shapes(min_dims=0, min_side=0)
DICTS = st.dictionaries(st.text(), arrays_of.arrays(NUMBERS, SHAPES).map(np.transpose), min_size=1)


def native(arrays):
    return all_facts({k: np.asarray(v, v.dtype.newbyteorder("=")) for k, v in arrays.items()})


@given(DICTS, st.sampled_from([2, 4]))
def test_plain_pickle_loads_what_we_save(arrays, protocol):
    save_pickled_tf_checkpoint(arrays, "w.pickle", protocol=protocol)
    data = Path("w.pickle").read_bytes()
    assert max(opcode.proto for opcode, _, _ in pickletools.genops(data)) == protocol
    for loaded in (pickle.loads(data), load_pickled_tf_checkpoint("w.pickle")):
        assert list(all_facts(loaded).items()) == list(native(arrays).items())
        assert all(array.flags.writeable for array in loaded.values())


@given(DICTS, st.sampled_from([2, 3, 4, 5]))
def test_we_load_what_plain_pickle_saves(arrays, protocol):
    Path("w.pickle").write_bytes(pickle.dumps(OrderedDict(arrays), protocol))
    assert native(load_pickled_tf_checkpoint("w.pickle")) == native(arrays)


@given(st.binary(), st.sampled_from([1, 5000]))
def test_the_quick_encoder_equals_pythons(data, repeats):
    data = (data + bytes(range(256))) * repeats
    assert latin1_as_utf8(memoryview(data)).tobytes() == data.decode("latin1").encode()


@pytest.mark.parametrize("size", [100, 1000])  # past the limit as text only, and as bytes too
def test_a_tensor_too_large_for_protocol_2_names_protocol_4(cli, monkeypatch, size):
    monkeypatch.setattr(pickles, "MAX_TEXT_BYTES", 450)
    save("m", {"table": floats(size)})
    message = cli.refuses("weights", "m", "out")
    assert "the tensor table" in message
    assert "`protocol: 4`" in message
    cli("weights", "m", "out", "--protocol", 4)


def test_load_saves_too_but_never_over_its_input(capfd):
    arrays = save("run/m")
    archive = shutil.make_archive("run", "zip", "run")
    assert all_facts(load_tf_checkpoint(archive, "deep/w.pickle")) == all_facts(arrays)
    assert all_facts(load_pickled_tf_checkpoint("deep/w.pickle")) == all_facts(arrays)
    load_tf_checkpoint(Path("run"), Path("deep/w.pickle"))
    assert "is replaced" in capfd.readouterr().err
    with pytest.raises(UserError, match="the checkpoint itself"):
        load_tf_checkpoint("run", f"run/m{DATA}")


def test_save_takes_what_tensorflows_reader_gives():
    values = {"a": np.float32(2), "b": b"x\0", "c": np.array([b"y", b""], object), "d": [1, 2]}
    save_pickled_tf_checkpoint(values, "w.pickle")
    assert all_facts(pickle.loads(Path("w.pickle").read_bytes())) == all_facts(values)


@pytest.mark.parametrize("arrays", [{}, {1: floats(2)}, {"a": None}, {"a": [[1], [2, 3]]}])
def test_save_refuses_what_is_no_dict_of_arrays(arrays):
    with pytest.raises(UserError):
        save_pickled_tf_checkpoint(arrays, "w.pickle")
    assert os.listdir() == []


class Call:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


def array_with(*state):
    return Call(np.ndarray, ((0,),), (1, *state))


SHARED = bytes(10_000)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": Call(os.mkdir, ("ran",))}, "could run code"),
        ({"a": Call(np.ndarray, ((1,), "O", b"12345678"))}, "no array under a"),
        ({"a": array_with((9,), np.dtype(object), False, [b"x"])}, "not a whole pickle"),
        ({"a": array_with((2**40,), np.dtype("f4"), False, b"1234")}, "not a whole pickle"),
        ({str(n): array_with((10_000,), np.dtype("u1"), False, SHARED) for n in range(9)}, "whole"),
        ({"a": {"b": floats(2)}}, "no array under a"),
        ([floats(2)], "does not hold a dict"),
    ],
)
def test_pickles_that_are_refused(value, cause):
    Path("w.pickle").write_bytes(pickle.dumps(value))
    with pytest.raises(UserError, match=cause):
        load_pickled_tf_checkpoint("w.pickle")
    assert os.listdir() == ["w.pickle"]


@settings(max_examples=300)
@given(st.integers(0, 9999), st.integers(0, 255))
def test_a_damaged_pickle_gives_a_message_or_arrays(place, byte):
    save_pickled_tf_checkpoint({"a": floats(2, 2), "b": b"text"}, "w.pickle")
    data = bytearray(Path("w.pickle").read_bytes())
    data[place % len(data)] = byte
    Path("w.pickle").write_bytes(data)
    with suppress(UserError):
        assert set(map(type, load_pickled_tf_checkpoint("w.pickle").values())) <= {np.ndarray}
