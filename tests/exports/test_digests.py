"""Tensors' XXH3-128 digests, and the results of format version 1, whose tensors had SHA-256."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.files import jpeg, jpegs, read_tree, write_tree
from support.project import run_command
from support.releases import LAST_OF_FORMAT_1, SECOND_RELEASE, unpack_release

BIN = ("bin", "data", "out", "-j1", "--recipe", "{extends: tresnet, size: 8}")
BIN += ("--outputs", "checksums")


@pytest.fixture(autouse=True)
def _data(_in_tmp_path):
    write_tree("data", jpegs("0/a.jpg", "1/b.jpg"))
    write_tree("npu", {"a_0.txt": b"0.9 0.1", "b_0.txt": b"0.2 0.8"})


def manifest():
    return json.loads(Path("out/manifest.json").read_text())


@pytest.mark.skipif(not shutil.which("xxh128sum"), reason="xxh128sum is not installed")
def test_the_common_tools_check_every_digest(cli):
    cli(*BIN)
    write_tree("data", {"0/a.jpg": jpeg(50)})
    assert "1 tensor kept, 1 made" in cli(*BIN)
    lines = {"xxh128sum": "", "sha256sum": ""}
    for name, digest in manifest()["outputs"].items():
        lines["xxh128sum" if name.startswith("bin/") else "sha256sum"] += f"{digest}  {name}\n"
    for tool, listed in lines.items():
        subprocess.run([tool, "--check"], input=listed, text=True, cwd="out", check=True)
    assert "bin/b.bin: OK" in run_command("sha256sum", "--check", "SHA256SUMS", cwd="out").output


@pytest.mark.parametrize("commit", [SECOND_RELEASE, LAST_OF_FORMAT_1])
def test_a_result_of_version_1_is_read_and_its_records_still_hold(cli, tmp_path, commit):
    env = os.environ | {"PYTHONPATH": str(unpack_release(commit, tmp_path) / "scripts")}
    earlier = [sys.executable, "-c", "from tensormill.cli.main import main; main()"]
    for command in (BIN, ("score", "out", "npu"), ("publish", "out", "there")):
        run_command(*earlier, *command, env=env)
    published = read_tree("there")
    assert manifest()["format_version"] == 1
    assert "files match" in cli("verify", "out")
    assert "100.00%" in cli("score", "out", "npu", "-o", "elsewhere/score")

    assert "edited" not in cli(*BIN)

    assert manifest()["format_version"] == 2
    assert "100.00%" in cli("score", "out", "npu")
    assert "sent 0 files" in cli("publish", "out", "there")
    assert read_tree("there") == published
    write_tree("data", {"0/a.jpg": jpeg(50)})
    cli(*BIN)
    assert "Run the device on the new tensors" in cli.refuses("score", "out", "npu")
    assert "with other content" in cli.refuses("publish", "out", "there")


def test_a_changed_tensor_is_not_published(cli):
    cli(*BIN)
    Path("out/bin/a.bin").write_bytes(Path("out/bin/b.bin").read_bytes())
    assert "changed: bin/a.bin" in cli.refuses("publish", "out", "there")
