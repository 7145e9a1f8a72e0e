"""Loading a user's function, and noticing that something it has read has changed."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support.files import write_tree
from tensormill.core.errors import UserError
from tensormill.core.user_code import DependencyRecord, UserFunction, planned_revision

pytestmark = pytest.mark.usefixtures("_in_tmp_path")


def called(code):
    Path("own.py").write_text(f"import os, subprocess, sys, tempfile\n{code}")
    function = UserFunction("own.py:f", "head")
    function()
    return function


@pytest.mark.parametrize(
    ("body", "edited"),
    [
        ("open('me' + 'an.txt'.lower()).close()", "mean.txt"),
        ("sys.path.append('lib'); import far_module; sys.path.pop()", "lib/far_module.py"),
        ("subprocess.run(['true', 'MEAN.TXT'.lower()])", "mean.txt"),
        ("os.system('true'); len('mean.txt')", "mean.txt"),  # as for a compiled reader
        ("\n try: open('optional.txt')\n except OSError: pass", "optional.txt"),
        ("len(os.path.join(os.getcwd(), 'lib', 'far_module.py'))", "lib/far_module.py"),
        ("os.path.exists('optional.txt')", "optional.txt"),
        ("pass", "own.py"),
    ],
)
def test_an_edit_of_what_it_read_is_noticed(body, edited):
    write_tree(".", {"mean.txt": b"1", "lib/far_module.py": b"K = 1", "other.txt": b"1"})
    dependencies = called(f"def f(): {body}").dependencies()
    write_tree(".", {"other.txt": b"2", "new.txt": b""})
    os.utime("mean.txt")
    assert dependencies.changes() == {}
    Path(edited).write_text("2")
    assert list(dependencies.changes()) == [edited]


def test_a_new_file_in_a_folder_that_it_listed_is_noticed():
    write_tree("tables", {"a": b""})
    dependencies = called("def f(): os.listdir('tables')").dependencies()
    write_tree("tables", {"b": b""})
    assert list(dependencies.changes()) == ["the list of files in tables"]


@pytest.mark.parametrize("read", ["os.getenv('SIZE')", "{**os.environ}['SIZE']"])
def test_variables_count_by_their_digests(read, monkeypatch):
    monkeypatch.setenv("SIZE", "a secret")
    plain_class = type(os.environ)
    dependencies = called(f"def f(): {read}").dependencies()
    assert list(dependencies.variables) == ["SIZE"]
    assert "a secret" not in str(dependencies.as_json())
    assert type(os.environ) is plain_class
    monkeypatch.setenv("SIZE", "2")
    assert list(dependencies.changes()) == ["$SIZE"]


def test_what_it_writes_is_no_input():
    Path("log.txt").touch()
    code = """def f():
    with open('log.txt', 'a') as log: log.write('called')
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(['touch', folder + '/made'])
        open(folder + '/made').close()
    subprocess.run(['cp', 'own.py', 'scratch.tmp'])
    open('scratch.tmp').close()"""
    function = called(code)
    Path("scratch.tmp").write_text("for the next sample")
    assert function.dependencies().changes() == {}


def test_an_edit_while_it_is_in_use_is_refused():
    function = called("def f(): pass")
    Path("own.py").write_text("def f(): return 2")
    with pytest.raises(UserError, match=r"own\.py changed while own\.py:f was in use"):
        function.dependencies()


def test_a_second_load_sees_an_edited_neighbour():
    path = list(sys.path)
    for value in (1, 2):
        Path("neighbour.py").write_text(f"K = {value}")
        assert called("import neighbour\ndef f(): return neighbour.K")() == value
    assert sys.path == path
    assert not Path("__pycache__").exists()


def test_a_revision_lasts_until_a_change_and_follows_a_copied_project(monkeypatch):
    write_tree("project", {"mean.txt": b"1"})
    monkeypatch.chdir("project")
    record = Path("record.json")
    first = planned_revision(record)
    assert planned_revision(record) != first  # nothing vouches for an earlier result
    function = called("def f(): open(os.path.abspath('mean.txt')).close()")
    DependencyRecord(function.dependencies(), first).write(record)
    shutil.copytree(".", "../copy")
    monkeypatch.chdir("../copy")
    assert planned_revision(record) == first
    Path("mean.txt").write_text("2")
    assert planned_revision(record) == planned_revision(record) != first
