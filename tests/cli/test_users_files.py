"""The one-off commands, in folders that hold a user's files."""

import os
from pathlib import Path

import pytest

from support import checkpoints, ocr_data
from support.archives import zip_bytes
from support.files import jpeg, jpegs, read_tree, write_tree
from support.planting import Planter
from tensormill.cli.main import main

SMALL = ("--recipe", "{extends: aipp, size: 16}", "-j1")
BOOT = ("boot", "--work_dir", "out", "--data_url", "d.zip", "--train_url", "pub", "--")
COMMANDS = {
    "bin": [
        ("bin", "data", "out", *SMALL, "--outputs", "jpg,npy", "--calibration", "2"),
        ("bin", "d.zip", "out", "--recipe", "{extends: tresnet, size: 8}", "--labels", "none"),
    ],
    "score": [
        ("score", "export", "npu", "-o", "out", "--against", "npu"),
        ("score", "export", "npu", "-o", "out"),
    ],
    "weights": [
        ("weights", "m", "out", "--format=npz", "--format=safetensors"),
        ("weights", "m", "out"),
    ],
    "ocr": [("ocr", "-c", "rec.yml", "--no-model", "--out", "out")] * 2,
    "boot": [(*BOOT, "true"), (*BOOT, "echo")],
}


@pytest.fixture(autouse=True)
def _inputs(_in_tmp_path):
    write_tree("data", jpegs("cat/1.jpg", "dog/2.jpg"))
    Path("d.zip").write_bytes(zip_bytes(jpegs("a.jpg", "b.jpg")))
    checkpoints.save(Path("m"), {"a": checkpoints.floats(2, 2)})
    ocr_data.make_project()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("seed", range(4))
def test_planted_files_outlive_every_run_and_refusal(command, seed, capfd, cli):
    planter = Planter(seed)
    if command == "score":
        cli("bin", "data", "export", *SMALL)
        write_tree("npu", {"1_0.txt": b"0.9 0.1", "2_0.txt": b"0.2 0.8"})
    for arguments in COMMANDS[command] * 2:
        planter.plant(12, Path("out"))
        while True:
            try:
                main(arguments)
                break
            except SystemExit:
                planter.assert_intact()
                planter.follow_advice(capfd.readouterr().err.replace(f"{Path.cwd()}/", ""))
        planter.assert_intact()
        if command != "boot":
            cli("verify", "out")
    assert len(planter.files) > 10


def test_bin_keeps_its_tensors_and_a_tuned_config(cli):
    cli("bin", "data", "out", *SMALL)
    write_tree("data", {"dog/3.jpg": jpeg(3)})
    assert "2 tensors kept, 1 made" in cli("bin", "data", "out", *SMALL)
    write_tree("out", {"aipp.cfg": b"tuned"})
    before = read_tree("out")
    assert "aipp.cfg (edited)" in cli.refuses("bin", "data", "out", *SMALL)
    assert read_tree("out") == before


def test_boot_spares_a_folder_that_has_its_names(cli):
    mine = {
        "files/mine.jpg": jpeg(),
        "files/x.zip": Path("d.zip").read_bytes(),
        "source.json": b"1",
    }
    write_tree("here/data", mine)
    boot = ("boot", "--work_dir", "here", "--train_url", "pub", "--data_url")
    assert "lies in here/data" in cli.refuses(*boot, "here/data/files/x.zip", "--", "true")
    assert "did not write" in cli.refuses(*boot, "d.zip", "--", "true")
    assert read_tree("here/data") == mine


def test_boot_runs_again_beside_the_cache_that_its_command_wrote(cli):
    for word in ("first", "second"):
        cli(*BOOT, "sh", "-c", f'echo {word} >> "$0"/labels.cache', "{data}")
    assert Path("out/data/files/labels.cache").read_text() == "first\nsecond\n"


def test_an_input_is_never_a_part_of_the_result(cli):
    cli("bin", "data", "out", *SMALL, "--outputs", "jpg")
    os.symlink("../out", "data/link")
    before = read_tree("out")
    assert "lies in out/jpg" in cli.refuses("bin", "out/jpg", "out")
    assert "lies in out/val" in cli.refuses("bin", "d.zip", "out", "--labels", "out/val_label.txt")
    assert "data/link links to out" in cli.refuses("bin", "data", "out")
    assert read_tree("out") == before
