"""Two runs in one directory, and what a killed one leaves."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.files import jpegs, write_tree
from support.live_run import LiveRun, run_to_the_end
from support.project import Project, copy_workflow, run_command
from tensormill.core.errors import UserError
from tensormill.core.run_lock import sole_run

pytestmark = pytest.mark.workflow

ONE_AT_A_TIME = ("--cores", "1", "prep_bin")
SHARD_DONE = "(Rule: export_shard)"


@pytest.fixture
def folder(tmp_path):
    write_tree("data", jpegs(*(f"{number}.jpg" for number in range(8))))
    Project(tmp_path).configure(images={"val": {"source": "data", "shards": 4}})
    return tmp_path


def test_a_live_run_is_respected_and_finishes(folder, cli):
    with LiveRun(folder, *ONE_AT_A_TIME) as first:
        assert first.wait_for(SHARD_DONE)
        first.signal_all(signal.SIGSTOP)

        refusal = run_to_the_end(folder, *ONE_AT_A_TIME, status=1).output.splitlines()[-1]
        assert refusal.startswith("error: another run")
        assert f"process {first.process.pid} " in refusal
        assert "another run" in cli.refuses("clean")
        run_to_the_end(folder, "--dry-run", "prep_bin")

        first.signal_all(signal.SIGCONT)
        assert first.wait() == 0
    cli("verify", "results/images/val/tresnet")


@pytest.mark.parametrize("records_deleted", [False, True])
def test_a_killed_runs_lock_is_cleared_and_its_shards_are_kept(folder, cli, records_deleted):
    with LiveRun(folder, *ONE_AT_A_TIME) as first:
        assert first.wait_for(SHARD_DONE, 2)
    if records_deleted:
        shutil.rmtree(".snakemake")

    second = run_to_the_end(folder, *ONE_AT_A_TIME)

    assert second.jobs.get("export_shard", 0) <= 2
    assert "prepare_export" not in second.jobs
    assert ("The last run here was killed" in second.output) != records_deleted
    cli("verify", "results/images/val/tresnet")


def test_a_killed_runs_lock_is_cleared_from_the_database_if_it_ran_here(folder, cli):
    in_database = (*ONE_AT_A_TIME, "--persistence-backend", "db")
    signature = Path(".snakemake/tensormill.db-run")
    with LiveRun(folder, *in_database) as first:
        assert first.wait_for(SHARD_DONE)
    cli("clean")  # which sees that the run is dead, and knows nothing of the database
    here = signature.read_text()

    signature.write_text("elsewhere")
    refusal = run_to_the_end(folder, *in_database, status=1).output.splitlines()[-1]
    assert "locked by a run on elsewhere" in refusal
    assert refusal.endswith("--unlock --persistence-backend db.")

    signature.write_text(here)
    with LiveRun(folder, *in_database) as second:
        assert second.wait_for(SHARD_DONE), second.output
    assert "Its lock is cleared" in run_to_the_end(folder, *in_database).output
    cli("verify", "results/images/val/tresnet")


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in for flock is written in C")
def test_a_run_needs_no_locks_from_the_filesystem(folder, cli):
    Path("dvs.c").write_text("#include <errno.h>\nint flock() { errno = 524; return -1; }")
    run_command("cc", "-shared", "-fPIC", "-o", "dvs.so", "dvs.c")
    on_dvs, recipes = {"LD_PRELOAD": str(folder / "dvs.so")}, ["tresnet", "aipp"]
    Project(folder).configure(images={"val": {"source": "data", "shards": 1, "recipes": recipes}})

    with open("config.yaml") as file:
        probe = "from tensormill.core.locks import hold; print(hold(0))"
        said = subprocess.check_output([sys.executable, "-c", probe], stdin=file, env=on_dvs)
    assert said == b"unsupported\n"
    run_to_the_end(folder, "--cores", "2", "prep_bin", env=on_dvs)

    for recipe in recipes:
        cli("verify", f"results/images/val/{recipe}")
    assert list(folder.rglob("*.lease*")) == []


def test_a_job_that_outlives_its_run_keeps_the_directory(folder):
    job = "from tensormill.core.run_lock import part_of_run\nwith part_of_run(): print(); input()"
    with sole_run():
        orphan = subprocess.Popen([sys.executable, "-uc", job], stdin=-1, stdout=-1)
        orphan.stdout.readline()
    with pytest.raises(UserError, match="a job that it left"), sole_run():
        pass
    orphan.communicate(b"\n")
    with sole_run():
        pass


def test_another_machines_lock_is_left_to_the_user(folder):
    lock = b"results/images/val/tresnet/manifest.json\n"
    write_tree(".snakemake", {"tensormill.lock": b"elsewhere 1", "locks/0.output.lock": lock})
    assert "--unlock" in run_to_the_end(folder, *ONE_AT_A_TIME, status=1).output.splitlines()[-1]
    assert not Path("results").exists()


def test_two_projects_that_need_a_new_env_at_once_build_it_once(tmp_path):
    snakefile = copy_workflow(tmp_path / "workflow")
    Path("env.yaml").write_text("{channels: [conda-forge], dependencies: [tzdata]}")
    for name in "ab":
        Project(name).configure(train={"t": {"command": ["true"], "conda": f"{tmp_path}/env.yaml"}})
    command = [sys.executable, "-m", "snakemake", "train", "-c1", "-s", snakefile]
    command += ["--conda-prefix", tmp_path / "envs"]
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda name: run_command(*command, "-d", name), "ab"))
    assert sum("Creating conda environment" in run.output for run in runs) == 1
