"""Files that torch, torchvision and igraph wrote, and ours as they read them."""

from pathlib import Path

import igraph
import numpy as np
import pytest
import torch
from torchvision import transforms

from support import meta_data
from support.files import read_tree
from tensormill.meta import MetaTestDataset, MetaTrainDatabase, get_meta_train_loader
from tensormill.meta.features.pack import adopt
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
    ours = meta_data.split_into("out", "in", [9] * 6)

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
def test_odd_feature_files_keep_their_values(zipped):
    rows = torch.rand(4, 12)
    content = {0: [rows.T[2:5]], 1: [rows[:3, :4].half()], 2: [rows[0, 4:8]], 3: []}
    save(content, "in/oddbylabel.pt", zipped)
    adopt(meta_data.found("in").one("*"), Path("out"), "odd")
    adopted = torch.load("out/files/oddbylabel.pt", mmap=True)
    expected = [rows.T[2:5], rows[:3, :4].half().float(), rows[:1, 4:8], torch.empty(0, 4)]
    torch.testing.assert_close([one for [one] in adopted.values()], expected, atol=0, rtol=0)
    drawn = MetaTestDataset("in", "odd", 3, 2)[0]
    assert sorted(drawn.tolist()) == sorted(torch.cat(expected[:2]).tolist())
