import pickle
from pathlib import Path

import pytest
import torch

from support import meta_data
from tensormill import meta
from tensormill.core.errors import UserError
from tensormill.core.records import write_json
from tensormill.torchfile.writer import save


@pytest.fixture
def data():
    save(Path("in/db.pt"), meta_data.records())
    folder = meta_data.split_into("out", "in")
    meta_data.write_features(folder / "imgnet32bylabel.pt", [30, 31, 32, 33, 34, 8])
    return folder


def test_items_follow_metad2a(data):
    dataset, seen = meta.MetaTrainDatabase(data, 8, True), []
    for mode, count in {"train": 14, "valid": 3, "test": 3}.items():
        dataset.set_mode(mode)
        assert len(dataset) == count
        for place, (x, net, target) in enumerate(dataset):
            seen += net["d"]
            record = meta_data.records()[seen[-1]]
            assert x[:, 0].tolist() == [label for label in record["class"] for _ in range(8)]
            assert (x.shape, len(x.unique(dim=0))) == ((16, 4), 16)
            expected = (record["top1"] - dataset.mean) / dataset.std / 100
            torch.testing.assert_close(target, torch.tensor([[expected]]))
            dataset.acc_norm = False
            assert dataset[place][2].item() == pytest.approx(record["top1"] / 100)
            dataset.acc_norm = True
    assert sorted(seen) == list(range(20))


def one_pass(loader):
    return [(net["d"][0], x.tolist()) for batch in loader for x, net, _ in batch]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_seed_repeats_episodes_for_any_worker_count(data):
    def loader(seed=1, workers=0):
        return meta.get_meta_train_loader(4, data, 5, True, seed=seed, num_workers=workers)

    first, second = map(one_pass, [loader()] * 2)
    assert dict(first).keys() == dict(second).keys()
    assert list(dict(first)) != list(dict(second))
    assert all(x != dict(second)[task] for task, x in first)
    assert one_pass(loader(seed=2)) != first
    for workers in (0, 1, 3):
        again = loader(workers=workers)
        assert one_pass(again) == first
        again.dataset.set_mode("valid")
        assert len(one_pass(again)) == 3
        again.dataset.set_mode("train")
        assert one_pass(again) == second
    resumed = loader()
    resumed.dataset.set_epoch(1)
    assert one_pass(resumed) == second


def test_without_a_seed_torch_decides(data):
    loader, passes = meta.get_meta_train_loader(4, data, 5, True), []
    assert type(next(iter(loader))) is list
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        passes.append(one_pass(loader))
    assert passes[0] == passes[1] != passes[2]


def test_a_spawned_worker_is_sent_no_features():
    meta_data.write_features("bigbylabel.pt", [1000, 1000], 64)
    dataset = meta.MetaTestDataset(".", "big", 5, seed=0)
    assert len(sent := pickle.dumps(dataset)) < 2000
    assert torch.equal(pickle.loads(sent)[7], dataset[7])


@pytest.mark.parametrize(
    ("name", "file", "classes"),
    [
        *((name, name, 10) for name in ("cifar10", "mnist", "svhn")),
        ("cifar100", "cifar100", 100),
        ("pets", "pets", 37),
        ("aircraft", "aircraft100", 30),
        ("aircraft", "aircraft", 30),
        ("mine", "mine", 101),
    ],
)
def test_default_class_counts(name, file, classes):
    meta_data.write_features(f"{file}bylabel.pt", [3] * 101)
    dataset = meta.MetaTestDataset(".", name, 2)
    assert len(dataset) == 1_000_000
    assert dataset[999_999][:, 0].tolist() == sorted([*range(classes)] * 2)


def test_the_test_loaders_third_argument_counts_samples():
    meta_data.write_features("cifar10bylabel.pt", [25] * 10)

    def shape(*arguments, **options):
        return next(iter(meta.get_meta_test_loader(".", "cifar10", *arguments, **options))).shape

    assert shape(3) == shape(3, 7) == shape(num_sample=3) == (100, 30, 4)
    assert shape(3, num_class=2) == (100, 6, 4)
    assert shape(num_class=2) == (100, 40, 4)


def test_few_shot_episodes_keep_to_their_part(data):
    write_json(data / "imgnet32_class_split.json", {"train": [0, 2], "test": [1, 3, 4, 5]})
    episodes = meta.FewShotEpisodes(data, "imgnet32", 3, 2, 6, part="test", episodes=30, seed=0)
    for one in episodes:
        assert one.support_labels.tolist() == [0, 0, 1, 1, 2, 2]
        assert torch.equal(one.classes[one.support_labels].float(), one.support[:, 0])
        assert torch.equal(one.classes[one.query_labels].float(), one.query[:, 0])
        assert len(torch.cat([one.support, one.query]).unique(dim=0)) == 24
    [batch] = meta.get_episode_loader(episodes, 30)
    assert (batch.query.shape, batch.classes[:, 0].unique().tolist()) == ((30, 18, 4), [1, 3, 4, 5])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda d: list(meta.MetaTrainDatabase(d, 9, True)), "class 5 has 8 images, too few"),
        (lambda d: meta.MetaTestDataset(d, "imgnet32", 9), "class 5 has 8 images"),
        (lambda d: meta.MetaTestDataset(d, "imgnet32", 1, 7), "has no class 6"),
        (lambda d: meta.MetaTestDataset(d, "pets", 1), "no petsbylabel.pt, only imgnet32"),
        (lambda d: meta.MetaTestDataset(d, "imgnet32", 0), "num_sample must be"),
        (lambda d: meta.MetaTrainDatabase(d, 1), "need is_pred=True"),
        (lambda d: meta.MetaTrainDatabase(d, 1, True).set_mode("val"), "no mode 'val'"),
        (lambda d: meta.FewShotEpisodes(d, "imgnet32", 7, 1, 1), "too few for 7 ways"),
        (lambda d: meta.FewShotEpisodes(d, "imgnet32", 2, 4, 5), "too few to draw 9"),
        (lambda d: meta.FewShotEpisodes(d, "imgnet32", 2, 1, 1, part="test"), "class_split"),
    ],
)
def test_mistakes_are_explained(data, attempt, message):
    with pytest.raises(UserError, match=message):
        attempt(data)
