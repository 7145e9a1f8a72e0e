"""The bundled profiles, as far as they can be tried without their schedulers."""

import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from support.files import REPOSITORY, write_tree
from tensormill.cli.profiles import with_bundled_profiles
from tensormill.plan.resources import doubling, pack_mem_mb, shard_runtime

GENERIC = REPOSITORY / "profiles/generic"


def resolved(*arguments):
    return list(with_bundled_profiles(arguments, Path("/mill")))


def shell(command, **programs):
    """With only stand-ins for a scheduler's programs, and the usual tools."""
    write_tree("bin", {name: f"#!/bin/sh\n{text}".encode() for name, text in programs.items()})
    for name in programs:
        Path("bin", name).chmod(0o755)
    env = {"PATH": f"{Path('bin').absolute()}:{os.defpath}", "TENSORMILL_QUEUE": "queue"}
    return subprocess.check_output(command, shell=True, env=env, text=True).strip()


def test_a_name_leads_to_the_bundled_profile_unless_the_user_has_one(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", "own")
    write_tree(".", {"slurm/1.log": b""})
    assert resolved("-n", "--profile", "slurm") == ["-n", "--profile", "/mill/profiles/slurm"]
    assert resolved("--profile=pbs")[1::2] == [
        f"/mill/profiles/generic{n}" for n in ("", "/pbs.yaml")
    ]
    assert resolved("--profile", "other", "--profile") == ["--profile", "other", "--profile"]

    write_tree(".", {"own/snakemake/slurm/config.v9+.yaml": b""})
    assert resolved("--profile", "slurm") == ["--profile", "slurm"]


@pytest.mark.parametrize(
    ("scheduler", "asked", "for_gpus"),
    [
        ("pbs", "-l walltime=5400 -l select=1:ncpus=4:mem=2000mb", ":ngpus=2"),
        ("sge", "-pe smp 4 -l h_rt=5400,mem_free=501M", " -l gpu=2"),
        ("lsf", "-n 4 -W 90 -M 2000MB -R span[hosts=1] rusage[mem=2000MB]", " -gpu num=2"),
    ],
)
def test_an_example_asks_for_the_jobs_needs_and_prints_its_number(scheduler, asked, for_gpus):
    command = yaml.safe_load((GENERIC / f"{scheduler}.yaml").read_text())
    qsub, bsub = (f'echo "$@" > asked; echo "{said}"' for said in ("12", "Job <12> is submitted."))
    for gpu, ending in ((0, ""), (2, for_gpus)):
        resources = SimpleNamespace(runtime=90, mem_mb=2000, gpu=gpu)
        submit = command["cluster-generic-submit-cmd"].format(
            rule="r", threads=4, resources=resources
        )

        assert shell(f"{submit} job.sh", qsub=qsub, bsub=bsub) == "12"
        assert Path("asked").read_text().endswith(f"{asked}{ending} job.sh\n")


def test_a_job_has_failed_only_once_it_is_gone_twice_without_a_mark():
    def status(queue):
        return shell(f"'{GENERIC}/status.sh' 12.server", queue=queue)

    assert status("echo '12.server  export_shard  me  0 R'") == "running"
    assert status("echo '    12 0.5 export_shard me qw'") == "running"
    assert [status("exit 1") for _ in range(3)] == ["running"] * 3
    assert [status("echo 123; echo 112") for _ in range(2)] == ["running", "failed"]

    script = (GENERIC / "jobscript.sh").read_text()
    for job, word in (("true && exit 0 || exit 1", "success"), ("false", "failed")):
        Path("job.sh").write_text(script.format(exec_job=job))
        shell("PBS_JOBID=12.server sh job.sh; true")
        assert status("echo 12") == word


def test_lsf_jobs_are_found_by_their_whole_number():
    def status(number, bjobs):
        # A PATH of its own, since status.sh would prefer this machine's squeue.
        return shell(f"PATH=bin TENSORMILL_QUEUE= '{GENERIC}/status.sh' {number}", bjobs=bjobs)

    Path("bin").mkdir()
    for tool in ("sed", "grep", "ls", "mkdir", "rm", "touch"):
        Path("bin", tool).symlink_to(shutil.which(tool))
    listing = """
        [ "$1" = -w ] && column=%-7s || column=%-7.7s
        printf "$column %s\\n" JOBID "USER STAT QUEUE" 123456789 "me RUN normal"
    """
    assert [status(123456789, listing) for _ in range(3)] == ["running"] * 3
    assert [status(1234567, listing) for _ in range(2)] == ["running", "failed"]
    empty = "echo 'No unfinished job found' >&2; exit 255"
    assert [status(123456789, empty) for _ in range(2)] == ["running", "failed"]


def test_needs_grow_with_the_data_and_double_on_a_retry():
    asked = doubling(pack_mem_mb), doubling(shard_runtime)
    inputs = {"listing": "receipt.json", "tasks": "tasks/receipt.json"}
    job = SimpleNamespace(backend="pillow", shards="4"), inputs
    assert [amount(*job, 1) for amount in asked] == [1000, 10]

    write_tree(".", {"tasks/tasks.json": b'{"tasks": 2000000}'})
    write_tree(".", {"listing.json": b'{"count": 1000000}'})
    assert [amount(*job, 1) for amount in asked] == [5000, 310]
    assert [amount(*job, 3) for amount in asked] == [20000, 1240]
