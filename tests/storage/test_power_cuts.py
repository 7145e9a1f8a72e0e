"""Downloads and unpacked copies, after the power has gone."""

import random
from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.files import read_tree
from support.power_cut import mounted_disk
from tensormill.packed.anywhere import stage_location
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location
from tensormill.sources.remote.download import Download
from tensormill.sources.remote.fetch import fetch, look
from tensormill.sources.remote.settings import Storage
from tensormill.sources.staged import data_root

FILES = {"a": b"small", "b/c": b"small too", "large": random.Random(0).randbytes(250_000)}


@pytest.fixture
def prefix(s3, bucket):
    for name, data in FILES.items():
        s3.put(bucket, f"data/{name}", data)
    return Location.of(f"s3://{bucket}/data/")


def test_a_download_and_an_unpacked_copy_survive(prefix, tmp_path):
    Path("a.zip").write_bytes(zip_bytes(FILES))
    with mounted_disk(tmp_path) as disk:
        fetch(prefix, disk.path / "download", SourceLimits(), Storage())
        stage_location(Location("a.zip"), disk.path / "staged", SourceLimits(), Storage())

        disk.cut_power()

        assert Download(disk.path / "download").is_intact()
        assert read_tree(disk.path / "download/files") == FILES
        assert read_tree(data_root(disk.path / "staged")) == FILES


@pytest.mark.parametrize("lines_left", [0, 1])
def test_a_download_that_lost_its_journal_and_files_is_fetched_again(prefix, lines_left):
    version = look(prefix, SourceLimits(), Storage())
    download = Download(Path("download"))
    fetch(prefix, download.folder, SourceLimits(), Storage(), version)
    lines = download.journal.read_bytes().splitlines(keepends=True)
    download.journal.write_bytes(b"".join(lines[:lines_left]))
    (download.files / "large").write_bytes(b"")

    fetch(prefix, download.folder, SourceLimits(), Storage(), version)

    assert read_tree(download.files) == FILES
