import os
import pickle
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.files import read_tree, write_tree
from support.meta_data import adopted, records, split_into
from support.power_cut import mounted_disk
from tensormill.core.errors import UserError
from tensormill.meta.loading.bank import draw
from tensormill.meta.shuffle import Shares, split, split_classes
from tensormill.torchfile.reader import load
from tensormill.torchfile.values import Tensor
from tensormill.torchfile.writer import save


@given(st.integers(100, 600), st.integers(1, 45), st.integers(1, 45), st.integers(0, 2**64))
def test_parts_are_disjoint_complete_and_seeded(count, valid, test, seed):
    parts = split(count, Shares(valid / 100, test / 100, seed), "")
    assert sorted(one for part in parts.values() for one in part) == list(range(count))
    assert [len(parts["valid"]), len(parts["test"])] == [count * valid // 100, count * test // 100]
    assert parts == split(count, Shares(valid / 100, test / 100, seed), "")
    assert parts != split(count, Shares(valid / 100, test / 100, seed + 1), "")


@given(st.lists(st.integers(0, 3), max_size=50), st.integers(0, 99))
def test_every_class_with_images_is_in_one_part(sizes, seed):
    sizes += [1] * 7
    parts = split_classes(sizes, Shares(seed=seed), "")
    assert all(parts.values())
    assert sorted(one for part in parts.values() for one in part) == np.flatnonzero(sizes).tolist()


@given(st.lists(st.integers(0, 300), min_size=1, max_size=80), st.integers(1, 25))
def test_a_draw_has_no_repeat(spare, count):
    sizes = np.array(spare) + count
    for size, row in zip(sizes, draw(np.random.default_rng(0), sizes, count), strict=True):
        assert len(set(row) & set(range(size))) == count


@pytest.mark.parametrize(("size", "count", "outcomes"), [(6, 2, 30), (4, 3, 24), (4, 4, 24)])
def test_every_ordered_draw_is_equally_likely(size, count, outcomes):
    picks = draw(np.random.default_rng(0), np.full(outcomes * 1000, size), count)
    seen = np.array(list(Counter(map(tuple, picks.tolist())).values()))
    assert len(seen) == outcomes
    assert ((seen - 1000) ** 2 / 1000).sum() < 60  # chi-square, at about p = 0.0005


def test_the_same_database_gives_the_same_bytes():
    save(Path("in/db.pt"), records())
    first = read_tree(split_into("a", "in"))
    assert first == read_tree(split_into("b", "in")) != read_tree(split_into("c", "in", seed=1))


def changed(**fields):
    return [one | fields if place == 3 else one for place, one in enumerate(records())]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (records(6), "has 6 records, too few to split"),
        ([], "has 0 records"),
        ([one | {"top1": 50} for one in records()], "the same accuracy"),
        ([*records(), {"top1": 1, "class": [1], "flops": 1}], "record 20 has no `net`"),
        (changed(top1=float("nan")), "`top1` of record 3 is not finite"),
        (changed(top1="71"), "`top1` of record 3 is not a number"),
        (changed(top1=710), "outside 0 to 100"),
        (changed(**{"class": []}), "`class` of record 3 is not a list"),
        (changed(**{"class": [0.5]}), "whole class ids"),
        (changed(**{"class": [-1]}), "ids count from 0"),
        (changed(**{"class": [1, 6]}), "record 3 uses class 6 .* no features"),
        (changed(**{"class": [999]}), "record 3 uses class 999"),
        ({"acc": [1], "task": [0], "graph": [0]}, "meta_train_task_lst.pt"),
        ({"acc": [1], "task": [[0]], "graph": [0]}, "ids count from 1"),
        ({"acc": [1], "task": [0]}, "has no `graph`"),
        ({"acc": [1], "task": [], "g": [0]}, "`task` is not a list as long as `acc`"),
        ({"mean": 1, "std": 1}, "one part of a split"),
        ({0: []}, "not a task database"),
    ],
)
def test_a_bad_database_is_refused(content, message):
    save(Path("in/db.pt"), content)
    with pytest.raises(UserError, match=message):
        split_into("out", "in", [5] * 6 + [0, 5])
    assert not Path("out").exists()


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "message"),
    [(MakesFolder(), "mkdir, and loading that could run code"), (np.array([{}]), "not a whole")],
)
def test_a_pickle_runs_no_code_in_either_format(content, message):
    with zipfile.ZipFile("new.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps(content, 2))
    old = (pickle.dumps(one, 2) for one in (0x1950A86A20F9469CFC6C, 1001, {}, content, []))
    write_tree(".", {"old.pt": b"".join(old)})
    for name in ("new.pt", "old.pt"):
        with pytest.raises(UserError, match=message):
            load(Path(name))
    assert not Path("ran").exists()


@given(st.data())
def test_a_damaged_file_is_refused_or_read_right(data):
    save(Path("good.pt"), {"x": Tensor.of(np.arange(40.0))})
    damaged = bytearray(Path("good.pt").read_bytes())
    place = data.draw(st.integers(0, len(damaged) - 1))
    damaged[place] ^= data.draw(st.integers(1, 255))
    Path("bad.pt").write_bytes(damaged[: data.draw(st.sampled_from([place, None]))])
    try:
        content = load(Path("bad.pt"), check=True)
    except UserError:
        return
    assert content["x"].array().tolist() == list(range(40))


def test_existing_features_must_fit_in_float32():
    save(Path("in/old.pt"), {0: [np.array([[1.0, 1e60]])]})
    with pytest.raises(UserError, match="class 0 has NaN or infinity"):
        adopted("in", "out", "set")


def test_a_work_folder_with_a_receipt_survives_a_power_cut(tmp_path):
    save(Path("in/db.pt"), records())
    expected = read_tree(split_into("expected", "in"))
    with mounted_disk(tmp_path) as disk:
        files = split_into(disk.path / "split", "in")
        disk.cut_power()
        assert (disk.path / "split/receipt.json").exists()
        assert read_tree(files) == expected
