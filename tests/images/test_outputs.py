import os
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.files import encoded, jpeg, jpegs, noise, read_table, read_tree, write_tree
from tensormill.exports.selection import balanced

SMALL = "{extends: tresnet, size: [8, 12], layout: hwc, dtype: float16}"


def lines(name):
    return Path("out", name).read_text().splitlines()


def test_every_runner_gets_its_form_of_one_export(cli):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        "cat/a.JPEG": jpeg(size=(50, 30)),
        "dog/b.jpg": encoded(noise(size=(70, 20)), exif=exif),
    }
    flags = ["--outputs", "original-size,jpg,npy,qnn", "--info-prefix", "/board/val/tensors"]
    printed = cli("bin", write_tree("data", files), "out", "--recipe", SMALL, *flags)

    a, b = "/board/val/tensors/a.bin", "/board/val/tensors/b.bin"
    assert lines("prep_bin.info") == [f"0 {a} 12 8", f"1 {b} 12 8"]
    assert lines("original_size.info") == [f"0 {a} 50 30", f"1 {b} 70 20"]
    assert lines("jpg.info") == ["0 /board/val/jpg/a.jpg 50 30", "1 /board/val/jpg/b.jpg 20 70"]
    assert list(map(read_tree("out/jpg").get, ["a.jpg", "b.jpg"])) == list(files.values())
    assert lines("input_list.txt") == [a, b]
    assert "--use_native_input_files" in printed
    assert lines("val_map.txt") == ["a.JPEG 0", "b.jpg 1"]
    array = np.load("out/npy/a.JPEG.npy")
    assert (array.shape, array.dtype) == ((8, 12, 3), np.float16)
    assert array.tobytes() == Path("out/bin/a.bin").read_bytes()
    assert "not checked" not in cli("verify", "out")

    cli("bin", "data", "out")
    assert {"npy", "jpg", "jpg.info", "val_map.txt", "input_list.txt"}.isdisjoint(os.listdir("out"))


def test_the_jpg_output_takes_only_jpegs(cli):
    cli("bin", write_tree("data", jpegs("a.jpg")), "out")
    write_tree("data", {"b.jpg": encoded(noise(), "PNG")})
    before = read_tree("out")
    assert "\n  b.jpg" in cli.refuses("bin", "data", "out", "--outputs", "jpg")
    assert "too few for a calibration" in cli.refuses("bin", "data", "out", "--calibration", "3")
    assert read_tree("out") == before


def test_tensors_of_several_sizes_are_listed_with_theirs(cli):
    write_tree("data", {"a.jpg": jpeg(size=(50, 30)), "b.jpg": jpeg(size=(20, 70))})
    cli("bin", "data", "out", "--recipe", "steps: [pad: {multiple: 32}, layout: chw]")
    assert lines("prep_bin.info") == ["0 out/bin/a.bin 64 32", "1 out/bin/b.bin 32 96"]
    assert os.path.getsize("out/bin/b.bin") == 3 * 32 * 96


def test_aipp_cfg_turns_the_pixels_into_torchvisions_tensor(cli):
    write_tree("data", {"a.jpg": jpeg(size=(512, 384))})
    cli("bin", "data", "out", "--recipe", "aipp")
    cli("bin", "data", "host", "--recipe", "torchvision")
    text = Path("out/aipp.cfg").read_text()
    assert re.fullmatch(r"aipp_op \{\n(    \w+ : \S+\n)+\}\n", text)
    cfg = dict(re.findall(r"(\w+) : (\S+)", text))
    assert (cfg["input_format"], cfg["aipp_mode"], cfg["crop"]) == ("RGB888_U8", "static", "true")
    shape = (int(cfg["src_image_size_h"]), int(cfg["src_image_size_w"]), 3)
    top, left, side = (int(cfg[k]) for k in ("load_start_pos_h", "load_start_pos_w", "crop_size_w"))
    kept = np.fromfile("out/bin/a.bin", np.uint8).reshape(shape)[top:, left:][:side, :side]
    chip = [
        (kept[..., c] - float(cfg[f"min_chn_{c}"])) * float(cfg[f"var_reci_chn_{c}"])
        for c in range(3)
    ]
    assert np.allclose(np.ravel(chip), np.fromfile("host/bin/a.bin", "<f4"), atol=1e-5)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40), st.integers(1, 40), st.randoms())
def test_a_calibration_subset_is_balanced_and_independent_of_order(labels, count, chance):
    pairs = [(f"{place}.jpg", label) for place, label in enumerate(labels)]
    chosen = balanced(pairs, count, seed=0)
    assert len(set(chosen)) == min(count, len(pairs))
    taken = Counter(dict(pairs)[source] for source in chosen)
    for label, size in Counter(labels).items():
        assert taken[label] == size or taken[label] >= max(taken.values()) - 1
    chance.shuffle(pairs)
    assert balanced(pairs, count, seed=0) == chosen


def test_calibration_files(cli):
    write_tree("data", jpegs(*(f"{kind}/{kind}{n}.jpg" for kind in "ab" for n in range(8))))
    subsets = []
    for seed in (1, 0):
        cli(
            "bin",
            "data",
            "out",
            "--recipe",
            SMALL,
            "--calibration",
            f"{{count: 4, batch: 2, seed: {seed}}}",
        )
        subsets.append(read_table("out/calibration/samples.tsv"))
    assert subsets[0] != subsets[1]
    tensors = [Path(path).read_bytes() for path in lines("calibration/input_list.txt")]
    assert tensors == [Path("out/bin", row["bin"]).read_bytes() for row in subsets[1]]
    assert read_tree("out/calibration/batches") == {
        "batch_0000.bin": b"".join(tensors[:2]),
        "batch_0001.bin": b"".join(tensors[2:]),
    }
    assert {row["label"] for row in subsets[1][:2]} == {"0", "1"}
    assert "multiple of batch" in cli.refuses("bin", "data", "out", "--calibration", "{batch: 5}")


@pytest.mark.parametrize(("flags", "needed"), [([], "1.2 MB"), (["--outputs", "npy"], "2.4 MB")])
def test_a_full_disk_is_refused_before_anything_is_written(cli, monkeypatch, flags, needed):
    usage = shutil.disk_usage(".")._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    printed = cli.refuses("bin", write_tree("data", jpegs("a.jpg", "b.jpg")), "out", *flags)
    assert f"exporting 2 images as float32 3x224x224 RGB needs {needed} more" in printed
    assert not Path("out").exists()
