import gzip
import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import meta_data
from support.files import jpegs, write_tree
from support.meta_data import listed, pixels
from tensormill.core.errors import UserError
from tensormill.meta.records import SetListing, read_labels


def test_imagenet32s_class_order_is_a_recorded_choice():
    devkit = listed("a", meta_data.imagenet32())
    class_map = meta_data.staged(write_tree("map", {"map.txt": meta_data.class_map()}))
    wordnet = listed("b", meta_data.imagenet32(), class_order="wordnet", class_map=class_map)
    assert read_labels(devkit)[:4].tolist() == [1, 2, 3, 0]
    assert read_labels(wordnet)[:4].tolist() == [3, 4, 5, 2]
    assert SetListing.read(wordnet).class_names[2] == "n00000002"
    orders = [SetListing.read(one).choices["class_order"] for one in (devkit, wordnet)]
    assert orders == ["devkit", "wordnet"]


def test_what_is_missing_or_left_out_is_said():
    files = meta_data.imagenet32()
    del files["train_data_batch_4"]
    with pytest.raises(UserError, match="a is incomplete: it lacks train_data_batch_4"):
        listed("a", files)
    [note] = SetListing.read(listed("a", files, inside="train_data_batch_1")).notes
    assert note.startswith("incomplete: it lacks train_data_batch_2")
    [note] = SetListing.read(listed("b", jpegs("a/1.jpg", "b/1.jpg", "loose.jpg"))).notes
    assert note.endswith("loose.jpg")


def test_the_sets_name_picks_from_a_folder_of_several():
    files = meta_data.cifar10() | meta_data.cifar100()
    coarse = listed("raw", files, "cifar100", level="coarse")
    assert read_labels(coarse).max() == 19
    with pytest.raises(UserError, match="several datasets: cifar10, cifar100"):
        listed("raw", files)


@given(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\r\n", " \n\n", "\r"]))
def test_lists_are_read_however_they_were_saved(encoding, line_end):
    for make, labels in ((meta_data.pets, [0, 1, 2] * 2), (meta_data.aircraft, [0, 1, 2] * 2)):
        files = make()
        for name in [name for name in files if name.endswith(".txt")]:
            files[name] = files[name].decode().replace("\n", line_end).encode(encoding)
        assert read_labels(listed(make.__name__, files)).tolist() == labels


def batch(labels, columns=3072):
    return pickle.dumps({"data": pixels(0, 2, columns), "labels": labels})


IMAGES = "train-images-idx3-ubyte.gz"
PETS = meta_data.pets()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train_data_batch_1": batch([0, 1])}, "the label 0, outside 1 to 1000"),
        ({"train_data_batch_1": batch([1])}, "one label for each"),
        ({"train_data_batch_1": batch([1, 2], 12288)}, "rows of 3,072 bytes"),
        ({"train_data_batch_1": batch([1, 2])[:99]}, "not a whole pickle"),
        ({"train_data_batch_1.npz": b"PK\3\4"}, "not a whole .npz"),
        ({"data_batch_1": pickle.dumps(Path())}, "could run code"),
        ({"val_data": batch([1, 2])}, "set `part` to test"),
        ({IMAGES: meta_data.mnist()[IMAGES]}, "List both the images and the labels"),
        (meta_data.mnist() | {IMAGES: meta_data.mnist()[IMAGES][:99]}, "cut short"),
        (meta_data.mnist() | {IMAGES: gzip.compress(b"\0\0\x08\3" + b"\x7f" * 12)}, "the limit"),
        (PETS | {"annotations/trainval.txt": b"\nAbyssinian_1 38 1 1"}, "line 2 .* 1 to 37"),
        (PETS | {"annotations/trainval.txt": b"Bengal_1 6 1 2"}, "has no Bengal_1.jpg"),
        ({k: v for k, v in PETS.items() if "images" in k}, "both archives of Oxford Pets"),
        ({"images.tar.gz": b"", "annotations.tar.gz": b""}, "List the archives themselves"),
        (jpegs("train/a/1.jpg", "val/a/1.jpg"), r"look like splits.*\(such as val\)\.$"),
    ],
)
def test_bad_raw_data_is_refused(files, message):
    with pytest.raises(UserError, match=message):
        listed("raw", files)


@given(st.sampled_from(["mnist", "cifar10", "imagenet32"]), st.floats(0, 0.99))
def test_a_cut_file_is_refused(kind, share):
    files = getattr(meta_data, kind)()
    name, data = next(iter(files.items()))
    with pytest.raises(UserError, match=name):
        listed(kind, files | {name: data[: int(len(data) * share)]})


@pytest.mark.parametrize("options", [{"level": "coarse"}, {"class_order": "devkit"}])
def test_a_setting_of_another_format_is_refused(options):
    with pytest.raises(UserError, match="is read as cifar10"):
        listed("raw", meta_data.cifar10(), **options)
