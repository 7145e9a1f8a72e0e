import errno
import os
import random
from pathlib import Path
from threading import Event

import pytest

from tensormill.core import bulk_writer
from tensormill.core.bulk_writer import BulkWriter

DATA = random.Random(0).randbytes(700_000)


def write(files, writer=None):
    with writer or BulkWriter() as writing:
        for name, data in files.items():
            writing.write(name, memoryview(data))


def read(names):
    return {name: Path(name).read_bytes() for name in names}


def test_files_of_any_size_come_out_whole_however_the_ring_wraps(monkeypatch):
    monkeypatch.setattr(bulk_writer, "_RING_BYTES", 1 << 19)
    chance, writer = random.Random(0), BulkWriter()
    sizes = [700_000, 0, 1, 65_535, 65_536, 65_537, 1 << 19]
    for block in range(3):
        sizes += [chance.randrange(60_000, 200_000) for _ in range(50)]
        files = {f"{block}-{n}": DATA[n:][:size] for n, size in enumerate(sizes)}
        write(files, writer)
        assert read(files) == files


@pytest.mark.parametrize("size", [1, 700_000])
def test_a_leftover_is_replaced_and_no_link_is_followed(size):
    Path("left").write_bytes(bytes(800_000))
    write({"left": DATA[:size]})
    Path("link").symlink_to("left")
    with pytest.raises(OSError, match="link"):
        write({"link": bytes(size)})
    assert Path("left").read_bytes() == DATA[:size]


@pytest.fixture
def direct_writes(monkeypatch):
    """Call it with what is to open files for them, on any system."""
    monkeypatch.setattr(bulk_writer, "DIRECT", os.O_CLOEXEC)
    return lambda opener: monkeypatch.setattr(bulk_writer, "_direct_opener", opener)


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOSPC])
def test_a_refusal_of_direct_writes_is_borne_and_a_full_disk_is_not(direct_writes, number):
    tried = Event()

    def refuse(path, flags):
        os.close(os.open(path, flags))
        tried.set()
        raise OSError(number, os.strerror(number))

    def write_one():
        with BulkWriter() as writer:
            writer.write("a", memoryview(DATA))
            assert tried.wait(30)

    direct_writes(refuse)
    if number == errno.EINVAL:
        write_one()
        assert Path("a").read_bytes() == DATA
    else:
        with pytest.raises(OSError, match="No space left on device: 'a'"):
            write_one()


def test_a_stalled_disk_is_not_waited_for(direct_writes):
    moving = Event()
    direct_writes(lambda path, flags: moving.wait(30) and os.open(path, flags, 0o644))
    files = {str(number): DATA[number:] for number in range(40)}
    with BulkWriter() as writer:
        for name, data in files.items():
            writer.write(name, memoryview(data))
        assert not Path("0").exists()
        assert Path("39").read_bytes() == files["39"]
        moving.set()
    assert read(files) == files
