import os
from pathlib import Path

from support.files import write_tree
from tensormill.cli.conda import path_with_conda


def test_init_never_overwrites(cli):
    cli("init")
    assert sorted(os.listdir()) == ["config.schema.json", "config.yaml"]
    Path("config.yaml").write_text("# mine")
    assert "exists already" in cli.refuses("init")
    assert Path("config.yaml").read_text() == "# mine"


def test_run_needs_a_config(cli):
    assert "`tensormill init` writes one" in cli.refuses("run", "--cores", "8")


def test_only_a_recent_conda_of_the_users_is_taken(monkeypatch, tmp_path):
    write_tree("home", {"conda/entry/conda": b""})
    monkeypatch.setenv("TENSORMILL_HOME", "home")
    monkeypatch.setenv("PATH", str(tmp_path))
    ours = f"{tmp_path}/home/conda/entry:{tmp_path}"
    for version, path in [("conda 25.1.0", str(tmp_path)), ("conda 4.9.2", ours), ("2.9.0", ours)]:
        Path("conda").write_text(f"#!/bin/sh\necho {version}")
        Path("conda").chmod(0o755)
        assert path_with_conda() == path
