"""The published split, and the files that MetaD2A's and DiffusionNAG's own loaders open."""

from pathlib import Path

import pytest

from support import meta_data
from support.files import read_table, write_tree
from support.meta_data import assembled, split_into, write_nas_bench_201
from tensormill.core.errors import UserError
from tensormill.meta.records import Piece
from tensormill.torchfile.reader import load
from tensormill.torchfile.writer import save

NAME = "meta_train_tasks_predictor"
ORDER = [n * 7 % 500 for n in range(500)]


def parts_of(folder):
    parts = ("train", "valid", "test")
    return [load(folder / f"predictor/processed/{NAME}_{part}.pt")["net"] for part in parts]


def said(piece):
    return "\n".join(Piece.read(Path(piece)).lines)


def test_the_published_split_is_kept():
    write_nas_bench_201("in", order=ORDER)
    folder = split_into("out", "in")
    assert parts_of(folder) == [ORDER[400:], ORDER[:400], []]
    assert load(folder / f"{NAME}_idx.pt").array().tolist() == ORDER
    assert f"the published split is kept, from {NAME}_idx.pt in in" in said("out")
    assert Piece.read(Path("out")).summary["split"] == f"{NAME}_idx.pt"


@pytest.mark.parametrize(
    ("valid", "seen"), [(0.15, "25 train and 400"), (0.82, "15 train and 400")]
)
def test_a_given_split_wins_aloud_and_their_loaders_never_train_on_the_held_out(valid, seen):
    write_nas_bench_201("in", order=ORDER)
    train, _, test = parts_of(folder := split_into("out", "in", valid=valid))
    assert "is not used, as `split` is given" in said("out")
    order = load(folder / f"{NAME}_idx.pt").array().tolist()
    assert set(order[400:]) <= set(train)
    assert not set(order) & set(test)
    assert f"so it will see {seen} valid" in said("out")


def test_with_no_published_split_the_new_one_is_announced():
    write_nas_bench_201("in")
    assert list(map(len, parts_of(split_into("out", "in")))) == [350, 75, 75]
    assert f"a new split, with seed 0, as no {NAME}_idx.pt was found" in said("out")


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ([*ORDER, 500], "is not an order of"),
        ([*ORDER, 3], "lists a record twice"),
        (ORDER[:401], "too few are left to train on"),
    ],
)
def test_a_bad_order_is_refused_unless_it_is_not_used(order, cause):
    write_nas_bench_201("in", order=order)
    with pytest.raises(UserError, match=cause):
        split_into("out", "in")
    split_into("out", "in", seed=0)


def test_records_that_the_order_lacks_are_counted():
    write_nas_bench_201("in", order=ORDER[:490])
    split_into("out", "in")
    assert "it leaves out 10 records" in said("out")


def test_classes_given_in_place_get_a_task_list():
    tasks = [[n + 1, 30] for n in range(20)]
    save(Path("in/db.pt"), {"acc": list(range(20)), "task": tasks, "g": [0] * 20})
    folder = split_into("out", "in")
    listed = load(folder / "meta_train_task_lst.pt")
    assert [listed[task] for task in load(folder / f"{NAME}.pt")["task"]] == tasks


def test_both_roles_share_a_task_list_and_the_tables(cli):
    for role in ("predictor", "generator"):
        write_nas_bench_201("in", role, order=ORDER)
        write_tree("in", {"nasbench201.pt": b"table", "ridx.pt": b""})
        split_into(role, "in", role=role)
    result = assembled("predictor", "generator")
    expected = {path.name for path in Path("in").iterdir()} - {"ridx.pt"}
    assert {path.name for path in result.glob("*.pt")} == expected
    assert (result / "nasbench201.pt").read_bytes() == b"table"
    assert "not copied: ridx.pt in in is empty" in cli("verify", result)


def test_tasks_never_meet_another_databases_task_list(capfd):
    for role, task_list in {"predictor": ([1], [2]), "generator": ([3], [4])}.items():
        write_nas_bench_201(f"{role}-in", role, task_list=task_list)
        split_into(role, f"{role}-in", role=role)
    result = assembled("predictor", "generator")
    assert load(result / "meta_train_task_lst.pt") == [[1], [2]]
    assert not list(result.glob("*generator*.pt"))
    assert "only tensormill's loaders can read these tasks" in capfd.readouterr().err


def test_mobilenet_files_also_get_the_names_that_their_loaders_open(cli):
    save(Path("in/db.pt"), meta_data.records())
    split_into("split", "in")
    meta_data.write_features("old/features.pt", [9] * 6)
    meta_data.adopted("old", "set", "imagenet32")
    result = assembled("set", "split")
    cli("verify", result)
    holds = {row["file"]: row["holds"] for row in read_table(result / "contents.tsv")}
    folder = "predictor/processed"
    for alias, name in {
        "imgnet32bylabel.pt": "imagenet32bylabel.pt",
        f"{folder}/collected_database_train.pt": f"{folder}/db_train.pt",
        f"{folder}/database_219152_14.0K_val.pt": f"{folder}/db_valid.pt",
    }.items():
        assert (result / alias).read_bytes() == (result / name).read_bytes()
        assert holds[alias] == f"the same as {name}"
