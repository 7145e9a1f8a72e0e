import bz2
import gzip
import lzma
import random
import shutil
import stat
import struct
import subprocess
import tarfile
import tempfile
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.archives import raw_zip, tar_bytes, zip_bytes
from support.files import read_tree, sha256, write_tree
from tensormill.core.errors import UserError
from tensormill.core.ownership import work_folder
from tensormill.sources.limits import SourceLimits
from tensormill.sources.readers import zstd
from tensormill.sources.stage import stage
from tensormill.sources.staged import data_root

FILES = {"cat/1.jpg": random.Random(1).randbytes(1500), "dog/2.jpg": b"two" * 400, "empty": b""}
PACKERS = {
    "stored zip": lambda files: zip_bytes(files, zipfile.ZIP_STORED),
    "zip": zip_bytes,
    "bzip2 zip": lambda files: zip_bytes(files, zipfile.ZIP_BZIP2),
    "lzma zip": lambda files: zip_bytes(files, zipfile.ZIP_LZMA),
    "zstd zip": lambda files: raw_zip(
        {name.encode(): data for name, data in files.items()}, method=93, compress=zstd.compress
    ),
    "tar": tar_bytes,
    "tar.gz": lambda files: gzip.compress(tar_bytes(files), mtime=0),
    "tar.bz2": lambda files: bz2.compress(tar_bytes(files)),
    "tar.xz": lambda files: lzma.compress(tar_bytes(files)),
    "tar.zst": lambda files: zstd.compress(
        tar_bytes(files), options={zstd.CompressionParameter.checksum_flag: 1}
    ),
}


def unpacked(data, inside=None, digests=(), encoding=None, **limits):
    """The name says zip whatever the content, since content is what counts."""
    out = Path(tempfile.mkdtemp(dir="."))
    Path("in.zip").write_bytes(data)
    try:
        with work_folder(out, None) as built:
            stage(Path("in.zip"), built, SourceLimits(**limits), digests, encoding)
    except UserError:
        assert list(out.iterdir()) == []
        raise
    return read_tree(data_root(out, inside))


def refusal(data, **options):
    with pytest.raises(UserError, match=r"in\.zip") as error:
        unpacked(data, **options)
    return str(error.value)


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("top", ["", "./", "val/"])
def test_every_format_gives_the_same_files(kind, top):
    assert unpacked(PACKERS[kind]({top + name: data for name, data in FILES.items()})) == FILES


@pytest.mark.skipif(not shutil.which("7z"), reason="7z writes the real Deflate64 stream")
def test_deflate64():
    # A repeat 40 kB back is out of plain Deflate's reach.
    files = FILES | {"far": random.Random(2).randbytes(40_000) * 3, "zeros": bytes(3_000_000)}
    command = ["7z", "a", "-tzip", "-mm=Deflate64", "../made.zip", "."]
    subprocess.run(command, cwd=write_tree("data", files), check=True, capture_output=True)
    far = zipfile.ZipFile("made.zip").getinfo("far")
    assert (far.compress_type, far.compress_size < 50_000) == (9, True)
    data = bytearray(Path("made.zip").read_bytes())
    assert unpacked(data) == files
    data[far.header_offset + 5000] ^= 1
    assert "damaged" in refusal(data)


def test_zip64(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
        data = zip_bytes(FILES)
    assert b"PK\6\6" in data
    assert unpacked(data) == FILES


@pytest.mark.parametrize("pack", [tar_bytes, zip_bytes])
def test_per_class_tars_become_class_folders(pack):
    outer = {
        "n01.tar": tar_bytes({"a.JPEG": b"a"}),
        "n02.tar.gz": gzip.compress(
            tar_bytes({"n02/b.JPEG": b"b", "deeper.tar": tar_bytes(FILES)})
        ),
        "model.pth.tar": b"not a tar",
    }
    assert unpacked(pack(outer)) == {
        "n01/a.JPEG": b"a",
        "n02/b.JPEG": b"b",
        "n02/deeper.tar": tar_bytes(FILES),
        "model.pth.tar": b"not a tar",
    }


def test_a_truncated_inner_tar_is_named():
    outer = tar_bytes({"n01.tar": tar_bytes(FILES)[:2048]})
    assert "n01.tar in in.zip is truncated" in refusal(outer)


def test_joined_tars_lose_nothing():
    assert unpacked(tar_bytes({"a": b"1"}) + tar_bytes({"b": b"2"})) == {"a": b"1", "b": b"2"}


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("gbk", "数据/狗 1.jpg"),
        ("gbk", "誠/淺.jpg"),  # 淺 ends in the byte of a backslash
        ("utf-8", "数据/狗 1.jpg"),
        ("utf-8", "café/1.jpg"),
        ("utf-8", "кот/1.jpg"),
        ("cp437", "Müller/café.jpg"),
    ],
)
def test_unflagged_names(encoding, name):
    files = {name: b"1", "z": b"2"}
    windows_names = {n.replace("/", "\\").encode(encoding): data for n, data in files.items()}
    assert unpacked(raw_zip(windows_names)) == files
    assert unpacked(tar_bytes(files, format=tarfile.GNU_FORMAT, encoding=encoding)) == files


def test_names_share_one_encoding_which_is_announced_once(capfd):
    files = {"猫/1.jpg": b"1", "狗/1.jpg": b"2"}  # in GBK, the first is valid UTF-8
    assert unpacked(raw_zip({name.encode("gbk"): data for name, data in files.items()})) == files
    [notice] = [line for line in capfd.readouterr().err.splitlines() if "read as" in line]
    assert "gb18030 (猫, 狗)" in notice
    assert "`encoding`" in notice


def test_names_that_are_valid_utf8_are_utf8_unless_stated(capfd):
    data = raw_zip({"è.jpg".encode(): b"1"})
    assert unpacked(data) == {"è.jpg": b"1"}
    assert "read as" not in capfd.readouterr().err
    assert unpacked(data, encoding="gbk") == {"猫.jpg": b"1"}


def test_a_stated_encoding_wins():
    data = raw_zip({"ねこ.jpg".encode("cp932"): b"1"})
    assert unpacked(data, encoding="cp932") == {"ねこ.jpg": b"1"}
    assert "not in utf-8" in refusal(data, encoding="utf-8")


def test_the_unicode_path_field_wins():
    raw, name = "ねこ.jpg".encode("cp932"), "ねこ.jpg".encode()
    field = struct.pack("<2HBL", 0x7075, 5 + len(name), 1, zlib.crc32(raw)) + name
    assert unpacked(raw_zip({raw: b"1"}, extra=field)) == {"ねこ.jpg": b"1"}


def test_macos_litter_does_not_hide_the_top_folder(capfd):
    litter = {"__MACOSX/val/._a.jpg": b"x", "val/._a.jpg": b"x", ".DS_Store": b"x"}
    assert unpacked(zip_bytes({"val/a.jpg": b"1"} | litter)) == {"a.jpg": b"1"}
    assert "left out system file: 3" in capfd.readouterr().err


def test_inside_works_with_or_without_the_top_folder():
    data = zip_bytes({"top/train/a": b"1", "top/val/b": b"2"})
    assert unpacked(data, "val") == unpacked(data, "top/val") == {"b": b"2"}
    with pytest.raises(UserError, match="Did you mean 'val'"):
        unpacked(data, "vall")


def test_links_inside_the_archive_work():
    links = {"b": (tarfile.LNKTYPE, "d/a"), "c": (tarfile.SYMTYPE, "d/a")}
    assert unpacked(tar_bytes({"d/a": b"1"} | links)) == dict.fromkeys(["d/a", "b", "c"], b"1")


@pytest.mark.parametrize(
    "data",
    [
        raw_zip({b"../out": b"x"}),
        raw_zip({b"a\\..\\..\\out": b"x"}),
        raw_zip({b"C:\\out": b"x"}),
        raw_zip({b"link": b"../.."}, mode=stat.S_IFLNK),
        tar_bytes({"/out": b"x"}),
        tar_bytes({"link": (tarfile.SYMTYPE, ".."), "other/out": b"x"}),
        tar_bytes({"link": (tarfile.LNKTYPE, "../../in.zip")}),
        tar_bytes({"a/b": (tarfile.SYMTYPE, ".."), "c": (tarfile.SYMTYPE, "a/b/..")}),
        tar_bytes({"n.tar": tar_bytes({"../../out": b"x"})}),
    ],
    ids=lambda _: "",
)
def test_entries_may_not_leave_the_folder(data):
    assert "leads outside its folder" in refusal(data)
    assert list(Path().rglob("out")) == []


def test_one_entry_never_overwrites_another():
    assert unpacked(tar_bytes([("a", b"1"), ("./a", b"1")])) == {"a": b"1"}
    assert "two different entries at a" in refusal(tar_bytes([("a", b"1"), ("./a", b"2")]))
    assert "two different entries" in refusal(tar_bytes({"a": b"1", "a/b": b"2"}))
    assert "two different entries" in refusal(tar_bytes({"a": (tarfile.SYMTYPE, "c"), "a/b": b"2"}))


@pytest.mark.parametrize("kind", PACKERS)
def test_a_cut_anywhere_is_refused(kind):
    data = PACKERS[kind](FILES)
    end = len(data.rstrip(b"\0")) if kind == "tar" else len(data)
    # A tar that is cut between two members looks whole to tarfile.
    for length in {*range(512, end, 512), 600, end - 1}:
        assert "truncated" in refusal(data[:length]), length


@settings(max_examples=400)
@given(st.sampled_from([kind for kind in PACKERS if kind != "tar"]), st.data())
def test_a_flipped_bit_never_gives_other_content(kind, draw):
    data = bytearray(PACKERS[kind](FILES))
    data[draw.draw(st.integers(0, len(data) - 1))] ^= 1 << draw.draw(st.integers(0, 7))
    try:
        files = unpacked(data)
    except UserError:
        return
    assert files == FILES


def test_a_garbled_tar_header_is_not_the_end():
    data = bytearray(tar_bytes(FILES))
    data[2048] ^= 1
    assert "no valid tar header at byte 2,048" in refusal(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (zip_bytes(FILES, zipfile.ZIP_STORED).replace(b"two", b"twO", 1), "bad CRC in dog/2.jpg"),
        (raw_zip({b"a": b"1"}, flags=1), "password"),
        (raw_zip({b"a": b"1"}, method=98), "method 98"),
        (b"\n<!DOCTYPE html><title>Sign in", "web page"),
        (b"version https://git-lfs.example/spec", "Git LFS"),
        (b"7z\xbc\xaf\x27\x1c", "is damaged"),
        (b"", "is empty"),
        (gzip.compress(b"text " * 400), "no tar archive"),
        (raw_zip({b"d/" * 70 + b"a": b"1"}), "64 folders deep"),
        (raw_zip({b"n" * 300: b"1"}), "name too long"),
        (tar_bytes({"n" * 2_000_000: b"1"}), "a tar header claims"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(data, cause):
    assert cause in refusal(data)


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_limits(kind):
    data = PACKERS[kind](FILES)
    assert unpacked(data, entries=3, unpacked_bytes=2700) == FILES
    assert "raise limits.entries" in refusal(data, entries=2)
    assert "raise limits.unpacked_bytes" in refusal(data, unpacked_bytes=2699)


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_more_than_the_disk_holds_is_refused(kind):
    size = shutil.disk_usage(".").total + 1
    if kind == "zip":
        field = struct.pack("<2HQ", 1, 8, size)
        data = raw_zip({b"a": b"12345"}, extra=field, compress=lambda _: b"1")
        data = data.replace(struct.pack("<2L", 1, 5), struct.pack("<2L", 1, 0xFFFFFFFF))
    else:
        header = tarfile.TarInfo("a")
        header.size = size
        data = gzip.compress(header.tobuf() + bytes(1 << 17))
    assert "Free some space" in refusal(data, unpacked_bytes=size)


def test_an_entry_larger_than_it_claims_is_stopped_early():
    data = raw_zip({b"a": b"small"}, method=12, compress=lambda _: bz2.compress(bytes(60 << 20)))
    tracemalloc.start()
    try:
        assert "bad CRC" in refusal(data)
        assert tracemalloc.get_traced_memory()[1] < 30 << 20  # far from all of it was expanded
    finally:
        tracemalloc.stop()


def test_sha256():
    data = zip_bytes(FILES)
    assert f"not {'0' * 64}" in refusal(data, digests=["0" * 64])
    assert unpacked(data, digests=[sha256("in.zip")]) == FILES
