"""Small stand-ins for well-known datasets, each with the flags that docs/labels.md gives for it."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from support.archives import tar_bytes
from support.files import jpeg, jpegs, labels_by_source, read_table, write_tree


def mat(**variables):
    savemat(data := io.BytesIO(), variables)
    return data.getvalue()


def lines(*rows):
    return "".join(f"{row}\n" for row in rows).encode()


def column(*values):
    return np.array(values, object)[:, None]


CARS = np.array(
    [(9, 2, "00001.jpg"), (7, 1, "00002.jpg")], [("bbox_x1", "O"), ("class", "O"), ("fname", "O")]
)
COCO = {"images": [{"id": 9, "file_name": "000000000009.jpg"}], "annotations": []}
# Each has its files, the command's arguments, and the samples with their labels.
LAYOUTS = {
    "Food-101": (
        jpegs("images/pie/11.jpg", "images/pie/12.jpg", "images/ramen/5.jpg", "images/soup/21.jpg")
        | {"test.txt": lines("pie/11", "soup/21")},
        "images --select test.txt",
        {"pie/11.jpg": "0", "soup/21.jpg": "2"},
    ),
    "Food-101's JSON": (
        jpegs("images/pie/11.jpg", "images/pie/12.jpg", "images/soup/21.jpg")
        | {"test.json": b'{"pie": ["pie/12"], "soup": ["soup/21"]}'},
        "images --select test.json",
        {"pie/12.jpg": "0", "soup/21.jpg": "1"},
    ),
    "SUN397": (
        jpegs("SUN/a/abbey/x.jpg", "SUN/a/alley/y.jpg", "SUN/b/bar/indoor/z.jpg")
        | {"ClassName.txt": lines("/a/abbey", "/a/alley", "/b/bar/indoor")}
        | {"Testing_01.txt": lines("/a/alley/y.jpg", "/b/bar/indoor/z.jpg")},
        "SUN --classes ClassName.txt --select Testing_01.txt",
        {"a/alley/y.jpg": "1", "b/bar/indoor/z.jpg": "2"},
    ),
    "VOC": (
        jpegs("VOC/JPEGImages/2007_01.jpg", "VOC/JPEGImages/2007_02.jpg", "VOC/Seg/2007_02.png")
        | {"val.txt": lines("2007_02")},
        "VOC --inside JPEGImages --select val.txt",
        {"2007_02.jpg": ""},
    ),
    "COCO": (
        jpegs("val/000000000009.jpg", "val/000000000025.jpg")
        | {"i.json": json.dumps(COCO).encode()},
        "val --select i.json",
        {"000000000009.jpg": ""},
    ),
    "CUB-200": (
        jpegs("images/001.Gull/G_1.jpg", "images/001.Gull/G_2.jpg", "images/002.Tern/T_1.jpg")
        | {"ids.txt": lines("1 001.Gull/G_1.jpg", "2 001.Gull/G_2.jpg", "3 002.Tern/T_1.jpg")}
        | {"labels.txt": lines("1 1", "2 1", "3 2"), "split.txt": lines("1 1", "2 0", "3 0")}
        | {"classes.txt": lines("1 001.Gull", "2 002.Tern")},
        "images --image-ids ids.txt --labels labels.txt --classes classes.txt --first-label 1 "
        "--select split.txt --select-where 0",
        {"001.Gull/G_2.jpg": "0", "002.Tern/T_1.jpg": "1"},
    ),
    "Flowers-102": (
        jpegs(*(f"jpg/image_0000{n}.jpg" for n in (1, 2, 3, 4)))
        | {"labels.mat": mat(labels=[3, 1, 2, 3]), "setid.mat": mat(trnid=[2, 4], tstid=[3, 1])},
        "jpg --labels labels.mat --select setid.mat --select-where tstid",
        {"image_00001.jpg": "2", "image_00003.jpg": "1"},
    ),
    "Flowers-102 in folders": (
        jpegs("test/1/a.jpg", "test/3/c.jpg")
        | {"n.json": b'{"2": "iris", "1": "rose", "3": "lily"}'},
        "test --classes n.json --first-label 1",
        {"1/a.jpg": "0", "3/c.jpg": "2"},
    ),
    "Stanford Cars": (
        jpegs("cars/00001.jpg", "cars/00002.jpg")
        | {
            "annos.mat": mat(annotations=CARS),
            "cars_meta.mat": mat(class_names=column("AM", "BMW")),
        },
        "cars --labels annos.mat --classes cars_meta.mat",
        {"00001.jpg": "1", "00002.jpg": "0"},
    ),
    "Stanford Dogs": (
        jpegs("Images/n01-a/x.jpg", "Images/n01-a/y.jpg", "Images/n02-b/z.jpg")
        | {"t.mat": mat(file_list=column("n02-b/z.jpg", "n01-a/y.jpg"), labels=[[2], [1]])},
        "Images --labels t.mat --select t.mat",
        {"n01-a/y.jpg": "0", "n02-b/z.jpg": "1"},
    ),
    "Oxford-IIIT Pet": (
        jpegs("images/Bengal_1.jpg", "images/Bengal_2.jpg", "images/pug_1.jpg")
        | {"test.txt": lines("Bengal_2 6 1 2", "pug_1 26 2 16")},
        "images --labels test.txt --select test.txt --label-column 2 --first-label 1",
        {"Bengal_2.jpg": "5", "pug_1.jpg": "25"},
    ),
    "FGVC-Aircraft": (
        jpegs("images/0000011.jpg", "images/0000012.jpg", "images/0000013.jpg")
        | {"t.txt": lines("0000011 727-200", "0000013 Cessna 172")}
        | {"variants.txt": lines("707-320", "727-200", "Cessna 172")},
        "images --labels t.txt --select t.txt --classes variants.txt",
        {"0000011.jpg": "1", "0000013.jpg": "2"},
    ),
    "Tiny ImageNet": (
        jpegs("images/val_0.JPEG", "images/val_1.JPEG")
        | {
            "a.txt": lines(
                "val_0.JPEG\tn03444034\t0\t32\t44\t62", "val_1.JPEG\tn01443537\t5\t5\t9\t9"
            )
        },
        "images --labels a.txt --label-column 2",
        {"val_0.JPEG": "1", "val_1.JPEG": "0"},
    ),
    "GTSRB": (
        jpegs("Images/00000.ppm", "Images/00001.ppm")
        | {
            "GT.csv": lines(
                "Filename;Width;Roi.X1;ClassId", "00000.ppm;53;6;16", "00001.ppm;42;5;1"
            )
        },
        "Images --labels GT.csv",
        {"00000.ppm": "16", "00001.ppm": "1"},
    ),
    "Imagenette": (
        jpegs("d/train/n1/a.jpg", "d/train/n2/b.jpg", "d/val/n1/c.jpg", "d/val/n2/e.jpg"),
        "d --inside val",
        {"n1/c.jpg": "0", "n2/e.jpg": "1"},
    ),
    "a table with a split column": (
        jpegs("d/a.jpg", "d/b.jpg", "d/c.jpg")
        | {
            "t.csv": lines(
                "file,label,split", "a.jpg,dog,train", "b.jpg,eel,test", "c.jpg,cat,test"
            )
        },
        "d --labels t.csv --select t.csv --select-where split=test",
        {"b.jpg": "2", "c.jpg": "0"},
    ),
    "WebDataset": (
        {f"w/s-{n}.tar": tar_bytes({"k.jpg": jpeg(n), "k.cls": b"%d" % (7 - n)}) for n in (0, 1)},
        "w",
        {"s-0/k.jpg": "7", "s-1/k.jpg": "6"},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_published_layout(cli, name):
    files, arguments, expected = LAYOUTS[name]
    write_tree(".", files)
    source, *flags = shlex.split(arguments)
    cli("bin", source, "out", "-j1", *flags)
    assert labels_by_source("out") == expected


def test_any_of_imagenet_reals_labels_counts(cli):
    names = [f"ILSVRC2012_val_0000000{n}.JPEG" for n in (1, 2, 4, 5)]
    write_tree("val", jpegs(*names))
    Path("real.json").write_text("[[], [1, 4], [9], [0, 2], [5]]")
    printed = cli("bin", "val", "out", "-j1", "--labels", "real.json", "--missing", "skip")
    assert "1 image with no right label" in printed
    assert [row["labels"] for row in read_table("out/samples.tsv")] == ["", "1 4", "0 2", "5"]

    # The second label is best; the second label is fifth; the only label is last.
    scores = ("1 2 3 4 5 6", "1 2 3 4 6 5", "1 6 2 5 4 3", "6 5 4 3 2 1")
    write_tree("npu", {f"{n[:-5]}_0.txt": s.encode() for n, s in zip(names, scores, strict=True)})
    cli("score", "out", "npu", "--out", "score")
    score = json.loads(Path("score/score.json").read_text())
    assert (score["count"], score["top1_hits"], score["top5_hits"]) == (3, 1, 2)


def test_a_vector_that_is_too_short_for_the_images_is_refused(cli):
    write_tree(".", jpegs("d/image_1.jpg", "d/image_3.jpg") | {"l.mat": mat(labels=[1, 2])})
    assert "image_3.jpg has a higher one" in cli.refuses("bin", "d", "out", "--labels", "l.mat")
    Path("l.mat").write_bytes(mat(labels=[1, 2, 3])[:-9])
    assert "MATLAB file that is damaged" in cli.refuses("bin", "d", "out", "--labels", "l.mat")
