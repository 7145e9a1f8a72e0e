import errno
import os
from pathlib import Path

import pytest

from support.files import read_tree, write_tree
from tensormill.core.atomic import atomic_text, link_or_copy


def test_an_interrupted_file_leaves_the_old_one():
    def write():
        with atomic_text(Path("a")) as file:
            file.write("new")
            raise KeyboardInterrupt

    write_tree(".", {"a": b"old"})
    with pytest.raises(KeyboardInterrupt):
        write()
    assert read_tree(".") == {"a": b"old"}


def test_a_disk_with_no_hard_links_gets_a_copy(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "another disk")

    monkeypatch.setattr(os, "link", refuse)
    link_or_copy(write_tree(".", {"a": b"1"}) / "a", Path("b"))
    assert read_tree(".") == {"a": b"1", "b": b"1"}
