"""The cluster profiles, on a real Slurm and a real S3 server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.files import jpegs, read_tree, write_tree
from support.project import Project, environment
from support.s3 import S3Server, install
from support.slurm import require_slurm, running_slurm
from support.waiting import wait_until
from tensormill.core.verify import verify
from tensormill.training.runs import run_folders

pytestmark = [pytest.mark.workflow, pytest.mark.cluster]
TENSORMILL = Path(sys.executable).with_name("tensormill")
PHOTOS = zip_bytes(jpegs(*(f"pets/{kind}/{n}.jpg" for kind in ("cat", "dog") for n in range(6))))
EXPORT = "results/images/val/tresnet"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    require_slurm()
    with running_slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


class Submission:
    """`tensormill run` on the login node."""

    def __init__(self, slurm, project, *arguments, env=()):
        self._log = project.folder / "output.txt"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                slurm.command(TENSORMILL, "run", *arguments, cwd=project.folder),
                env=environment() | dict(env),
                stdout=log,
                stderr=log,
            )

    def wait_until(self, condition, what):
        found = wait_until(lambda: condition() or self._process.poll() is not None, what, 300)
        assert self._process.poll() is None, self._log.read_text()
        return found

    def end(self, status=0):
        try:
            assert self._process.wait(600) == status, self._log.read_text()
        finally:
            self._process.kill()
        return self._log.read_text()


def test_from_a_bucket_through_slurm_and_back_despite_a_cancelled_job(slurm):
    def configure(project, source, shards, to):
        command = ["sh", "-c", 'cat "$0"/bin/* | cksum > "$1"/model; echo $SLURM_JOB_ID > "$1"/job']
        gan = {"command": [*command, "{val}", "{out}"], "inputs": {"val": EXPORT}}
        gan |= {"publish": f"{to}/runs", "resources": {"threads": 3, "memory": "2 GB", "hours": 2}}
        project.configure(
            images={"val": {"source": source, "shards": shards}},
            train={"gan": gan},
            publish={"val": {"result": EXPORT, "to": f"{to}/val"}},
        )

    def shard_jobs():
        return [job for job in slurm.jobs() if "rule_export_shard" in job["comment"]]

    # The local run also builds every env, while there is a network.
    local, project = Project("local"), Project("project")
    write_tree("local", {"pets.zip": PHOTOS})
    configure(local, "pets.zip", 1, "published")
    local.run("publish")
    install()

    with slurm.network(), S3Server("s3") as s3:
        bucket = s3.new_bucket()
        s3.put(bucket, "pets.zip", PHOTOS)
        configure(project, f"s3://{bucket}/pets.zip", 3, f"s3://{bucket}")
        flags = ["publish", "--profile", "slurm", "--seconds-between-status-checks", "1"]
        flags += ["--slurm-init-seconds-before-status-checks", "1"]

        slurm.stall("export_shard")
        first = Submission(slurm, project, *flags, "--retries", "0", env=s3.env)
        slurm.ask("scancel", first.wait_until(slurm.stalled_job, "a shard"))
        assert "CANCELLED" in first.end(status=1)
        assert s3.objects(bucket).keys() == {"pets.zip"}

        Submission(slurm, project, *flags, env=s3.env).end()
        Submission(slurm, project, "train", "-n", env=s3.env).end()
        assert "Nothing to be done" in (project.folder / "output.txt").read_text()
        copy = write_tree("copy", s3.objects(bucket))

    assert sorted(job["state"] for job in shard_jobs()) == ["CANCELLED"] + ["COMPLETED"] * 3
    assert read_tree(copy / "val/bin") == read_tree(local.result() / "bin")
    assert len(read_tree(copy / "val/bin")) == 12
    [run], [local_run] = run_folders(copy / "runs"), run_folders(local.folder / "published/runs")
    assert (run / "out/model").read_bytes() == (local_run / "out/model").read_bytes()
    assert verify(copy / "val") > verify(run) == 4
    [job] = [job for job in slurm.jobs() if job["id"] == (run / "out/job").read_text().strip()]
    assert (job["cpus"], job["memory"], job["limit"]) == ("3", "2000M", "2:00:00")
    assert not [job for job in slurm.jobs() if "publish" in job["comment"]]


def test_the_generic_profile_retries_with_more_and_survives_a_killed_training(slurm):
    project = Project("project")
    write_tree("project", {"data/1.txt": b"tom"})
    script = '[ -e begun ] && exit; echo half > "$0"/epoch1; touch begun; sleep 600'
    project.configure(train={"gan": {"data": "data", "command": ["sh", "-c", script, "{out}"]}})
    project.run("stage", "--conda-create-envs-only")
    # The first job is held in the queue, so that it is certain to be there when it is cancelled.
    submit = (
        "sbatch --parsable -o /dev/null --comment generic-{rule} -c {threads} "
        "--mem {resources.mem_mb} -t {resources.runtime} $(mkdir held 2>/dev/null && echo --hold)"
    )
    flags = ["train", "--profile", "generic", "--cluster-generic-submit-cmd", submit]
    flags += ["--seconds-between-status-checks", "1"]

    def jobs(rule, states="all"):
        return [job for job in slurm.jobs(states) if job["comment"] == f"generic-{rule}"]

    first = Submission(slurm, project, *flags)
    [held] = first.wait_until(lambda: jobs("stage_source"), "the first job")
    # A job takes the data's state from the plan and walks nothing, so the next run notices this.
    write_tree("project", {"data/2.txt": b"felix"})
    slurm.ask("scancel", held["id"])
    first.wait_until(Path("project/begun").exists, "the training")
    slurm.ask("scancel", jobs("run_training")[0]["id"])
    first.end(status=1)
    Submission(slurm, project, *flags).end()

    tries = [int(job["memory"].rstrip("M")) for job in jobs("stage_source")]
    assert tries == [tries[0], 2 * tries[0], tries[0]]
    killed, complete = run_folders(project.folder / "results/train/gan")
    assert (killed / "out/epoch1").read_text() == "half\n"
    assert json.loads((killed / "run.json").read_text())["state"] == "interrupted"
    assert not (killed / "manifest.json").exists()
    assert verify(complete) == 2
