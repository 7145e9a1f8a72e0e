import errno
import os
import time
from pathlib import Path

import numpy as np
import pytest

from tensormill.core import bulk_writer
from tensormill.core.bulk_writer import BulkWriter

DATA = np.random.default_rng(0).bytes(700_000)


@pytest.fixture
def opened_directly(monkeypatch):
    paths, opener = [], bulk_writer._direct_opener
    monkeypatch.setattr(
        bulk_writer, "_direct_opener", lambda path, flags: paths.append(path) or opener(path, flags)
    )
    return paths


def test_files_of_any_size_come_out_whole():
    writer = BulkWriter()
    for size in (700_000, 0, 1, 65_535, 65_536, 65_537, 602_112):
        writer.write(f"{size}", memoryview(DATA[:size]))
        assert Path(f"{size}").read_bytes() == DATA[:size]


def test_nothing_is_overwritten():
    Path("taken").write_bytes(b"mine")
    with pytest.raises(FileExistsError):
        BulkWriter().write("taken", memoryview(DATA))
    assert Path("taken").read_bytes() == b"mine"


def test_a_filesystem_that_refuses_direct_writes_after_making_the_file(monkeypatch):
    def refuse(path, flags):
        os.close(os.open(path, flags))
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(bulk_writer, "_direct_opener", refuse)
    BulkWriter().write("a", memoryview(DATA))
    assert Path("a").read_bytes() == DATA


@pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="only Linux writes past the cache")
@pytest.mark.parametrize(("busy_share", "direct"), [(0.9, 300), (0.1, 96)])
def test_a_slow_disk_is_tried_ever_more_rarely(monkeypatch, opened_directly, busy_share, direct):
    monkeypatch.setattr(bulk_writer, "_DIRECT", os.O_CLOEXEC)  # whatever this disk allows
    monkeypatch.setattr(bulk_writer, "_clocks", lambda: (t := time.time(), t * busy_share))
    writer = BulkWriter()
    for number in range(300):
        writer.write(f"{number}", memoryview(DATA[:65_536]))
    assert len(opened_directly) == direct
