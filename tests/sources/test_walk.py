import os
from pathlib import Path

import pytest

from support.files import write_tree
from tensormill.core.errors import UserError
from tensormill.sources.walk import walk


def names(root, most=100):
    return [name for name, _ in walk(Path(root), most)]


def test_links_to_folders_are_followed():
    write_tree(".", {"data/a": b"", "elsewhere/b": b""})
    os.symlink("../elsewhere", "data/linked")
    os.symlink("itself", "data/itself")
    assert names("data") == ["a", "itself", "linked", "linked/b"]


def test_a_link_to_a_folder_above_is_refused():
    write_tree("data", {"a/b": b""})
    os.symlink("..", "data/a/up")
    with pytest.raises(UserError, match="data/a/up links to a folder above"):
        names("data")


def test_limits():
    with pytest.raises(UserError, match=r"raise limits\.entries"):
        names(write_tree("wide", {"a": b"", "b": b""}), most=1)
    with pytest.raises(UserError, match="64 folders deep"):
        names(write_tree("deep", {"d/" * 70 + "a": b""}))
