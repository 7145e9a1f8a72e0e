"""What `tensormill run` prints, and what `tensormill status` says afterwards."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from support.files import REPOSITORY, jpeg, jpegs, write_tree
from support.live_run import TENSORMILL, LiveRun, into_closed_pipe, run_quietly
from support.project import Project, environment
from support.waiting import wait_until

pytestmark = pytest.mark.workflow
RESULT = "results/images/val/tresnet"


@pytest.fixture
def project(tmp_path):
    write_tree("data", jpegs("a.jpg", "b.jpg"))
    project = Project(tmp_path)
    project.configure(images={"val": {"source": "data", "shards": 1}})
    return project


def lines_of(*arguments, status=0):
    """Without the lines that tell of progress, whose number depends on the machine."""
    lines = run_quietly(".", *arguments, status=status).output.splitlines()
    return [line for line in lines if not re.match(r"\[[\d:]+\] |Creating conda env", line)]


def states(cli):
    rows = json.loads(cli("status", "--json"))["results"]
    return {row["path"]: (row["state"], row["reason"]) for row in rows}


@pytest.mark.main_job
def test_the_demo_ends_with_its_result_in_a_few_lines(cli):
    cli("init")

    lines = lines_of("prep_bin")

    assert len(lines) < 15, lines
    assert re.fullmatch(r"Running (\d+) jobs\nDone: \1 jobs in .*", "\n".join(lines[:2]))
    assert sum("results/images/demo/tresnet: exported " in line for line in lines) == 1
    assert lines[-1].startswith("Next: open results/images/demo/tresnet/report.html, or run the")
    assert "Finished jobid" in next(Path(".snakemake/log").iterdir()).read_text()
    first, second, *_ = cli("status").splitlines()
    assert re.fullmatch(r"results/images/demo/tresnet +current +exported (\d+) of \1 images", first)
    assert re.fullmatch("results/parity/demo/tresnet +not made", second)
    again = lines_of("prep_bin")
    assert again[0].startswith("Nothing to be done")
    assert again[1].endswith("images (already current)")


@pytest.mark.main_job
def test_an_error_comes_once_and_last_and_status_follows_the_repair(project, cli):
    write_tree("data", {"c.jpg": b"x", "d.jpg": b"x"})
    project.configure(images={"val": {"source": "data", "shards": 2}})

    _, error, *files = lines_of("prep_bin", status=1)

    assert error.startswith("error: data: 2 of 4 images cannot be exported")
    assert [line.split()[0] for line in files] == ["c.jpg:", "d.jpg:"]
    assert states(cli)[RESULT] == ("failed", error.removeprefix("error: ").rstrip(":"))
    project.configure(images={"val": {"source": "data", "shards": 2, "on_error": "skip"}})
    assert states(cli)[RESULT] == ("not made", None)
    summary = project.run("prep_bin").summary.splitlines()  # by plain Snakemake
    assert summary[1].startswith(f"{RESULT}: exported 2 of 4 images")
    assert summary[-1].startswith("Next: open")
    row = json.loads(cli("status", "--json"))["results"][0]
    assert (row["state"], row["figures"]["rejected"]) == ("current", 2)
    assert row["warnings"] == ["2 images left out: see rejects.tsv"]


def test_status_says_why_a_result_is_stale(project, cli):
    train = {"t": {"command": ["true"], "inputs": {"val": RESULT}}}
    val = {"source": "data", "shards": 1}
    project.configure(images={"val": val}, train=train)
    lines_of("train")
    assert states(cli)["results/train/t"] == ("current", None)

    project.configure(images={"val": val | {"info_prefix": "/x"}}, train=train)
    now = states(cli)
    assert now[RESULT] == ("stale", "`info_prefix` has changed")
    assert now["results/train/t"] == ("stale", "one of its inputs will be made again")

    project.configure(images={"val": val, "gone": {"source": "nowhere"}})
    os.remove(f"{RESULT}/bin/a.bin")
    now = states(cli)
    assert now[RESULT] == ("stale", "it has lost bin/a.bin")
    state, reason = now["results/images/gone/tresnet"]
    assert (state, "nowhere does not exist" in reason) == ("failed", True)

    write_tree("data", {"a.jpg": jpeg(9)})
    assert states(cli)[RESULT] == ("stale", "data has changed")
    Path("config.yaml").write_text("imags: {}")
    assert "Did you mean 'images'?" in cli.refuses("status")


def test_a_terminal_gets_a_bar_which_leaves_a_trainings_output_alone(project):
    project.configure(train={"t": {"data": "data", "command": ["sh", "-c", "echo loss; exit 5"]}})
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command, shown = [TENSORMILL, "run", "train"], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment()) as run:
        os.close(theirs)
        with suppress(OSError):  # how a terminal ends
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)

    assert run.returncode == 1
    assert re.search(rb"\| 0/3 jobs, \S+  Staging data", shown)
    left_on_screen = [line.rpartition("\r")[2] for line in shown.decode().split("\r\n")]
    assert "loss" in left_on_screen
    assert not any("jobs," in line for line in left_on_screen)
    assert shown.count(b"the command exited with status 5") == 1
    assert left_on_screen[-3].startswith("error: t: the command exited")


def test_a_closed_pipe_stops_neither_a_run_nor_a_plan(project, cli):
    assert into_closed_pipe(TENSORMILL, "run", "-n") == 0
    assert into_closed_pipe(TENSORMILL, "run", "--verbose", "prep_bin") == 0
    cli("verify", RESULT)

    lines_of("--report", "all.html")
    opening = re.search("var workflow_desc = (.*)", Path("all.html").read_text())[1]
    assert RESULT in opening
    assert "exported 2 of 2 images" in opening


def test_ctrl_c_says_how_to_go_on(project):
    project.configure(train={"t": {"command": ["sh", "-c", "echo begun; sleep 100"]}})
    with LiveRun(".", "train", verbose=False) as run:
        wait_until(lambda: "\nbegun" in run.output, "the training", 300)
        run.signal_all(signal.SIGINT)
        assert run.wait() == 1
        assert run.output.splitlines()[-1].startswith("Stopped. The same command")


def test_a_users_rule_that_fails_shows_its_log_after_our_results(project):
    shutil.move("config.yaml", "unused.yaml")
    Path("Snakefile").write_text(f"""
rule infer:
    input: "{RESULT}/prep_bin.info"
    output: "out"
    log: "infer.log"
    shell: "echo no device > {{log}}; kill -9 $$"

module mill:
    snakefile: {str(REPOSITORY / "Snakefile")!r}
    config: {{"images": {{"val": {{"source": "data", "shards": 1}}}}}}

use rule * from mill as mill_*
""")
    lines = lines_of("-s", "Snakefile", status=1)
    assert lines[1].startswith(f"{RESULT}: exported 2 of 2 images")
    assert lines[-2:] == [
        "error: rule infer: the job was killed, perhaps for lack of memory. See infer.log.",
        "  no device",
    ]


def test_an_env_that_cannot_be_built_shows_condas_reason(project):
    Path("env.yaml").write_text("dependencies: ['python=>>3']")
    project.configure(train={"t": {"command": ["true"], "conda": "env.yaml"}})
    output = "\n".join(lines_of("train", "--conda-prefix", "envs", status=1))
    assert "python=>>3" in output.partition("error: ")[2]
    assert "Invalid" in output
