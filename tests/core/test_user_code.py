"""Loading a user's function, and noticing that something it has read has changed."""

import os
import shutil
import sys
from pathlib import Path

import cv2
import h5py
import numpy as np
import pyarrow
import pytest
import soundfile
from pyarrow import parquet

from support.files import write_tree
from tensormill.core.errors import UserError
from tensormill.core.user_code import Dependencies, DependencyRecord, UserFunction, planned_revision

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


WRITE_AND_READ = {
    "side.png": (
        lambda path, value: cv2.imwrite(path, np.uint8([[value]])),
        "from cv2 import imread; imread(name)",
    ),
    "side.h5": (
        lambda path, value: h5py.File(path, "w", userblock_size=512 * value).close(),
        "import h5py; h5py.File(name).close()",
    ),
    "side.wav": (
        lambda path, value: soundfile.write(path, [value / 4], 8000),
        "import soundfile; soundfile.read(name)",
    ),
    "side.parquet": (
        lambda path, value: parquet.write_table(pyarrow.table({"a": [value]}), path),
        "from pyarrow import parquet; parquet.ParquetFile(name).close()",
    ),
    "side.raw": (lambda path, value: Path(path).write_bytes(bytes(value)), "os.path.getsize(name)"),
}


@pytest.mark.parametrize("name", WRITE_AND_READ)
def test_a_computed_name_counts_even_if_python_does_not_open_it(name):
    write, read = WRITE_AND_READ[name]
    write(name, 1)
    dependencies = called(f"def f(): name = {name[::-1]!r}[::-1]; {read}").dependencies()
    assert dependencies.changes() == {}
    write(name, 2)
    assert list(dependencies.changes()) == [name]


@pytest.mark.parametrize("ask", ["os.path.isfile(name)", "pathlib.Path(name).exists()"])
def test_a_file_that_it_looked_for_in_vain_counts(ask):
    dependencies = called(f"import pathlib\ndef f(): name = 'FLAG'.lower(); {ask}").dependencies()
    Path("flag").touch()
    assert list(dependencies.changes()) == ["flag"]


def test_a_link_that_it_resolved_counts():
    write_tree(".", {"v1/mean": b"1", "v2/mean": b"2"})
    Path("latest").symlink_to("v1")
    function = called("def f(): open(os.path.realpath('latest') + '/mean').close()")
    dependencies = function.dependencies()
    Path("latest").unlink()
    Path("latest").symlink_to("v2")
    assert "latest" in dependencies.changes()


def test_a_cache_counts_as_it_was_written_unless_it_is_rewritten():
    code = """import cv2, numpy, pathlib
def f():
    if not os.path.isdir('cache'): os.mkdir('cache')
    for name in ('stats', 'count', 'log'):
        path = pathlib.Path('cache', name)
        if not path.exists(): path.write_text('1')
        if name != 'log': text = path.read_text()
        if name != 'stats': path.write_text(text + os.urandom(4).hex())
    cv2.imwrite('SCRATCH.PNG'.lower(), numpy.random.randint(0, 255, (2, 2), 'u1'))
    cv2.imread('SCRATCH.PNG'.lower())"""
    function = called(code)
    function()
    dependencies = Dependencies.from_json(function.dependencies().as_json())
    Path("scratch.png").unlink()
    assert dependencies.changes() == {}
    Path("cache/stats").write_text("2")
    assert list(dependencies.changes()) == ["cache/stats"]


def test_a_cache_that_compiled_code_writes_is_no_edit_during_the_run():
    code = """import pyarrow, pyarrow.parquet
def f(name='CACHE'.lower()):
    if not os.path.exists(name): pyarrow.parquet.write_table(pyarrow.table({'a': [1]}), name)
    else: open(name).close()"""
    function = called(code)
    function.dependencies()
    function()
    dependencies = function.dependencies()
    assert dependencies.changes() == {}
    Path("cache").write_text("other")
    assert list(dependencies.changes()) == ["cache"]


def test_files_that_threads_read_at_once_all_count():
    names = [f"part{number}" for number in range(16)]
    write_tree("parts", dict.fromkeys(names, bytes(1 << 20)))
    code = """from concurrent.futures import ThreadPoolExecutor
def f():
    with ThreadPoolExecutor(8) as pool:
        pool.map(lambda number: open(f'parts/part{number}').close(), range(16))"""
    assert {f"parts/{name}" for name in names} <= called(code).dependencies().files.keys()


def test_a_new_file_in_a_folder_that_it_listed_is_noticed():
    write_tree("tables", {"a": b""})
    dependencies = called("def f(): os.listdir('tables')").dependencies()
    write_tree("tables", {"b": b""})
    assert list(dependencies.changes()) == ["the list of files in tables"]


@pytest.mark.parametrize(
    "read", ["os.getenv('SIZE')", "{**os.environ}['SIZE']", "os.system(': $SIZE')"]
)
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
