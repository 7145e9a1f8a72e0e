"""Every file of a dataset ends in exactly one of samples.tsv, rejects.tsv and ignored.tsv."""

import os
import re
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.files import encoded, jpeg, jpegs, noise, read_table, write_tree

BAD = {"cut.jpg": jpeg()[:700], "empty.png": b"", "page.jpg": b"<html>", "phone.heic": b"heic"}


def test_awkward_names_each_keep_their_own_pixels(cli):
    names = ["a.v1.png", "a.v2.png", "cat/001.png", "dog/001.png", "x y.png", "猫.png", "狗.png"]
    names += ["b.png", "B.PNG", "b.bmp", "tab\there.png", "line\nbreak.png", "cr\r.png", 'q".png']
    greys = {name: 10 * (place + 1) for place, name in enumerate(names)}
    images = {name: Image.new("L", (9, 9), grey) for name, grey in greys.items()}
    cli("bin", write_tree("data", {n: encoded(i, "PNG") for n, i in images.items()}), "out")

    rows = read_table("out/samples.tsv")
    assert sorted(os.listdir("out/bin")) == sorted(row["bin"] for row in rows)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]+\.bin", row["bin"]) for row in rows)
    found = {row["source"]: np.fromfile(f"out/bin/{row['bin']}", "<f4")[0] for row in rows}
    assert found == {name: np.float32(grey) / np.float32(255) for name, grey in greys.items()}
    assert Path("out/prep_bin.info").read_text() == "".join(
        f"{index} out/bin/{row['bin']} 224 224\n" for index, row in enumerate(rows)
    )
    scored = [line.split(".")[0] for line in Path("out/val_label.txt").read_text().splitlines()]
    assert scored == [row["bin"].removesuffix(".bin") for row in rows if row["label"]]


def test_names_stay_text_in_tables(cli):
    cli("bin", write_tree("data", jpegs("=1+1/a.jpg", "@b/c.jpg", "@b/\udcb9.jpg")), "out")
    sources = [row["source"] for row in read_table("out/samples.tsv")]
    assert sources == ["./=1+1/a.jpg", "./@b/c.jpg", "./@b/\\xb9.jpg"]
    assert [row["name"] for row in read_table("out/classes.tsv")] == ["'=1+1", "'@b"]


def test_images_are_known_by_content(cli):
    kinds = ["JPEG", "PNG", "BMP", "WEBP", "TIFF"]
    files = {f"{kind}-bare": encoded(noise(), kind) for kind in kinds}
    files |= {"png.JPEG": encoded(noise(), "PNG"), "x.JpG": jpeg()}
    others = {"cars.txt": b"BMW and more" * 9, "._x.JpG": b"\0\5\x16\7", "Thumbs.db": b"x"}
    printed = cli("bin", write_tree("data", files | others), "out")
    assert {row["source"] for row in read_table("out/samples.tsv")} == set(files)
    assert {row["source"] for row in read_table("out/ignored.tsv")} == set(others)
    assert "3 other files ignored" in printed


def test_all_unusable_images_are_listed_at_once(cli):
    write_tree("data", BAD | jpegs("good.jpg"))
    os.symlink("nowhere", "data/link.jpg")
    os.mkfifo("data/pipe.jpg")
    printed = cli.refuses("bin", "data", "out", "-j3")
    assert "6 of 7 images cannot be exported" in printed
    assert all(f"\n  {name}: " in printed for name in [*BAD, "link.jpg", "pipe.jpg"])
    assert not Path("out").exists()


def test_skipped_images_go_to_rejects(cli):
    printed = cli("bin", write_tree("data", BAD | jpegs("good.jpg")), "out", "--on-error", "skip")
    reasons = {row["source"]: row["reason"] for row in read_table("out/rejects.tsv")}
    assert reasons.keys() == BAD.keys()
    assert (reasons["cut.jpg"], reasons["empty.png"]) == ("truncated", "empty file")
    assert os.listdir("out/bin") == ["good.bin"]
    assert Path("out/prep_bin.info").read_text() == "0 out/bin/good.bin 224 224\n"
    assert "exported 1 of 5 images" in printed


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": b"x"}, "holds no images, only 1 other file (.txt)"),
        ({"a.zip": b"x"}, "a.zip in data does not start like a zip"),
        (BAD, "no image can be exported"),
    ],
)
def test_an_empty_result_is_an_error(cli, files, message):
    assert message in cli.refuses("bin", write_tree("data", files), "out", "--on-error", "skip")


def test_a_thin_image_is_refused_before_it_is_enlarged(cli):
    write_tree("data", {"thin.png": encoded(Image.new("L", (1, 60_000)), "PNG")})
    assert "256x15360000 after resizing is over" in cli.refuses("bin", "data", "out")


def test_runners_accept_the_files_under_any_umask(cli):
    write_tree("data", jpegs("a.jpg"))
    before = os.umask(0)
    try:
        cli("bin", "data", "out")
    finally:
        os.umask(before)
    for path in [Path("out"), *Path("out").rglob("*")]:
        status = path.lstat()
        assert stat.S_IMODE(status.st_mode) == (0o755 if path.is_dir() else 0o644), path
        assert path.is_dir() or (stat.S_ISREG(status.st_mode) and status.st_nlink == 1)
