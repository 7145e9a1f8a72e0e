"""A user's directory, in which the real Snakemake runs in real conda envs."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from support.files import REPOSITORY
from tensormill.cli.conda import path_with_conda


@cache
def environment():
    return {**os.environ, "PATH": path_with_conda()}


@dataclass
class Run:
    status: int
    output: str

    @property
    def summary(self):
        """What follows Snakemake's own output, in a run that started jobs."""
        return self.output.rpartition("\nElapsed time: ")[2].partition("\n\n")[2]

    @property
    def jobs(self):
        """Rule -> number of jobs, from Snakemake's plan."""
        table = self.output.partition("Job stats:")[2].partition("\ntotal")[0]
        return {rule: int(count) for rule, count in re.findall(r"(?m)^(\w+) +(\d+)$", table)}


def run_command(*command, cwd=None, status=0, env=None):
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=env or environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return Run(done.returncode, done.stdout)


class Project:
    def __init__(self, folder, snakefile=REPOSITORY / "Snakefile"):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(exist_ok=True)
        self.snakefile = snakefile

    def configure(self, **sections):
        (self.folder / "config.yaml").write_text(yaml.safe_dump(sections, allow_unicode=True))

    def run(self, *arguments, status=0):
        command = [sys.executable, "-m", "snakemake", "-s", self.snakefile, "--cores", "8"]
        return run_command(*command, *arguments, cwd=self.folder, status=status)

    def planned(self, target="prep_bin"):
        """The rules, the target aside, that a run would now start."""
        return set(self.run(target, "-n").jobs) - {target}

    def result(self, dataset="val", recipe="tresnet"):
        return self.folder / "results" / "images" / dataset / recipe


def copy_workflow(folder):
    for name in ("rules", "scripts", "envs", "profiles"):
        shutil.copytree(REPOSITORY / name, folder / name)
    return Path(shutil.copy(REPOSITORY / "Snakefile", folder))
