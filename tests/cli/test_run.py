import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.files import REPOSITORY, write_tree
from support.live_run import TENSORMILL, into_closed_pipe
from support.project import run_command
from tensormill.cli.run_command import snakemake_command

SNAKEFILE = REPOSITORY / "Snakefile"
DEEP = b"images: " + b"[" * 5000 + b"]" * 5000


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        (DEEP, ["--configfile", "bad.yaml"], "nesting is deeper than 20 levels"),
        (DEEP, ["--configfile=bad.yaml"], "nesting is deeper than 20 levels"),
        (DEEP, ["--configfiles", "good.yaml", "bad.yaml", "--", "all"], "nesting is deeper"),
        ("images:".encode("utf-16"), ["--configfile", "bad.yaml"], "not in UTF-8"),
    ],
    ids=range(4),
)
def test_a_bad_config_file_gets_one_line(cli, monkeypatch, data, flags, cause):
    monkeypatch.setattr("os.execve", lambda *_: pytest.fail("Snakemake was started"))
    Path("good.yaml").write_text("images:\n")
    Path("bad.yaml").write_bytes(data)
    [line] = cli.refuses("run", "-n", *flags).splitlines()
    assert line.startswith("error: bad.yaml")
    assert cause in line


def test_help_is_one_screen_and_names_every_target(cli):
    text = cli("run", "prep_bin", "--help")
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 80
    rules = "".join(path.read_text() for path in [*REPOSITORY.glob("rules/*"), SNAKEFILE])
    targets = re.findall(r'(?m)^rule (\w+):\n    """', rules)
    assert len(targets) >= 11
    assert [name for name in targets if not re.search(rf"(?m)^  (\w+, )*{name}\b", text)] == []


def test_a_mistyped_flag_gets_one_line():
    Path("config.yaml").write_text("")
    command = snakemake_command(["--kep-going"])
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, "error: unrecognized arguments: --kep-going\n")


@pytest.mark.parametrize("flags", [["-s", "Snakefile"], ["--snakefile=Snakefile"]])
def test_a_users_own_workflow_needs_no_config(cli, flags):
    Path("Snakefile").touch()
    assert "add -s Snakefile" in cli.refuses("run")
    assert snakemake_command(flags)[-len(flags) :] == flags


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["schema"], 0), (["recipes"], 0), (["--help"], 0), (["init"], 0), (["verify", "."], 1)],
)
def test_a_closed_pipe_changes_no_exit_status(arguments, status):
    assert into_closed_pipe(TENSORMILL, *arguments) == status


@pytest.mark.parametrize("arguments", [["status"], ["run", "prep_bin"]])
def test_a_read_only_project_gets_one_line(tmp_path, arguments):
    Path("config.yaml").write_text("images: {val: {source: data}}")
    without_roots_rights = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    start = without_roots_rights if os.geteuid() == 0 else []
    tmp_path.chmod(0o555)
    run = run_command(*start, TENSORMILL, *arguments, status=1)
    tmp_path.chmod(0o755)
    assert run.output == f"error: {tmp_path}: Permission denied. Check its permissions.\n"


def test_two_first_commands_set_the_tools_up_once(tmp_path):
    """With a stand-in for the venv, whose pip takes a second and fails if it has been wiped."""
    shutil.copy(REPOSITORY / "run", "run")
    pip = b'#!/bin/sh\n[ "$1" = -P ] && exec echo /usr/bin:/bin\necho pip >> calls\n'
    pip += b"touch .venv/half; sleep 1; [ -e .venv/half ]\n"
    python = f"""#!/bin/sh
[ "$2" = venv ] || exec {sys.executable} "$@"
rm -rf .venv; mkdir -p .venv/bin; cp in-venv .venv/bin/python
"""
    write_tree(".", {"pyproject.toml": b"", "in-venv": pip, "tools/python3": python.encode()})
    for program in ("in-venv", "tools/python3"):
        Path(program).chmod(0o755)
    env = {"PATH": f"{tmp_path}/tools:/usr/bin:/bin"}
    runs = [subprocess.Popen(["./run", "true"], env=env) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert Path("calls").read_text() == "pip\n"
