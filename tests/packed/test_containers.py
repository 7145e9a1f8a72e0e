import gzip
import io
import json
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from support.archives import tar_bytes, zip_bytes
from support.containers import parquet
from support.files import digests_by_source, jpeg, jpegs, labels_by_source, read_table, write_tree
from support.web import file_answer, serving

NAMES = {"label": ["zebra", "ant", "10"]}
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), dtype=np.uint8)


@pytest.fixture
def export(cli):
    return lambda *arguments: cli("bin", *arguments, "out", "-j1")


def hub_folder():
    return {
        "README.md": b"",
        "data/test-00000-of-00002.parquet": parquet(
            [("x/a.jpg", jpeg(0)), ("y/a.jpg", jpeg(1))], NAMES, label=[2, 0], text=["a", "b"]
        ),
        "data/test-00001-of-00002.parquet": parquet([(None, jpeg(2))], NAMES, label=[1]),
        "data/train-00000-of-00001.parquet": parquet([("t.jpg", jpeg(3))], NAMES, label=[1]),
    }


def test_parquet_gives_the_tensors_of_its_images_and_the_labels_of_its_column(cli, export):
    write_tree("hub", hub_folder())
    assert "such as hub/data/train-00000-of-00001.parquet" in cli.refuses("bin", "hub", "out")

    printed = export("hub/data/test*")

    assert labels_by_source("out") == {
        "00000-of-00002/000001_a.jpg": "0",
        "00000-of-00002/a.jpg": "2",
        "00001-of-00002/000000.jpg": "1",
    }
    assert "3 classes (zebra, ant, 10)" in printed
    cli("bin", write_tree("plain", {"1.jpg": jpeg(1), "2.jpg": jpeg(0), "3.jpg": jpeg(2)}), "same")
    assert list(digests_by_source("out").values()) == list(digests_by_source("same").values())

    Path("classes.txt").write_text("10\nant\nzebra")
    export("--classes", "classes.txt", *sorted(Path("hub/data").glob("test*")))
    assert list(labels_by_source("out").values()) == ["2", "0", "1"]


def test_diff_finds_the_images_in_a_list_of_parquet_files(cli, export):
    write_tree("hub", hub_folder())
    parts = sorted(Path("hub/data").glob("test*"))
    export(*parts)
    cli("bin", *parts, "theirs", "-j1", "--recipe", "{extends: tresnet, filter: bicubic}")
    assert "bicubic" in cli.refuses("diff", "out", "theirs/bin")


def test_a_split_of_an_archive_of_parquet_files_is_chosen_with_inside(cli, export):
    Path("hub.zip").write_bytes(zip_bytes(hub_folder()))
    assert "several splits: test, train. Choose one" in cli.refuses("bin", "hub.zip", "out")
    export("--inside", "train", "hub.zip")
    assert labels_by_source("out") == {"00000-of-00001/t.jpg": "1"}


@pytest.mark.parametrize(
    ("columns", "flags", "labels"),
    [
        ({"label": [-1, -1]}, (), ["", ""]),
        ({"label": [1, -1]}, ("--unlabelled", "keep"), ["1", ""]),
        ({"caption": ["a", "b"]}, (), ["", ""]),
        ({"breed": ["pug", "lab"]}, ("--label-column", "breed"), ["1", "0"]),
        ({"label": [[2, 1], [0]]}, (), ["2", "0"]),
    ],
)
def test_columns_of_labels(export, columns, flags, labels):
    images = [("a.jpg", jpeg(0)), ("b.jpg", jpeg(1))]
    Path("d.parquet").write_bytes(parquet(images, NAMES, **columns))
    export(*flags, "d.parquet")
    assert list(labels_by_source("out").values()) == labels


ONE = parquet([("../../a.jpg", jpeg())], NAMES, label=[0])
TWO_COLUMNS = parquet([("a.jpg", jpeg())], {"fine": ["a"], "coarse": ["b"]}, fine=[0], coarse=[0])


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (ONE[:-20], (), "cut short"),
        (ONE[:4] + bytes(60) + ONE[64:], (), "is damaged"),
        (b"version https://git-lfs.example/spec", (), "git lfs pull"),
        (ONE, ("--max-unpacked-bytes", "100"), "raise limits.unpacked_bytes"),
        (parquet([("a.jpg", jpeg())] * 3), ("--max-entries", "2"), "raise limits.entries"),
        (parquet([("a.jpg", None), ("b.jpg", jpeg())]), (), "a.jpg: empty file"),
        (TWO_COLUMNS, (), "fine, coarse. Name one as `label_column`"),
        (ONE, ("--label-column", "lable"), "Did you mean 'label'?"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_a_bad_parquet_file_is_refused(cli, data, flags, message):
    Path("d.parquet").write_bytes(data)
    assert message in cli.refuses("bin", "d.parquet", "out", "-j1", *flags)
    assert not Path("out/bin").exists()


def cifar(**fields):
    return pickle.dumps(
        {k.encode(): v for k, v in (fields | {"data": PIXELS.reshape(3, -1)}).items()}
    )


def idx(array):
    return gzip.compress(
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


def svhn():
    savemat(data := io.BytesIO(), {"X": PIXELS.transpose(2, 3, 1, 0), "y": [[3], [8], [10]]})
    return data.getvalue()


CIFAR10 = {"c/test_batch": cifar(labels=[3, 8, 0]), "c/data_batch_1": cifar(labels=[1, 1, 1])}
CIFAR100 = {
    "test": cifar(fine_labels=[70, 1, 2], coarse_labels=[3, 8, 0]),
    "train": cifar(fine_labels=[1] * 3, coarse_labels=[1] * 3),
}
MNIST = {
    "t10k-images-idx3-ubyte.gz": idx(PIXELS[:, 0]),
    "t10k-labels-idx1-ubyte.gz": idx(np.uint8([3, 8, 0])),
}


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({"d/c.tar.gz": gzip.compress(tar_bytes(CIFAR10))}, "--inside test d/c.tar.gz"),
        ({"d/c.tar.gz": gzip.compress(tar_bytes(CIFAR10))}, "--inside test d"),
        (CIFAR10, "c/test_batch"),
        ({"c.zip": zip_bytes(CIFAR100)}, "--inside test --label-column coarse c.zip"),
        (MNIST, " ".join(MNIST)),
        ({f"m/{name}": data for name, data in MNIST.items()}, "m"),
        ({"test_32x32.mat": svhn()}, "test_32x32.mat"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_arrays_of_pixels_keep_every_value(export, files, arguments):
    write_tree(".", files)
    export("--recipe", "{steps: [{decode: {}}, {layout: chw}]}", *arguments.split())
    rows = read_table("out/samples.tsv")
    assert [row["label"] for row in rows] == ["3", "8", "0"]
    expected = PIXELS[:, [0, 0, 0]] if "ubyte" in str(files) else PIXELS
    assert b"".join(Path("out/bin", row["bin"]).read_bytes() for row in rows) == expected.tobytes()


def test_a_pickle_that_would_run_code_is_refused(cli):
    write_tree("c", {"test_batch": b"cos\nsystem\n(S'touch ran'\ntR."})
    assert "os.system" in cli.refuses("bin", "c", "out")
    assert not Path("ran").exists()


def zips(**archives):
    return {
        f"dl/{name.replace('_', '-')}.zip": zip_bytes(jpegs(*names.split()))
        for name, names in archives.items()
    }


@pytest.mark.parametrize(
    "files",
    [
        zips(v_001="val/ant/1.jpg val/cat/3.jpg", v_002="val/bee/2.jpg"),
        zips(v_1="ant/1.jpg cat/3.jpg", v_2="bee/2.jpg"),
        zips(first="val/ant/1.jpg val/cat/3.jpg", second="val/bee/2.jpg"),
        zips(ant="1.jpg", bee="bee/2.jpg", cat="3.jpg"),
    ],
    ids=["Drive", "numbered", "one top folder", "a class each"],
)
def test_a_folder_a_list_and_a_zip_of_archives_are_one_source(export, files):
    write_tree(".", files | {"dl/README.txt": b"", "all.zip": zip_bytes(files)})
    for source in (["all.zip"], files, ["dl/*.zip"], ["dl"]):
        export(*source)
        assert labels_by_source("out") == {"ant/1.jpg": "0", "bee/2.jpg": "1", "cat/3.jpg": "2"}
    assert [row["source"] for row in read_table("out/ignored.tsv")] == ["README.txt"]


def test_the_parts_of_a_split_archive_on_a_server_can_be_listed(export):
    data = zip_bytes(jpegs("ant/1.jpg", "bee/2.jpg"))
    parts = {"/v.zip.001": data[:900], "/v.zip.002": data[900:]}
    with serving(lambda request: file_answer(request, parts[request.path])) as server:
        export(*(server.url + name for name in parts))
    assert labels_by_source("out") == {"ant/1.jpg": "0", "bee/2.jpg": "1"}


def test_naming_one_part_mentions_the_others(export):
    write_tree(".", zips(v_001="val/ant/1.jpg", v_002="val/bee/2.jpg", other_003="x.jpg"))
    assert "v-002.zip beside it went unread. To read them all, name dl/v*" in export("dl/v-001.zip")
    assert "went unread" not in export("dl/v*")
    assert "also" not in json.loads(Path("out/manifest.json").read_text())["settings"]["source"]


def test_archives_of_different_splits_stay_apart(cli, export):
    files = zips(train="d/ant/1.jpg d/bee/2.jpg", val="d/ant/3.jpg d/bee/4.jpg")
    write_tree(".", files | {"all.zip": zip_bytes(files)})
    assert "such as dl/val.zip" in cli.refuses("bin", "dl", "out")
    assert "look like splits" in cli.refuses("bin", "all.zip", "out")
    for inside in ("val", "val.zip"):
        export("--inside", inside, "all.zip")
        assert labels_by_source("out") == {"d/ant/3.jpg": "0", "d/bee/4.jpg": "1"}


def test_archives_beside_images_stay_closed_aloud(cli, export):
    Path("all.zip").write_bytes(zip_bytes(jpegs("a.jpg") | {"x.zip": zip_bytes(jpegs("b.jpg"))}))
    assert "x.zip stayed unopened" in export("all.zip")
    assert "unpack the outer one" in cli.refuses("bin", "all.zip", "out", "--inside", "x.zip")


def test_the_limits_and_refusals_hold_for_all_the_archives_together(cli):
    write_tree(
        ".", zips(v_1="val/a/1.jpg val/b/2.jpg", v_2="val/b/3.jpg val/a/1.jpg") | jpegs("x.jpg")
    )
    assert "different files called a/1.jpg" in cli.refuses("bin", "dl", "out")
    assert "raise limits.entries" in cli.refuses("bin", "dl", "out", "--max-entries", "3")
    assert "\n  x.jpg" in cli.refuses("bin", "dl/v-1.zip", "x.jpg", "out")
    assert "dl is a folder" in cli.refuses("bin", "dl/v-1.zip", "dl", "out")
    assert "where the result folder belongs" in cli.refuses("bin", "x.zip", "y.zip", "z.zip")

    links = [{"d/p": (tarfile.SYMTYPE, "q/../..")}, {"d/q": (tarfile.SYMTYPE, ".")}]
    write_tree("links", {f"v-{n}.tar": tar_bytes(one) for n, one in enumerate(links)})
    assert "leads outside the archives" in cli.refuses("bin", "links", "out")
