"""Our features beside those of torchvision's own datasets, transforms and ResNet."""

import gzip
import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import timm
import torch
from PIL import Image
from torchvision import datasets, models, transforms

from support import meta_data
from support.files import jpeg, jpegs, read_table, write_tree
from tensormill.core.errors import UserError
from tensormill.meta.bylabel import pack_features
from tensormill.meta.extract import extract_features
from tensormill.meta.network import fetch_network
from tensormill.meta.requests import (
    ExtractFeaturesRequest,
    FetchNetworkRequest,
    PackFeaturesRequest,
)

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def fetch_model(out, name, weights=None, size=32):
    staged = weights and meta_data.staged(weights)
    request = FetchNetworkRequest(
        timm=name, size=size, weights=staged, max_entries=100, result=Path("result"), out=out
    )
    fetch_network(request)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A checkpoint as DataParallel training leaves it, and its network without the classifier."""
    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    network = models.resnet18().eval()
    (folder / "in").mkdir()
    state = torch.nn.DataParallel(network).state_dict()
    torch.save({"epoch": 3, "state_dict": state}, folder / "in/r18.pth")
    fetch_model(folder, "resnet18.tv_in1k", folder / "in")
    return folder, torch.nn.Sequential(*list(network.children())[:-1])


def ours(model, files, shards=1, skip=False, out="out", **options):
    shared = {
        "listing": meta_data.listed("raw", files, **options),
        "network": model[0],
        "shards": shards,
    }
    packing = PackFeaturesRequest(
        name="set", on_error="skip" if skip else "fail", out=Path(out), **shared
    )
    for shard, folder in enumerate(packing.shard_folders(), 1):
        request = ExtractFeaturesRequest(
            title="set",
            sources=[meta_data.staged("raw")],
            inside=[None],
            shard=shard,
            batch_size=16,
            device="cpu",
            max_pixels=10**6,
            out=folder,
            **shared,
        )
        extract_features(request)
    pack_features(packing)
    return torch.load(f"{out}/files/setbylabel.pt")


def assert_equal_features(found, model, samples, mean, std):
    steps = [transforms.Resize((32, 32)), transforms.ToTensor(), transforms.Normalize(mean, std)]
    images, labels = zip(*samples, strict=True)
    batch = torch.stack([transforms.Compose(steps)(image.convert("RGB")) for image in images])
    with torch.no_grad():
        expected = model[1](batch).flatten(1)
    assert list(found) == sorted(set(labels))
    for label, [rows] in found.items():
        torch.testing.assert_close(rows, expected[torch.tensor(labels) == label], atol=1e-4, rtol=0)


@pytest.mark.parametrize("part", ["train", "test"])
@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("CIFAR10", [125.3, 123.0, 113.9], [63.0, 62.1, 66.7]),
        ("CIFAR100", [129.3, 124.1, 112.4], [68.2, 65.4, 70.4]),
    ],
)
def test_cifar(model, monkeypatch, name, mean, std, part):
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    found = ours(model, getattr(meta_data, name.lower())(), part=part)
    samples = getattr(datasets, name)("raw", train=part == "train")
    assert_equal_features(found, model, samples, np.divide(mean, 255), np.divide(std, 255))


@pytest.mark.parametrize("npz", [False, True])
def test_imagenet32(model, npz):
    samples = [
        (Image.fromarray(np.dstack(np.split(row, 3)).reshape(32, 32, 3)), label - 1)
        for batch in map(pickle.loads, meta_data.imagenet32().values())
        for row, label in zip(batch["data"], batch["labels"], strict=True)
    ]
    mean, std = np.divide([[122.68, 116.66, 104.01], [66.22, 64.20, 67.86]], 255)
    assert_equal_features(ours(model, meta_data.imagenet32(npz)), model, samples, mean, std)


def test_mnist(model):
    files = meta_data.mnist()
    write_tree("tv/MNIST/raw", {name[:-3]: gzip.decompress(data) for name, data in files.items()})
    assert_equal_features(ours(model, files), model, datasets.MNIST("tv"), [0.1307], [0.3081])


def test_svhn(model, monkeypatch):
    monkeypatch.setattr(datasets.svhn, "check_integrity", lambda *_: True)
    content = {"X": meta_data.pixels(0, 32, 32, 3, 20), "y": np.uint8(np.arange(20) % 10 + 1)}
    scipy.io.savemat(mat := io.BytesIO(), content, do_compression=True, oned_as="column")
    found = ours(model, {"train_32x32.mat": mat.getvalue()})
    spread = [0.4376821, 0.4437697, 0.47280442], [0.19803012, 0.20101562, 0.19703614]
    assert_equal_features(found, model, datasets.SVHN("raw"), *spread)
    with pytest.raises(UserError, match="not a whole MATLAB file"):
        meta_data.listed("cut", {"train_32x32.mat": mat.getvalue()[:900]})


@pytest.mark.parametrize(
    ("name", "level"), [("aircraft100", "variant"), ("aircraft", "manufacturer")]
)
def test_aircraft_without_its_banner(model, name, level):
    found = ours(model, meta_data.aircraft(), name=name)
    samples = datasets.FGVCAircraft("raw", "trainval", level, lambda one: one.crop((0, 0, 70, 40)))
    assert_equal_features(found, model, samples, *IMAGENET)


def test_pets(model):
    found = ours(model, {f"oxford-iiit-pet/{k}": v for k, v in meta_data.pets().items()})
    assert_equal_features(found, model, datasets.OxfordIIITPet("raw"), *IMAGENET)


def test_class_folders_whatever_the_shard_count(model):
    files = jpegs(*(f"{kind}/{n:02}.jpg" for kind in ("cat", "dog", "eel") for n in range(13)))
    assert_equal_features(ours(model, files), model, datasets.ImageFolder("raw"), *IMAGENET)
    ours(model, files, shards=5, out="five")
    assert len({Path(out, "files/setbylabel.pt").read_bytes() for out in ("out", "five")}) == 1


def test_an_unusable_image_fails_the_set_or_is_listed(model):
    good = jpegs("a/1.jpg", "b/1.jpg", "b/3.jpg")
    files = good | {"b/2.jpg": jpeg()[:700]}
    with pytest.raises(UserError, match=r"(?s)1 of 4 images.*b/2.jpg: truncated"):
        ours(model, files)
    found = ours(model, files, skip=True)
    assert read_table("out/files/set_rejects.tsv") == [{"source": "b/2.jpg", "reason": "truncated"}]
    assert_equal_features(found, model, datasets.ImageFolder(write_tree("good", good)), *IMAGENET)
    with pytest.raises(UserError, match="no image of c can be used"):
        ours(model, files | {"c/1.jpg": b""}, skip=True)


def test_a_timm_name_is_downloaded():
    fetch_model(Path("model"), "resnet18.a1_in1k")
    model = Path("model"), timm.create_model("resnet18.a1_in1k", True, num_classes=0).eval()
    found = ours(model, jpegs("a/1.jpg", "b/1.jpg"))
    assert_equal_features(found, model, datasets.ImageFolder("raw"), *IMAGENET)


def test_downloaded_weights_stay_when_the_hubs_change(monkeypatch):
    create = timm.create_model  # each "download" gives other weights
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained=False, **keys: create(name, **keys)
    )
    folder = Path("model")
    fetch_model(folder, "test_resnet")
    first = (folder / "weights.safetensors").read_bytes()
    ours([folder], jpegs("a/1.jpg", "b/1.jpg"))
    result = meta_data.assembled("out")
    for size in (64, 32):
        fetch_model(folder, "test_resnet", size=size)
        assert (folder / "weights.safetensors").read_bytes() == first

    shutil.rmtree(folder)
    with pytest.raises(UserError, match="no longer those that result was made with"):
        fetch_model(folder, "test_resnet")
    (result / "manifest.json").unlink()
    fetch_model(folder, "test_resnet")
    assert (folder / "weights.safetensors").read_bytes() != first


def test_a_wrong_model_is_explained(model):
    with pytest.raises(UserError, match=r"Did you mean 'resnet18\.tv_in1k'"):
        fetch_model(Path("model"), "resnet18.tv_1k")
    with pytest.raises(UserError, match="does not fit resnet34"):
        fetch_model(Path("model"), "resnet34", model[0] / "in")
