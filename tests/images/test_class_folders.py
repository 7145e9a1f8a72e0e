from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.files import jpegs, labels_by_source, read_table, write_tree
from tensormill.image_io.class_folders import find_class_folders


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
    [
        ("a/cat/1.jpg", "a/dog/2.jpg", "b/cat/3.jpg", "b/dog/4.jpg"),
        *(
            tuple(f"{name}/{name}.jpg" for name in names.split())
            for names in (
                *("train val", "train2017 val2017", "Training_Set TestSet", "seg_train seg_test"),
                *("train-0000 train-0001", "shard_1 shard_2", "val_256 test_256"),
                "bounding_box_test bounding_box_train gt_bbox query",
            )
        ),
    ],
    ids=lambda names: names[0],
)
def test_splits_are_not_taken_for_classes(cli, names):
    write_tree("data", jpegs(*names))
    assert "look like splits" in cli.refuses("bin", "data", "out")
    assert "no labels" in cli("bin", "data", "out", "-j1", "--labels", "none")


@pytest.mark.parametrize(
    "names",
    ["car plane train", "bullet_train steam_train test_tube", "latest contest", "mask no_mask"],
)
def test_classes_may_sound_like_splits(names):
    folders = find_class_folders([f"{name}/1.jpg" for name in names.split()], [])
    assert (folders.why_parts(), folders.why_nested()) == (None, None)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (jpegs("test/1.jpg", "train/2.jpg"), "`inside` (such as train)"),
        (jpegs("annotations/trimaps/a.png", "images/a.jpg"), "`inside` (such as images)"),
        (jpegs("JPEGImages/a.jpg", "SegmentationClass/a.png"), "images and their annotations"),
        (jpegs("a/1.jpg", "b/c/2.jpg"), "mixed depths (a, b/c)"),
        (jpegs("a/arch/1.jpg", "b/barn/2.jpg", "b/bay/3.jpg"), "nested folders (a/arch, b/barn"),
        (jpegs("0/a.jpg", "1/b.jpg") | {"0/a.json": b"", "1/b.json": b""}, "such as 0/a.json"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_doubtful_folders_are_classes_only_if_one_insists(cli, files, cause):
    assert cause in cli.refuses("bin", write_tree("data", files), "out")
    labels, _ = export(cli, files, "--labels", "folders")
    assert list(labels.values())[:2] == ["0", "1"]


@pytest.mark.parametrize(
    "listed",
    ["/b/barn 0\n/a/arch 1\n/b/bay 2\n/b/bay/inner 3", "barn\narch\nbay\ninner"],
    ids=["paths", "leaves"],
)
def test_a_class_list_may_name_nested_folders(cli, listed):
    Path("classes.txt").write_text(listed)
    files = jpegs("d/a/arch/1.jpg", "d/b/barn/2.jpg", "d/b/bay/3.jpg", "d/b/bay/inner/4.jpg")
    labels, _ = export(cli, files, "--classes", "classes.txt")
    assert list(labels.values()) == ["1", "0", "2", "3"]
    write_tree("data", jpegs("d/c/cave/5.jpg"))
    assert "'c/cave' is not listed" in cli.refuses("bin", "data", "out", "--classes", "classes.txt")


def test_torchvisions_order_is_offered_where_it_differs(cli):
    files = jpegs("ant/1.jpg", "Faces/2.jpg", "x10/3.jpg", "x9/4.jpg")
    labels, printed = export(cli, files)
    assert "4 classes (ant, Faces, x9, x10)" in printed
    assert "where ant is 0; torchvision makes it 1" in printed
    labels, printed = export(cli, files, "--class-order", "torchvision")
    assert sorted(labels, key=labels.get) == sorted(files)
    assert "class_order" not in printed + export(cli, files, "--class-order", "timm")[1]


@pytest.mark.parametrize(
    "names",
    [
        ("cat/a/1.jpg", "cat/b/2.jpg", "dog/c/3.jpg", "dog/d/4.jpg"),
        ("cat/2024-01/1.jpg", "cat/batch2/2.jpg", "dog/3.jpg", "dog/4.jpg"),
    ],
)
def test_subfolders_that_name_nothing_are_no_classes(cli, names):
    labels, printed = export(cli, jpegs(*names))
    assert list(labels.values()) == ["0", "0", "1", "1"]
    assert "labelled by the class folder above" in printed


def test_subfolders_with_names_of_their_own_could_be_the_classes(cli):
    write_tree("data", jpegs("pets/cat/1.jpg", "pets/dog/2.jpg", "trees/oak/3.jpg"))
    assert "nested folders" in cli.refuses("bin", "data", "out")


def test_a_class_that_the_pattern_passes_over_keeps_its_index(cli):
    files = jpegs("ant/1.jpg", "bee/2.png", "cat/3.jpg", "annotations/3.png")
    labels, printed = export(cli, files | {"about/a.txt": b""}, "--pattern", "*.jpg")
    assert labels == {"ant/1.jpg": "0", "cat/3.jpg": "2"}
    assert "kept as a class, so that later labels do not shift: bee" in printed


def test_a_folder_of_other_files_among_classes_of_arrays_stops_the_run(cli):
    files = {"a/1.dat": b"1", "b/2.raw": b"2", "c/3.dat": b"3", "z/notes.md": b""}
    write_tree(".", {"prep.py": b"def f(path): return [1.0]", "classes.txt": b"a\nb\nc"})
    flags = ("--pattern", "*.dat", "--recipe", '{python: "prep.py:f"}')
    assert cli.refuses("bin", write_tree("data", files), "out", *flags).endswith("  b (.raw)\n")
    assert export(cli, files, *flags, "--classes", "classes.txt")[0]["c/3.dat"] == "2"
    assert export(cli, files, *flags, "--labels", "folders")[0]["c/3.dat"] == "1"


def test_cls_files_and_class_folders_must_agree(cli):
    files = jpegs("cat/1.jpg", "dog/2.jpg") | {"cat/1.cls": b"0", "dog/2.cls": b"1\n"}
    assert list(export(cli, files)[0].values()) == ["0", "1"]
    files |= {"cat/1.cls": b"7"}
    refusal = cli.refuses("bin", write_tree("data", files), "out")
    assert "cat/1.jpg: 7 by its .cls file, 0 by its folder" in refusal
    assert list(export(cli, files, "--labels", "cls")[0].values()) == ["7", "1"]
    assert list(export(cli, files, "--labels", "folders")[0].values()) == ["0", "1"]


def test_unpacked_shards_are_labelled_by_their_cls_files(cli):
    classes = {"000/a": b"5", "000/b": b"3", "001/c": b"4"}
    files = {f"{name}.cls": label for name, label in classes.items()}
    labels, _ = export(cli, files | jpegs(*(f"{name}.jpg" for name in classes)))
    assert list(labels.values()) == ["5", "3", "4"]


def test_a_webdataset_key_ends_at_the_first_dot(cli):
    files = jpegs("a.input.jpg", "a.left.jpg", "b.input.jpg", "c.1.jpg", "c.2.jpg")
    files |= {"a.cls": b"4", "b.output.cls": b"5", "c.1.cls": b"6"}
    labels, _ = export(cli, files, "--unlabelled", "keep")
    assert list(labels.values()) == ["4", "4", "5", "6", ""]
