"""Which files in logs/ and benchmarks/ are ours, after a kill or a copy of the project."""

import os
import shutil
import time
from datetime import datetime
from pathlib import Path

import pytest

from support.files import write_tree
from tensormill.plan.logs import LogGuard

LOG = Path("logs/train/t.log")
TWIN = "logs/train/.tensormill/t.log"
BENCHMARK = Path("benchmarks/scores/s.tsv")
TIMES = b"s\th:m:s\tmax_rss\tio_in\n3.99\t0:00:03\t37.74\tNA\n"


def snakemake_ran(start, end):
    name = datetime.fromtimestamp(start).strftime("%Y-%m-%dT%H%M%S.%f.snakemake.log")
    text = f"[{time.ctime(start)}]\nJob 1: Training t\n[{time.ctime(end)}]\n"
    write_tree(".snakemake/log", {name: text.encode()})


def kept_by_next_run():
    snakemake_ran(time.time(), time.time())
    guard = LogGuard(Path("logs"))
    guard.guard(LOG)
    guard.guard(BENCHMARK)
    return sorted(path.read_bytes() for path in Path().rglob("*.kept-*"))


@pytest.fixture(autouse=True)
def _an_unrecorded_run_an_hour_ago(_in_tmp_path):
    snakemake_ran(time.time() - 3660, time.time() - 3600)


@pytest.mark.parametrize("twin", [b"starting\n", b"starting\nepoch 1\n"])
def test_a_killed_runs_files_are_ours_whatever_their_dates(twin):
    write_tree(".", {str(LOG): b"starting\n", TWIN: twin, str(BENCHMARK): TIMES})
    assert kept_by_next_run() == []


def test_what_the_user_adds_to_them_is_kept():
    mine = {str(LOG): b"starting\nmy note\n", str(BENCHMARK): TIMES + b"on the old disk\n"}
    write_tree(".", mine | {TWIN: b"starting\n"})
    assert kept_by_next_run() == sorted(mine.values())


def test_an_earlier_releases_log_is_known_by_its_date():
    write_tree(".", {str(LOG): b"starting\n"})
    os.utime(LOG, (time.time() - 3630,) * 2)
    assert kept_by_next_run() == []


def test_a_copy_that_dates_snakemakes_log_last_loses_no_file():
    write_tree(".", {str(LOG): b"my notes"})
    shutil.move(".snakemake", "original")
    shutil.copytree("original", ".snakemake", copy_function=shutil.copyfile)
    assert kept_by_next_run() == [b"my notes"]
