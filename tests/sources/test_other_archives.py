"""7z, RAR, and archives in several parts."""

import gzip
import random
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.archives import tar_bytes, zip_bytes
from support.containers import packed, stored_rar
from support.files import read_tree, write_tree
from tensormill.core.errors import UserError
from tensormill.sources.limits import SourceLimits
from tensormill.sources.parts import archives_among, open_parts
from tensormill.sources.stage import stage

FILES = {"a/1.jpg": random.Random(0).randbytes(150_000), "b/2.jpg": b"two" * 9, "b/empty": b""}
pytestmark = pytest.mark.skipif(
    not (shutil.which("7z") and shutil.which("zip")), reason="7z and zip write the real archives"
)


def cut(data, name, *endings):
    size = len(data) // len(endings) + 1
    return {name + one: data[n * size : (n + 1) * size] for n, one in enumerate(endings)}


def unpacked(parts, name=None, **limits):
    folder = write_tree(tempfile.mkdtemp(dir="."), parts)
    stage(folder / (name or min(parts)), folder / "out", SourceLimits(**limits))
    return read_tree(folder / "out/files")


def refusal(parts, name=None, **limits):
    with pytest.raises(UserError) as error:
        unpacked(parts, name, **limits)
    return str(error.value)


WHOLE = {
    "7z": lambda: packed(FILES, "x.7z", "7z", "a"),
    "rar": lambda: {"x.rar": stored_rar(FILES)},
}
SPLIT = {
    "7z volumes": lambda: packed(FILES, "x.7z", "7z", "a", "-v60k"),
    "zip volumes": lambda: packed(FILES, "x.zip", "zip", "-r", "-s", "64k"),
    "zip.001": lambda: cut(zip_bytes(FILES), "x.zip.", "001", "002", "003"),
    "tar.00": lambda: cut(tar_bytes(FILES), "x.tar.", "00", "01", "02"),
    "partaa": lambda: cut(gzip.compress(tar_bytes(FILES)), "x.tar.gz.part", "aa", "ab", "ac"),
    "tgz.aa": lambda: cut(gzip.compress(tar_bytes(FILES)), "x.tgz.", "aa", "ab", "ac"),
}


@pytest.mark.parametrize("kind", WHOLE | SPLIT)
def test_any_part_gives_the_whole_within_the_limits(kind):
    parts = (WHOLE | SPLIT)[kind]()
    for name in parts:
        assert unpacked(parts, name) == FILES
    assert "raise limits.entries" in refusal(parts, entries=2)
    assert "raise limits.unpacked_bytes" in refusal(parts, unpacked_bytes=150_000)


@pytest.mark.parametrize("kind", SPLIT)
def test_a_missing_part_is_refused(kind):
    parts = SPLIT[kind]()
    for missing in parts:
        others = {name: data for name, data in parts.items() if name != missing}
        if missing != "x.tgz.aa":  # without it, nothing says that x.tgz.ab is a part
            assert "part" in refusal(others).split(" ", 1)[1]


@pytest.mark.parametrize("kind", [*WHOLE, "7z volumes", "zip volumes"])
def test_damage_is_refused(kind):
    parts = (WHOLE | SPLIT)[kind]()
    data = bytearray(parts[min(parts)])
    data[30_000] ^= 1
    assert "is damaged" in refusal(parts | {min(parts): bytes(data)})
    assert "is damaged" in refusal(parts | {min(parts): bytes(data[:40_000])})


@pytest.mark.parametrize("flags", [["-psecret"], ["-psecret", "-mhe=on"]])
def test_a_password_is_named(flags):
    assert "password" in refusal(packed(FILES, "x.7z", "7z", "a", *flags))


def test_names_are_checked_as_in_a_zip():
    assert unpacked(packed({"猫/é.jpg": b"1"}, "x.7z", "7z", "a")) == {"猫/é.jpg": b"1"}
    assert "leads outside" in refusal({"x.rar": stored_rar({"../a": b"1"})})
    assert "password" in refusal({"x.rar": stored_rar({"a": b"1"}, flags=4)})


def test_other_files_beside_an_archive_are_no_parts():
    names = [
        "x.zip",
        "x.zip.1",
        "x.zip.md5",
        "x.zip.sig",
        "x.zip.part",
        "y.tar",
        "y.tar.gz",
        "z.r01",
    ]
    assert archives_among(names) == {name: [name] for name in ("x.zip", "y.tar", "y.tar.gz")}
    whole = {"x.zip": zip_bytes({"a": b"1"}), "x.zip.001": b"left over"}
    assert unpacked(whole) == {"a": b"1"}


@given(
    st.lists(st.binary(max_size=9), min_size=2, max_size=5), st.integers(0, 50), st.integers(0, 50)
)
def test_joined_parts_read_as_one_file(contents, start, size):
    paths = [Path(str(place)) for place in range(len(contents))]
    write_tree(".", dict(zip(paths, contents, strict=True)))
    with open_parts(paths) as file:
        file.seek(start)
        assert file.read(size) == b"".join(contents)[start : start + size]
