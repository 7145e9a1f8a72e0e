"""Which tests `pytest` runs: see docs/development.md."""

import re
import shutil
import sys

import pytest

from support.files import REPOSITORY, write_tree
from support.project import run_command

TESTS = b"""
from pytest import mark
def test_quick(): pass
@mark.workflow
def test_slow(): pass
@mark.workflow
@mark.main_job
def test_main(): pass
@mark.workflow
@mark.oracle
def test_oracle(): pass
"""


@pytest.mark.parametrize(
    ("arguments", "ran"),
    [
        (["-n1"], {"quick", "main"}),
        (["-n0", "--all"], {"quick", "slow", "main", "oracle"}),
        (["-n1", "tests/test_some.py"], {"quick", "slow", "main", "oracle"}),
        (["-n0", "-m", "oracle"], {"oracle"}),
    ],
)
def test_slow_tests_run_only_when_asked_for(arguments, ran):
    write_tree("tests", {"test_some.py": TESTS})
    shutil.copy(REPOSITORY / "tests/conftest.py", "tests")
    shutil.copy(REPOSITORY / "pyproject.toml", ".")
    output = run_command(sys.executable, "-m", "pytest", "-rp", *arguments).output
    assert set(re.findall(r"(?m)^PASSED \S+::test_(\w+)", output)) == ran
    left_out = re.findall(r"(?m)^ +(\d) (\w+): they ", output)
    assert left_out == [("1", "oracle"), ("1", "workflow")] * (arguments == ["-n1"])
