"""An archive that is read in place must give what unpacking it gives, or the same refusal."""

import gzip
import os
import pickle
import random
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.archives import raw_zip, tar_bytes, zip_bytes
from support.files import read_tree
from support.power_cut import mounted_disk
from tensormill.core.errors import UserError
from tensormill.sources import archive_index
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage
from tensormill.sources.tree import open_tree

CAT, DOG = random.Random(1).randbytes(1500), b"dog" * 400
FILES = {"cat/1.jpg": CAT, "dog/2.JPG": DOG, "labels.txt": b"1.jpg 0"}
PACKERS = {
    "stored zip": lambda files: zip_bytes(files, zipfile.ZIP_STORED),
    "zip": zip_bytes,
    "tar": tar_bytes,
}


def staged(data=None, in_place=r"\.jpg", **limits):
    out = Path(tempfile.mkdtemp(dir="."))
    if data is not None:
        Path("in.zip").write_bytes(data)
    stage(Path("in.zip"), out, SourceLimits(**limits), in_place=in_place)
    return out


def content(folder, inside=None):
    tree = pickle.loads(pickle.dumps(open_tree(folder, inside)))  # as a worker process gets it
    return {name: tree.read(name) if kind == "file" else kind for name, kind in tree.list()}


def outcome(data, in_place, **limits):
    try:
        return content(staged(data, in_place, **limits))
    except UserError as error:
        return str(error)


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("top", ["", "./", "val/"])
def test_samples_stay_in_the_archive_and_other_files_are_unpacked(kind, top):
    folder = staged(PACKERS[kind]({top + name: data for name, data in FILES.items()}))
    assert content(folder) == FILES | {"cat": "folder", "dog": "folder"}
    assert content(folder, "cat") == {"1.jpg": CAT}
    assert list(read_tree(folder / "files").values()) == [FILES["labels.txt"]]


@pytest.mark.parametrize("outer", ["tar", "stored zip"])
def test_imagenets_tar_of_tars(outer):
    inner = {"n01.tar": tar_bytes({"1.jpg": CAT}), "n02.tar": tar_bytes({"2.jpg": DOG})}
    folder = staged(PACKERS[outer](inner))
    assert content(folder) == {"n01": "folder", "n02": "folder", "n01/1.jpg": CAT, "n02/2.jpg": DOG}
    assert read_tree(folder / "files") == {}


@pytest.mark.parametrize("outer", ["tar", "stored zip"])
@pytest.mark.parametrize("kept", [600, 2000, 2100, 3000])
def test_an_inner_tar_that_is_cut_short_is_named(outer, kept):
    cut = tar_bytes({"1.jpg": CAT, "2.jpg": DOG})[:kept]
    data = PACKERS[outer]({"n01.tar": cut, "n02.tar": tar_bytes({"3.jpg": CAT * 5})})
    assert "n01.tar in in.zip" in outcome(data, r"\.jpg")


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(tar_bytes(FILES), mtime=0),
        zip_bytes(FILES, zipfile.ZIP_LZMA),
        zip_bytes({"cat.tar": tar_bytes({"1.jpg": CAT}), "dog.tar": tar_bytes({"2.JPG": DOG})}),
        tar_bytes({"cat.tar.gz": gzip.compress(tar_bytes({"1.jpg": CAT})), "dog/2.JPG": DOG}),
        tar_bytes({"dog/2.JPG": DOG, "cat.jpg": CAT, "cat/1.jpg": (tarfile.SYMTYPE, "../cat.jpg")}),
    ],
    ids=["tar.gz", "lzma", "deflated tars", "one inner tar.gz", "a symbolic link"],
)
def test_what_cannot_be_read_in_place_is_unpacked(data):
    assert content(staged(data)).items() >= {"cat/1.jpg": CAT, "dog/2.JPG": DOG}.items()


def test_a_large_sample_is_unpacked(monkeypatch):
    monkeypatch.setattr(archive_index, "LARGEST_ENTRY", len(DOG))
    folder = staged(zip_bytes(FILES))
    assert set(read_tree(folder / "files")) == {"cat/1.jpg", "labels.txt"}
    assert content(folder)["dog/2.JPG"] == DOG


def test_names_in_gbk():
    assert content(staged(raw_zip({"金鱼和鲨鱼的照片.jpg".encode("gbk"): CAT}))) == {
        "金鱼和鲨鱼的照片.jpg": CAT
    }


_PARTS = st.sampled_from(["a", "b", "a.jpg", "B.JPG", ".", "..", ".hidden", "__MACOSX", "._a.jpg"])
_NAMES = st.builds(str.join, st.sampled_from("//\\"), st.lists(_PARTS, min_size=1, max_size=3))
_CONTENTS = st.sampled_from([b"", b"one", DOG])
_OTHERS = st.tuples(st.sampled_from([tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE]), _NAMES)


@settings(max_examples=300)
@given(st.lists(st.tuples(_NAMES, _CONTENTS | _CONTENTS | _OTHERS), min_size=1, max_size=5))
@example([("a.jpg", b"one"), ("a.jpg", DOG)])
@example([("a.jpg", b"one"), ("a.jpg/b", DOG)])
@example([("a.jpg", b"one"), ("b", (tarfile.LNKTYPE, "a.jpg"))])
@example([("a/a.jpg", b"one"), ("a.jpg", DOG)])
def test_any_entries_give_what_unpacking_gives(entries):
    files = {name: data for name, data in entries if isinstance(data, bytes)}
    for data in (tar_bytes(entries), zip_bytes(files)):
        assert outcome(data, r"\.jpg") == outcome(data, None)


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("limit", [{"entries": 2}, {"unpacked_bytes": 2000}])
def test_the_limits_hold(kind, limit):
    assert f"raise limits.{next(iter(limit))}" in outcome(PACKERS[kind](FILES), r"\.jpg", **limit)


@pytest.mark.parametrize("kind", PACKERS)
def test_damage_is_refused_wherever_unpacking_refuses_it(kind):
    whole, chance = PACKERS[kind](FILES), random.Random(0)
    used, refused = len(whole.rstrip(b"\0")), 0
    for place in chance.sample(range(used), 60):
        flipped = whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]
        for data in (flipped, whole[:place]):
            unpacked, in_place = outcome(data, None), outcome(data, r"\.jpg")
            refused += isinstance(unpacked, str)
            assert "in.zip" in in_place if isinstance(unpacked, str) else in_place == unpacked
    assert refused > 60


@pytest.mark.parametrize("kind", PACKERS)
def test_a_new_archive_changes_only_the_states_of_its_changed_samples(kind):
    before = open_tree(staged(PACKERS[kind](FILES)), None)
    after = open_tree(
        staged(PACKERS[kind]({"new.jpg": DOG} | FILES | {"cat/1.jpg": CAT[::-1]})), None
    )
    assert before.state("dog/2.JPG") == after.state("dog/2.JPG")
    assert before.state("cat/1.jpg") != after.state("cat/1.jpg")


def test_an_archive_that_changes_or_goes_is_not_read():
    folder = staged(tar_bytes(FILES))
    Path("in.zip").write_bytes(tar_bytes({"new.jpg": DOG} | FILES))
    os.utime("in.zip", (1, 1))
    with pytest.raises(UserError, match=r"in\.zip has just changed"):
        content(folder)
    Path("in.zip").unlink()
    with pytest.raises(UserError, match=r"in\.zip: No such file"):
        content(folder)


@pytest.mark.parametrize("room", [0, 20_000])
def test_a_full_disk_under_the_index_is_named(room, tmp_path):
    Path("in.zip").write_bytes(zip_bytes({f"{number}.jpg": DOG for number in range(2000)}))
    with mounted_disk(tmp_path, megabytes=2) as disk:
        out = disk.path / "out"
        (out / "spare").mkdir(parents=True)
        (disk.path / "room").write_bytes(bytes(room))
        with suppress(OSError), (disk.path / "ballast").open("wb") as ballast:
            for offset in range(0, 2**21, 1024):
                os.posix_fallocate(ballast.fileno(), offset, 1024)
        (out / "spare").rmdir()
        (disk.path / "room").unlink()

        with pytest.raises(UserError, match=r"index\.sqlite: No space left on device"):
            stage(Path("in.zip"), out, SourceLimits(), in_place=r"\.jpg")


def test_an_index_that_is_damaged_in_its_middle_is_named():
    folder = staged(zip_bytes({f"{number}.jpg": DOG for number in range(500)}))
    index = folder / archive_index.INDEX
    index.write_bytes(index.read_bytes()[:8192].ljust(index.stat().st_size, b"\xff"))
    with pytest.raises(UserError, match="is gone or damaged"):
        content(folder)
