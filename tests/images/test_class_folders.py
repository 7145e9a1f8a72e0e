from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.files import jpegs, labels_by_source, read_table, write_tree


def export(cli, files, *flags):
    printed = cli("bin", write_tree("data", files), "out", "-j1", *flags)
    return labels_by_source("out"), printed


def test_numbered_classes_keep_their_numbers(cli):
    labels, _ = export(cli, jpegs(*(f"{number}/x{number}.jpg" for number in range(12))))
    assert list(labels.items()) == [(f"{n}/x{n}.jpg", str(n)) for n in range(12)]
    assert Path("out/val_label.txt").read_text() == "".join(f"x{n}.jpg {n}\n" for n in range(12))


@pytest.mark.parametrize("top", ["", "val/", "data/val/"])
def test_a_stray_image_shifts_nothing(cli, top):
    labels, printed = export(cli, jpegs(f"{top}a.jpg", f"{top}cat/b.jpg", f"{top}dog/c.jpg"))
    assert list(labels.values()) == ["", "0", "1"]
    assert Path("out/val_label.txt").read_text() == "b.jpg 0\nc.jpg 1\n"
    assert "1 image outside the class folders" in printed


def test_folders_of_other_things_are_not_classes(cli):
    files = jpegs(".ipynb_checkpoints/a.jpg", "__MACOSX/b.jpg", "cat/c.jpg", "dog/d.jpg")
    labels, printed = export(cli, files | {"annotations/c.xml": b"<x/>"})
    assert labels == {"cat/c.jpg": "0", "dog/d.jpg": "1"}
    assert "3 other files ignored" in printed


def test_a_class_keeps_its_index_when_empty_or_all_rejected(cli):
    files = {"d/ant/": b"", "d/bee/bad.jpg": b"x"} | jpegs("d/cat/1.jpg")
    Path("d.zip").write_bytes(zip_bytes(files))
    printed = cli("bin", "d.zip", "out", "--on-error", "skip")
    assert labels_by_source("out") == {"cat/1.jpg": "2"}
    assert [row["samples"] for row in read_table("out/classes.tsv")] == ["0", "0", "1"]
    assert "1 empty folder kept as a class" in printed


def test_images_may_lie_below_their_class_folder(cli):
    labels, _ = export(cli, jpegs("n1/images/a.jpg", "n2/images/b.jpg"))
    assert list(labels.values()) == ["0", "1"]


@pytest.mark.parametrize("names", [("a.jpg", "b.jpg"), ("images/a.jpg", "images/b.jpg")])
def test_one_folder_gives_no_labels(cli, names):
    labels, printed = export(cli, jpegs(*names))
    assert set(labels.values()) == {""}
    assert "no labels" in printed
    assert not Path("out/val_label.txt").exists()


@pytest.mark.parametrize(
    "names",
    [("a/cat/1.jpg", "a/dog/2.jpg", "b/cat/3.jpg", "b/dog/4.jpg"), ("train/1.jpg", "val/2.jpg")],
)
def test_splits_are_not_taken_for_classes(cli, names):
    write_tree("data", jpegs(*names))
    assert "look like splits" in cli.refuses("bin", "data", "out")
    assert "no labels" in cli("bin", "data", "out", "--labels", "none")
