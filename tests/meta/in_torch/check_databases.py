"""Files that torch, torchvision and igraph wrote, and ours as they read them."""

from pathlib import Path

import igraph
import numpy as np
import pytest
import torch
from torchvision import transforms

from support import meta_data
from support.files import read_tree
from tensormill.core.errors import UserError
from tensormill.meta import MetaTestDataset, MetaTrainDatabase, get_meta_train_loader, nas_bench_201
from tensormill.meta.names import PARTS

both_formats = pytest.mark.parametrize("zipped", [True, False])


def save(content, path, zipped=True):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path, _use_new_zipfile_serialization=zipped)


def ofa_records():
    steps = [transforms.Resize(256), transforms.ToTensor(), transforms.Normalize([0.5], [0.2])]
    extra = {"test_transform": transforms.Compose(steps), "loss": np.float32(1)}
    return [
        one | extra | {"class": torch.tensor(one["class"]), "top1": np.float64(one["top1"])}
        for one in meta_data.records(40)
    ]


@both_formats
def test_torch_reads_our_splits_of_its_database(zipped):
    save(records := ofa_records(), "in/db.pt", zipped)
    folder = meta_data.split_into("out", "in") / "predictor/processed"
    parts = [torch.load(folder / f"db_{part}.pt", weights_only=True) for part in PARTS]
    assert [len(part["acc"]) for part in parts] == [28, 6, 6]
    trained = torch.tensor(parts[0]["acc"])
    for part in parts:
        assert [part["mean"], part["std"]] == pytest.approx([trained.mean(), trained.std()])
        for acc, ids, net, flops in zip(
            *(part[k] for k in ("acc", "class", "net", "flops")), strict=True
        ):
            record = records[net["d"][0]]
            assert (acc, flops) == (record["top1"], record["flops"])
            torch.testing.assert_close(ids, record["class"])


@both_formats
def test_an_untouched_metad2a_folder_loads_and_stays_untouched(zipped):
    meta_data.write_features("rows.pt", [9] * 6)
    save(torch.load("rows.pt"), "data/imgnet32bylabel.pt", zipped)
    save(records := ofa_records(), "data/generator/processed/collected_database.pt", zipped)
    split = {
        "acc": [50, 70],
        "class": [torch.tensor([4, 1])] * 2,
        "net": ["a", "b"],
        "flops": [1, 2],
    }
    path = "data/predictor/processed/database_219152_14.0K_train.pt"
    save(split | {"mean": 60.0, "std": 5.0}, path, zipped)
    before = read_tree("data")

    x, net, target = MetaTrainDatabase("data", 2, True)[1]
    assert (x[:, 0].tolist(), net, target.item()) == ([4, 4, 1, 1], "b", pytest.approx(0.02))
    unsplit = MetaTrainDatabase("data", 1)
    assert len(unsplit) == 28
    assert all(x[:, 0].tolist() == records[net["d"][0]]["class"].tolist() for x, net, _ in unsplit)
    assert read_tree("data") == before


@both_formats
def test_nas_bench_201(zipped):
    graphs = [igraph.Graph(8, [(0, 1 + n % 7)], directed=True) for n in range(420)]
    for number, graph in enumerate(graphs):
        graph.vs["type"] = [number] * 8
    columns = {"acc": [40 + n / 10 for n in range(420)], "task": [n % 2 for n in range(420)]}
    save(columns | {"g" if zipped else "graph": graphs}, "in/meta_train_tasks_predictor.pt", zipped)
    save([[1, 6], [3, 2]], "in/meta_train_task_lst.pt", zipped)
    save(torch.arange(420).flip(0), "in/meta_train_tasks_predictor_idx.pt", zipped)
    ours = meta_data.split_into("out", "in", [9] * 6, seed=0)

    for folder, count in ((ours, 294), ("in", 20)):
        meta_data.write_features(Path(folder, "imgnet32bylabel.pt"), [9] * 6)
        [[xs, nets, targets]] = get_meta_train_loader(999, folder, 1, True, stacked=True)
        assert (xs.shape, targets.shape) == ((count, 2, 4), (count,))
        for x, net in zip(xs, nets, strict=True):
            number = net.vs["type"][0]
            assert x[:, 0].tolist() == [[0, 5], [2, 1]][number % 2]
            assert (net.is_directed(), net.get_edgelist()) == (True, graphs[number].get_edgelist())
    assert {net.vs["type"][0] for net in nets} == set(range(20))
    path = ours / "predictor/processed/meta_train_tasks_predictor_test.pt"
    assert type(torch.load(path, weights_only=False)["net"][0]) is igraph.Graph


@both_formats
def test_a_nas_bench_201_result_holds_the_published_files(zipped):
    name = "meta_train_tasks_predictor"
    graphs = [igraph.Graph(2 + n % 5) for n in range(420)]
    columns = {"acc": [40 + n / 10 for n in range(420)], "task": [n % 2 for n in range(420)]}
    extra = {"x": [torch.full((2,), n) for n in range(420)], "how": transforms.ToTensor()}
    save(columns | extra | {"g" if zipped else "graph": graphs}, f"in/{name}.pt", zipped)
    save([[1, 6], [3, 2], [4]], "in/meta_train_task_lst.pt", zipped)
    save(order := torch.randperm(420), f"in/{name}_idx.pt", zipped)
    ours = meta_data.split_into("out", "in")

    content = torch.load(ours / f"{name}.pt", weights_only=False)
    assert content.keys() == {"acc", "task", "graph", "g", "x"}
    assert {key: content[key] for key in columns} == columns
    torch.testing.assert_close(content["x"], extra["x"])
    for key in ("graph", "g"):
        assert [one.vcount() for one in content[key]] == [one.vcount() for one in graphs]
    torch.testing.assert_close(torch.load(ours / f"{name}_idx.pt"), order)
    assert torch.load(ours / "meta_train_task_lst.pt") == [[1, 6], [3, 2], [4]]

    trained = torch.tensor(columns["acc"])[order[400:]]
    targets = ((trained - trained.mean()) / trained.std() / 100).sort().values
    for folder in (ours, "in"):
        meta_data.write_features(Path(folder, "imgnet32bylabel.pt"), [9] * 6)
        [(x, nets, acc)] = nas_bench_201.get_meta_train_loader(32, folder, 3, is_pred=True)
        assert (x.shape, len(nets)) == ((20, 6, 4), 20)
        torch.testing.assert_close(acc.sort().values, targets)
        assert [len(batch) for batch in get_meta_train_loader(32, folder, 3, True)] == [20]


def test_each_search_space_has_its_own_aircraft():
    meta_data.write_features("in/aircraftbylabel.pt", [2] * 30, width=3)
    meta_data.write_features("in/aircraft100bylabel.pt", [2] * 100, width=5)
    assert MetaTestDataset("in", "aircraft", 2)[0].shape == (60, 5)
    assert next(iter(nas_bench_201.get_meta_test_loader("in", "aircraft", 2))).shape == (100, 60, 3)


def test_one_split_under_several_names_is_no_choice():
    meta_data.write_features("in/features.pt", [9] * 6)
    save(ofa_records(), "db/mine.pt")
    meta_data.split_into("split", "db")
    result = meta_data.assembled("split")
    Path("in/features.pt").rename(result / "imgnet32bylabel.pt")
    assert len(MetaTrainDatabase(result, 1, True)) == 28
    other = meta_data.split_into("other", "db", seed=1) / "predictor/processed/mine_train.pt"
    other.rename(result / "predictor/processed/other_train.pt")
    with pytest.raises(UserError, match="Choose one with database="):
        MetaTrainDatabase(result, 1, True)


@both_formats
def test_odd_feature_files_keep_their_values(zipped):
    rows = torch.rand(4, 12)
    content = {0: [rows.T[2:5]], 1: [rows[:3, :4].half()], 2: [rows[0, 4:8]], 3: []}
    save(content, "in/oddbylabel.pt", zipped)
    meta_data.adopted("in", "out", "odd")
    adopted = torch.load("out/files/oddbylabel.pt", mmap=True)
    expected = [rows.T[2:5], rows[:3, :4].half().float(), rows[:1, 4:8], torch.empty(0, 4)]
    torch.testing.assert_close([one for [one] in adopted.values()], expected, atol=0, rtol=0)
    drawn = MetaTestDataset("in", "odd", 3, 2)[0]
    assert sorted(drawn.tolist()) == sorted(torch.cat(expected[:2]).tolist())
