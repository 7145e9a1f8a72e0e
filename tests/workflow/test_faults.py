"""Seeded faults at random moments of a run with most stages. See docs/development.md.

A project goes back and forth between two versions of its inputs, so that faults also meet runs that
are replacing an earlier result.
"""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import pytest

from support.live_run import LiveRun, run_to_the_end
from support.project import Project, Run
from support.two_versions import TARGETS, result_digests, write_version
from tensormill.core.atomic import remove
from tensormill.core.verify import verify

pytestmark = pytest.mark.workflow

KILLS = int(os.environ.get("TENSORMILL_KILLS", 3))
OTHER_FAULTS = max(KILLS // 10, 1)
SEED = int(os.environ.get("TENSORMILL_SEED", 0))
COMMAND = ("--cores", "4", *TARGETS)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Some results hold their own absolute paths, so all runs are in one place."""
    return tmp_path_factory.mktemp("project")


@pytest.fixture
def folder(place, versions):
    yield place
    remove(*place.iterdir())


@pytest.fixture(scope="module")
def versions(tmp_path_factory, place):
    """For each version, its config and what an undisturbed run makes of it."""
    made = []
    for version in (0, 1):
        config = write_version(tmp_path_factory.mktemp("inputs"), version)
        Project(place).configure(**config)
        run_to_the_end(place, *COMMAND)
        made.append((config, result_digests(place)))
        remove(*place.iterdir())
    assert made[0][1] != made[1][1]
    return made


class Trial:
    def __init__(self, folder, versions, seed):
        self.folder, self.random = folder, random.Random(f"{seed} {SEED}")
        self._versions, self._version = versions, 0
        self.met = Counter()  # what the job that had last started was doing, at each fault
        self.robbed = set()  # folders from which the test itself has deleted a file
        Project(folder).configure(**versions[0][0])

    def endure(self, fault, times):
        while self.met.total() < times:
            # Often the run that is recovering from one fault meets the next.
            while self._disturb(fault) and self.met.total() < times and self.random.random() < 0.7:
                pass
            run_to_the_end(self.folder, *COMMAND)
            assert result_digests(self.folder) == self._versions[self._version][1]
            self.robbed.clear()
            self._version = 1 - self._version
            Project(self.folder).configure(**self._versions[self._version][0])
            if self.random.random() < 0.2:
                shutil.rmtree(self.folder / "results")
        print(f"{self.met.total()} faults and nothing wrong: {dict(self.met.most_common())}")

    def _disturb(self, fault):
        """False if the run ended first."""
        with LiveRun(self.folder, *COMMAND) as run:
            run.wait_for("\ntotal ")
            jobs = sum(Run(0, run.output).jobs.values()) - len(TARGETS)
            run.wait_for("\nJob ", self.random.randint(1, max(jobs, 0) + 1))
            time.sleep(self.random.expovariate(6))
            if run.process.poll() is not None:
                assert run.wait() == 0, run.output
                return False
            self.met[run.output.rpartition("\nJob ")[2].split()[1]] += 1
            fault(run, self)
        self._assert_nothing_partial()
        return True

    def _assert_nothing_partial(self):
        for name, digest in result_digests(self.folder).items():
            # While a published copy is replaced, its manifest is a note that says so.
            if ".partial" not in name and name != "published/manifest.json":
                assert digest in [digests.get(name) for _, digests in self._versions], name
        for manifest in self.folder.glob("results/**/manifest.json"):
            if manifest.parent not in self.robbed and ".partial" not in str(manifest):
                verify(manifest.parent)


def kill(run, _):
    run.kill()


def press_ctrl_c(run, _):
    run.signal_all(signal.SIGINT)
    run.wait()
    # Python's own start-up may still print a traceback, but none of our modules may.
    assert not re.search(r'File "\S*/scripts/tensormill/\w+/', run.output), run.output


def kill_and_delete_records(run, trial):
    run.kill()
    shutil.rmtree(trial.folder / ".snakemake")


def kill_and_delete_a_tensor(run, trial):
    run.kill()
    with suppress(IndexError):
        tensor = trial.random.choice(sorted(trial.folder.rglob("*.bin")))
        tensor.unlink()
        trial.robbed.update(tensor.parents)


def fill_the_disk(run, trial):
    ballast = trial.folder / "ballast"
    with suppress(OSError), ballast.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    run.wait()
    ballast.unlink()


def test_kills(folder, versions):
    Trial(folder, versions, "kills").endure(kill, KILLS)


@pytest.mark.parametrize("fault", [press_ctrl_c, kill_and_delete_records, kill_and_delete_a_tensor])
def test_other_faults(folder, versions, fault):
    Trial(folder, versions, fault.__name__).endure(fault, OTHER_FAULTS)


def test_a_full_disk(folder, versions):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", folder]).returncode:
        pytest.skip("a small disk needs the right to mount one")
    try:
        Trial(folder, versions, "disk").endure(fill_the_disk, OTHER_FAULTS)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
