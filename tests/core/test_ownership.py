import json
import os
from pathlib import Path

import pytest

from support.files import read_tree, write_tree
from support.power_cut import mounted_disk
from tensormill.core.errors import UserError
from tensormill.core.ownership import (
    OwnedFolder,
    discard,
    reset_folder,
    result_folder,
    work_folder,
)

OUT = Path("out")


def install(files, stage="scores"):
    with result_folder(OUT, stage) as built:
        write_tree(built, files)


def unpack(files, *folders, **options):
    with work_folder(OUT, "", **options) as built:
        write_tree(built, files)
        for folder in folders:
            (built / folder).mkdir(parents=True)


def test_our_files_are_replaced_and_the_others_stay():
    install({"a": b"1", "old/b": b"2"})
    write_tree(OUT, {"mine": b"m", "theirs/c": b"t"})
    install({"a": b"3", "new/b": b"4"})
    assert read_tree(OUT) == {"a": b"3", "new/b": b"4", "mine": b"m", "theirs/c": b"t"}
    assert not (OUT / "old").exists()


@pytest.mark.parametrize("mine", ["b", "b/inside", "sub", "sub/stray", "sub/c"])
def test_a_file_in_the_way_is_refused_with_nothing_changed(mine):
    install({"a": b"1"})
    write_tree(OUT, {mine: b"mine"})
    with pytest.raises(UserError, match="did not write"):
        install({"a": b"2", "b": b"2", "sub/c": b"2"})
    assert read_tree(OUT) == {"a": b"1", mine: b"mine"}


def test_an_edited_file_is_the_users(capfd):
    install({"a": b"1", "b": b"1"})
    write_tree(OUT, {"a": b"tuned"})
    with pytest.raises(UserError, match=r"a \(edited\)"):
        install({"a": b"2"})
    install({"b": b"2"})
    assert "out/a has been edited, so it is left alone" in capfd.readouterr().err
    assert read_tree(OUT) == {"a": b"tuned", "b": b"2"}


def test_a_name_that_was_once_ours_is_not_ours_for_ever():
    unpack({"a": b"1"})
    unpack({"b": b"1"})
    write_tree(OUT, {"a": b"mine"})
    OwnedFolder(OUT).clear()
    assert read_tree(OUT) == {"a": b"mine"}


def test_another_stages_files_are_not_ours():
    install({"a": b"1"}, "weights")
    with pytest.raises(UserError, match="did not write"):
        install({"a": b"2"})


def test_nothing_is_deleted_through_a_link():
    unpack({"files/a": b"1"})
    os.rename("out/files", "elsewhere")
    os.symlink("../elsewhere", "out/files")
    OwnedFolder(OUT).clear()
    assert read_tree("elsewhere") == {"a": b"1"}


def test_an_archives_empty_folder_goes_with_it():
    unpack({"files/cat/1": b""}, "files/dog")
    unpack({"files/cat/1": b""})
    assert os.listdir("out/files") == ["cat"]


def test_strays_stay_only_where_they_are_allowed_and_keep_no_class_alive(capfd):
    unpack({"files/cat/1": b"", "files/dog/1": b""})
    write_tree(OUT, {"files/cat/labels.cache": b"c", "files/dog/.DS_Store": b"d"})
    with pytest.raises(UserError, match=r"way: files/cat/labels.cache\."):
        unpack({"files/cat/1": b"", "files/dog/1": b""})
    unpack({"files/cat/2": b"", "files/dog/1": b""}, keep_strays=True)
    assert "also holds files/cat/labels.cache" in capfd.readouterr().err
    assert sorted(os.listdir("out/files/cat")) == ["2", "labels.cache"]
    with pytest.raises(UserError, match=r"way: files/dog/.DS_Store\."):
        unpack({"files/cat/2": b""}, keep_strays=True)


@pytest.mark.parametrize("moves", [0, 1])
def test_a_crash_between_two_files_leaves_all_of_them_ours(monkeypatch, moves):
    install({"a": b"1", "b": b"1"})
    allowed, replace = [None] * moves, Path.replace

    def dying(path, target):
        if target.parent == OUT:
            allowed.pop()
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        with pytest.raises(IndexError):
            install({"a": b"2", "b": b"2"})
    with (OUT / ".tensormill/scores-files.jsonl").open("a") as record:
        record.write('{"cut sho')
    install({"c": b"3"})
    assert read_tree(OUT) == {"c": b"3"}


def test_a_step_of_the_first_release_owns_what_is_older_than_its_receipt():
    write_tree(OUT, {"files/a": b"1", "source.json": b"{}"})
    write_tree(OUT, {"receipt.json": json.dumps({"fingerprint": "f"}).encode()})
    later = (OUT / "receipt.json").stat().st_mtime + 1
    os.utime(write_tree(OUT, {"files/mine": b"m"}) / "files/mine", (later, later))
    OwnedFolder(OUT).clear()
    assert read_tree(OUT) == {"files/mine": b"m"}


@pytest.mark.parametrize("receipt", [b'{"shop": "grocer", "fingerprint": 1}', b"[]", b"x"])
def test_a_users_receipt_vouches_for_nothing(receipt):
    files = {"a": b"1", "receipt.json": receipt}
    OwnedFolder(write_tree(OUT, files)).clear()
    assert read_tree(OUT) == files


def test_whole_folders_are_deleted_only_where_they_are_ours():
    write_tree(OUT, {"a": b"1"})
    with pytest.raises(ValueError, match="outside"):
        discard(OUT)
    with pytest.raises(UserError, match="not made by tensormill"):
        reset_folder(OUT)
    reset_folder(Path("conda"))
    reset_folder(write_tree("conda", {"half": b""}))
    assert (read_tree(OUT), read_tree("conda")) == ({"a": b"1"}, {})


@pytest.mark.parametrize("count", [2, 150])
def test_a_result_is_whole_after_a_power_cut(tmp_path, count):
    files = {f"sub/{number}": b"x" * 5000 for number in range(count)}
    with mounted_disk(tmp_path) as disk:
        with result_folder(disk.path / "out", "scores") as built:
            write_tree(built, files)
        (disk.path / "unflushed").write_bytes(b"x" * 5000)
        disk.cut_power()
        assert (disk.path / "unflushed").read_bytes() == b""
        assert read_tree(disk.path / "out") == files
        with result_folder(disk.path / "out", "scores") as built:
            write_tree(built, {"a": b"1"})
        assert read_tree(disk.path / "out") == {"a": b"1"}


@pytest.mark.parametrize("garbled", [b"", b"\0" * 20])
def test_blank_files_are_not_in_the_way_where_a_power_cut_blanked_the_record(garbled):
    install({"a": b"1", "b": b"1"})
    write_tree(OUT, {"a": garbled, "b": b"tuned", ".tensormill/scores-files.jsonl": garbled})
    write_tree(OUT, {"mine": b""})
    with pytest.raises(UserError, match=r"way: b\."):
        install({"a": b"2", "b": b"2"})
    install({"a": b"2"})
    assert read_tree(OUT) == {"a": b"2", "b": b"tuned", "mine": b""}
