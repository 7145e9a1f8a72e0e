import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

import tensormill
from support.archives import zip_bytes
from support.files import jpeg, jpegs, read_tree, sha256, write_tree
from support.power_cut import mounted_disk
from support.sequences import VOCABULARY, ids
from tensormill.core.errors import UserError
from tensormill.core.locks import locked
from tensormill.exports.ledger import Ledger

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


def test_texts_and_clips_are_told_from_their_names_and_take_their_own_flags(cli):
    Path("vocab.txt").write_text("\n".join(VOCABULARY))
    Path("pairs.csv").write_text("cat,dog,1\nmat,sat,0\n")
    columns = ("--text", "1", "--text", "2", "--label", "3", "--header", "false")
    cli("bin", "pairs.csv", "texts", "--recipe", "{vocab: vocab.txt}", *columns)
    text = tensormill.open_export("texts")[0]
    assert text.label == 1
    assert Path("texts/bin/input_ids/000000.bin").read_bytes() == (
        np.int64(ids("[CLS] cat [SEP] dog [SEP]")).tobytes()
    )
    assert "no default recipe" in cli.refuses("bin", "pairs.csv", "other")
    assert "--text is not for images" in cli.refuses(
        "bin", "data", "other", "--recipe", "yolo", "--text", "1"
    )

    Path("clips").mkdir()
    soundfile.write("clips/a.wav", np.float32([0.5, -0.25]), 16_000)
    assert "exported 1 of 1 clip" in cli("bin", "clips", "audio")
    assert np.fromfile("audio/bin/a.bin", "f4").tolist() == [0.5, -0.25]
    Path("clips.zip").write_bytes(zip_bytes(read_tree("clips")))
    assert "--kind audio" in cli.refuses("bin", "clips.zip", "zipped")
    cli("bin", "clips.zip", "zipped", "--kind", "audio")
    assert read_tree("zipped/bin") == read_tree("audio/bin")


@pytest.mark.parametrize("is_flushed", [True, False])
def test_after_a_power_cut_it_is_whole_or_the_same_command_mends_it(
    cli, tmp_path, monkeypatch, is_flushed
):
    monkeypatch.setattr("tensormill.exports.finish.is_cheap_to_flush", lambda _: is_flushed)
    with mounted_disk(tmp_path) as disk:
        out = disk.path / "out"
        command = (
            "bin",
            "data",
            out,
            "--recipe",
            "{extends: tresnet, size: 32}",
            "--outputs",
            "npy",
        )
        cli(*command)
        before = read_tree(out)
        disk.cut_power()
        assert Ledger(out).is_tallied(None) == is_flushed
        if is_flushed:
            cli("verify", out)
        else:
            with pytest.raises(UserError, match="has changed since the export"):
                tensormill.open_export(out)[0].array.sum()
        assert "edited" not in cli(*command)
        assert read_tree(out) == before


def test_ctrl_c_is_one_line_even_with_an_idle_worker():
    Path("prep.py").write_text(
        "import time\ndef f(path):\n    if 'dog' in path:\n"
        "        open('waiting', 'w').close(); time.sleep(600)\n    return [1]"
    )
    command = [sys.executable, "-c", "from tensormill.cli.main import main; main()"]
    command += ["bin", "data", "out", "-j2", "--recipe", '{python: "prep.py:f"}']
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None:
            if Path("waiting").exists() and any(Path("out").rglob("shard-1-of-2/receipt.json")):
                os.killpg(process.pid, signal.SIGINT)
                break
            time.sleep(0.05)
        assert process.communicate(timeout=60)[1] == "Stopped by Ctrl-C.\n"
    assert process.returncode == 130
    assert not Path("out").exists()
