"""Damage gives a message that names it, and never a result."""

import os
import struct
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.checkpoints import DATA, all_facts, flip, floats, save
from support.files import read_tree
from tensormill.core.errors import UserError
from tensormill.weights import load_tf_checkpoint
from tensormill.weights.demo import number, part, table_bytes
from tensormill.weights.readers import bundle
from tensormill.weights.readers.wire import extend_crc, masked, open_table

HEADER = {b"": number(1, 1)}
ALL_FORMATS = [f"--format={name}" for name in ("pickle", "npz", "safetensors", "pdparams")]


def entry(shape, *fields):
    return number(1, 1) + part(2, b"".join(part(2, number(1, n)) for n in shape)) + b"".join(fields)


def save_in_slices(array, boxes):
    """A box has a start and a length for each axis."""
    rows, data = dict(HEADER), b""
    for box in boxes:
        piece = array[tuple(slice(start, start + length) for start, length in box)]
        crc = struct.pack("<BI", 0x35, masked(extend_crc(0, piece.tobytes())))
        place = number(4, len(data)), number(5, piece.nbytes)
        rows[bundle.slice_key(b"w", box)] = entry(piece.shape, *place, crc)
        data += piece.tobytes()
    extents = (b"".join(part(1, number(1, a) + number(2, b)) for a, b in box) for box in boxes)
    rows[b"w"] = entry(array.shape, *(part(7, one) for one in extents))
    Path("m.index").write_bytes(table_bytes(rows))
    Path(f"m{DATA}").write_bytes(data)
    return rows


def test_a_flipped_byte_names_the_tensor_and_spares_the_earlier_result(cli):
    save("m", {"a": floats(3), "large": floats(600_000), "z": floats(2)})
    cli("weights", "m", "out", *ALL_FORMATS)
    before = read_tree("out")
    flip(f"m{DATA}", 20)
    for out in ("out", "fresh"):
        assert "the tensor large fails" in cli.refuses("weights", "m", out, *ALL_FORMATS)
    assert "the tensor large fails" in cli.refuses("weights", "m", "one.npz")
    assert read_tree("out") == before
    assert sorted(os.listdir()) == [f"m{DATA}", "m.index", "out"]


def test_a_short_or_missing_shard_is_named(cli):
    save("m")
    os.truncate(f"m{DATA}", 50)
    assert f"m{DATA} is cut short: it has 50 bytes" in cli.refuses("weights", "m", "out")
    os.remove(f"m{DATA}")
    assert f"m{DATA} is missing" in cli.refuses("weights", "m.index", "out")


def assert_every_damage_is_refused(path):
    whole, expected = path.read_bytes(), all_facts(load_tf_checkpoint(path))
    for place in range(len(whole)):
        path.write_bytes(whole[:place])
        with pytest.raises(UserError, match=path.name):
            load_tf_checkpoint(path)
        path.write_bytes(whole)
        flip(path, place)
        try:
            loaded = load_tf_checkpoint(path)
        except UserError:
            continue
        assert -48 + 4 <= place - len(whole) < -8, "only the footer's padding has no check"
        assert all_facts(loaded) == expected


def test_every_flip_and_cut_of_an_index():
    save("m")
    assert_every_damage_is_refused(Path("m.index"))


def test_every_flip_and_cut_of_a_snappy_index(public_data):
    for name, data in read_tree(public_data / "tf/serving-tf2-savedmodel/variables").items():
        Path(name).write_bytes(data)
    assert_every_damage_is_refused(Path("variables.index"))


EDITS = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 999), st.integers(0, 2), st.binary(max_size=10)),
    min_size=1,
    max_size=3,
)


@settings(max_examples=500)
@given(EDITS)
def test_garbled_entries_under_valid_checksums(edits):
    array = floats(4, 6)
    rows = save_in_slices(array, [((0, 4), (0, 2)), ((0, 1), (2, 4)), ((1, 3), (2, 4))])
    for row, place, removed, added in edits:
        key = sorted(rows)[row % len(rows)]
        place %= len(rows[key]) + 1
        rows[key] = rows[key][:place] + added + rows[key][place + removed :]
    Path("m.index").write_bytes(table_bytes(rows))
    with suppress(UserError):
        assert all_facts(load_tf_checkpoint("m")) == all_facts({"w": array})


@settings(max_examples=500)
@given(EDITS, st.sampled_from([0, 1, 2]))
def test_garbled_blocks_under_valid_checksums(edits, compression):
    save("m")
    table = bytearray(Path("m.index").read_bytes())
    with open_table(Path("m.index"), "an index") as opened:
        size = len(next(opened.blocks()))
    for place, _, _, added in edits:
        table[place % size : place % size + len(added)] = added
    table[size] = compression
    table[size + 1 : size + 5] = struct.pack("<I", masked(extend_crc(0, bytes(table[: size + 1]))))
    Path("m.index").write_bytes(table)
    with suppress(UserError):
        loaded = load_tf_checkpoint("m")
        assert 0 < sum(array.nbytes for array in loaded.values()) <= os.path.getsize(f"m{DATA}")


@st.composite
def tilings(draw, box, cuts=3):
    axis = draw(st.integers(0, len(box) - 1))
    start, length = box[axis]
    if not cuts or length == 1:
        return [box]
    cut = draw(st.integers(1, length - 1))
    halves = (start, cut), (start + cut, length - cut)
    boxes = [(*box[:axis], half, *box[axis + 1 :]) for half in halves]
    return [one for half in boxes for one in draw(tilings(half, cuts - 1))]


@given(tilings(((0, 70), (0, 5), (0, 3))), st.sampled_from([8, 200, 10_000]))
def test_slices_join_however_they_are_cut(monkeypatch, boxes, block_bytes):
    monkeypatch.setattr("tensormill.weights.readers.bundle.BLOCK_BYTES", block_bytes)
    save_in_slices(floats(70, 5, 3), boxes)
    np.testing.assert_array_equal(load_tf_checkpoint("m")["w"], floats(70, 5, 3))


@pytest.mark.parametrize(
    ("boxes", "cause"), [([((0, 2),)], "do not add up"), ([((0, 2),), ((1, 2),)], "overlap")]
)
def test_slices_must_cover_their_tensor(cli, boxes, cause):
    save_in_slices(floats(4), boxes)
    assert cause in cli.refuses("weights", "m", "out")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (HEADER, "holds no tensors"),
        ({b"w": entry([0])}, "has no header"),
        ({b"": number(1, 1) + number(2, 1)}, "big-endian"),
        ({b"": number(1, 99_999)}, "and so are 99,998 more"),
        (HEADER | {b"w": entry([2**40], number(5, 2**42))}, "is cut short"),
        (HEADER | {b"w": entry([0, 2**62, 2**62])}, "impossibly large"),
        (HEADER | {b"w": entry([1] * 33, number(5, 4))}, "impossibly large"),
        (HEADER | {b"w" * 5000: entry([0])}, "longer than 4,096"),
        (HEADER | dict.fromkeys([b"a", b"b"], entry([1], number(5, 4))), "share bytes"),
    ],
)
def test_impossible_indexes(cli, rows, cause):
    save("m")
    Path("m.index").write_bytes(table_bytes(rows))
    assert cause in cli.refuses("weights", "m", "out")


def test_numbers_of_an_unknown_type_are_left_out_only_on_request(cli):
    save("m")
    Path("m.index").write_bytes(table_bytes(HEADER | {b"a": entry([0]), b"b": number(1, 29)}))
    assert "b: DataType 29" in cli.refuses("weights", "m", "out")
    assert "1 skipped, excluded: b" in cli("weights", "m", "out", "--exclude", "b")


def test_an_index_past_the_limits(cli, monkeypatch):
    save("m")
    monkeypatch.setattr(bundle, "MAX_ENTRIES", 2)
    assert "that an index may have" in cli.refuses("weights", "m", "out")


def test_hdf5_that_keras_would_not_write(cli):
    with h5py.File("link.h5", "w") as file:
        file["w"] = h5py.ExternalLink("other.h5", "w")
    with h5py.File("hollow.h5", "w") as file:
        file.create_dataset("w", (2**20, 2**20), "f4", chunks=True)
    with h5py.File("shapeless.h5", "w") as file:
        file["a"], file["w"] = 1.0, np.dtype("f4")
    assert "damaged in the tensor w" in cli.refuses("weights", "shapeless.h5", "out")
    assert "w points elsewhere" in cli.refuses("weights", "link.h5", "out")
    assert "w was never written" in cli.refuses("weights", "hollow.h5", "out")
