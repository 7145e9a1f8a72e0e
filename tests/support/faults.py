"""Seeded faults at random moments of a run. See docs/development.md.

A project goes back and forth between two versions of its inputs, so that faults also meet runs that
are replacing an earlier result.
"""

import os
import random
import re
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

from support.files import remove
from support.live_run import LiveRun, run_to_the_end
from support.project import Project, Run
from support.two_versions import result_digests
from tensormill.core.verify import verify

KILLS = int(os.environ.get("TENSORMILL_KILLS", 3))
OTHER_FAULTS = max(KILLS // 10, 1)
SEED = int(os.environ.get("TENSORMILL_SEED", 0))


class Scenario:
    """Some results hold their own absolute paths, so all its runs are in one folder."""

    def __init__(self, folder, configs, targets, env=None, check_more=lambda: None):
        self.folder, self.targets, self.env, self.check_more = folder, targets, env, check_more
        self.command = ("--cores", "4", *targets)
        self.versions = []  # each config, and what an undisturbed run makes of it
        for config in configs:
            Project(folder).configure(**config)
            self.run()
            self.versions.append((config, result_digests(folder)))
            remove(*folder.iterdir())
        assert self.versions[0][1] != self.versions[1][1]

    def run(self):
        run_to_the_end(self.folder, *self.command, env=self.env)


class Trial:
    def __init__(self, scenario, seed):
        self.folder, self.random = scenario.folder, random.Random(f"{seed} {SEED}")
        self._scenario, self._versions, self._version = scenario, scenario.versions, 0
        self.met = Counter()  # what the job that had last started was doing, at each fault
        self.robbed = set()  # folders from which the test itself has deleted a file
        remove(*self.folder.iterdir())
        Project(self.folder).configure(**self._versions[0][0])

    def endure(self, fault, times):
        while self.met.total() < times:
            # Often the run that is recovering from one fault meets the next.
            while self._disturb(fault) and self.met.total() < times and self.random.random() < 0.7:
                pass
            self._scenario.run()
            assert result_digests(self.folder) == self._versions[self._version][1]
            self._scenario.check_more()
            self.robbed.clear()
            self._version = 1 - self._version
            Project(self.folder).configure(**self._versions[self._version][0])
            if self.random.random() < 0.2:
                shutil.rmtree(self.folder / "results")
        print(f"{self.met.total()} faults and nothing wrong: {dict(self.met.most_common())}")

    def _disturb(self, fault):
        """False if the run ended first."""
        with LiveRun(self.folder, *self._scenario.command, env=self._scenario.env) as run:
            run.wait_for("\ntotal ")
            jobs = sum(Run(0, run.output).jobs.values()) - len(self._scenario.targets)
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
            if name.endswith("report.html"):  # each proof adds to it as it finishes
                assert (self.folder / name).read_text().endswith("</html>\n")
            # While a published copy is replaced, its manifest is a note that says so.
            elif ".partial" not in name and name != "published/manifest.json":
                assert digest in [digests.get(name) for _, digests in self._versions], name
        for manifest in self.folder.glob("results/**/manifest.json"):
            if manifest.parent not in self.robbed and ".tensormill" not in manifest.parts:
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
