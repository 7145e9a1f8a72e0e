import json
import os
from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.files import jpeg, jpegs, read_tree, sha256, write_tree
from tensormill.core.locks import locked

FILES = jpegs("cat/1.jpg", "cat/2.jpg", "dog/1.jpg")


@pytest.fixture(autouse=True)
def _data(_in_tmp_path):
    write_tree("data", FILES)


def test_a_folder_and_its_zip_give_the_same_result_for_any_job_count(cli):
    Path("d.zip").write_bytes(zip_bytes({f"top/{name}": data for name, data in FILES.items()}))
    cli("bin", "data", "a", "-j1", "--info-prefix", "/board/")
    cli("bin", "d.zip", "b", "-j7", "--info-prefix", "/board")
    first, second = (json.loads(Path(out, "manifest.json").read_text()) for out in "ab")
    assert first["outputs"] == second["outputs"]
    assert first["inputs"]["images"] == second["inputs"]["images"]
    assert second["inputs"]["source"]["sha256"] == sha256("d.zip")
    assert Path("a/prep_bin.info").read_text().splitlines()[1] == "1 /board/2.bin 224 224"
    assert read_tree("data") == FILES


def test_a_single_image_and_a_windows_path(cli):
    cli("bin", "data\\cat\\2.jpg", "out")
    assert os.listdir("out/bin") == ["2.bin"]


def test_an_earlier_result_is_replaced_aloud_and_whole(cli):
    write_tree("out", {"notes.txt": b"mine"}).chmod(0o775)
    cli("bin", "data", "out")
    assert Path("out").stat().st_mode & 0o777 == 0o775
    assert "earlier result" in cli("bin", write_tree("other", jpegs("x.jpg")), "out")
    assert os.listdir("out/bin") == ["x.bin"]
    assert not Path("out/val_label.txt").exists()
    assert Path("out/notes.txt").read_bytes() == b"mine"


def test_a_failure_keeps_the_earlier_result(cli):
    cli("bin", "data", "out")
    before = read_tree("out")
    cli.refuses("bin", write_tree("data", {"cat/3.jpg": jpeg()[:700]}), "out")
    assert read_tree("out") == before


@pytest.mark.parametrize("name", ["bin/theirs.bin", "val_label.txt", "manifest.json"])
def test_other_peoples_files_are_never_overwritten(cli, name):
    assert name in cli.refuses("bin", "data", write_tree("out", {name: b"{}"}))
    assert read_tree("out") == {name: b"{}"}


def test_two_runs_cannot_share_a_folder(cli):
    with locked(write_tree("out", {"x": b""}) / ".tensormill/lock"):
        assert "another tensormill is writing" in cli.refuses("bin", "data", "out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dat", "out"], "dat does not exist. Did you mean 'data'?"),
        (["data", "data/out"], "land in its own input"),
        (["data", "data/cat/1.jpg"], "land in its own input"),
        (["data/cat", "data/dog/1.jpg"], "is a file"),
        (["data", "out", "--recipe", "tresnt"], "Did you mean 'tresnet'?"),
        (["data", "out", "--sha256", "0" * 64], "is a folder, which has no sha256"),
        (["data", "out", "--max-entries", "2"], "more than 2 files"),
    ],
)
def test_refusals(cli, arguments, message):
    assert message in cli.refuses("bin", *arguments)
    assert (read_tree("data"), os.listdir()) == (FILES, ["data"])


def test_a_space_never_reaches_the_info_file(cli, monkeypatch):
    assert "cannot hold a path with spaces" in cli("bin", "data", "my out")
    assert "1 bin/2.bin 224 224" in Path("my out/prep_bin.info").read_text()
    monkeypatch.chdir("my out")
    cli("bin", "../data", Path.cwd() / "inner")
    assert "1 inner/bin/2.bin 224 224" in Path("inner/prep_bin.info").read_text()
