"""Faults in a run of all the stages that need no framework."""

import subprocess

import pytest

from support import faults
from support.faults import KILLS, OTHER_FAULTS, Scenario, Trial
from support.two_versions import TARGETS, write_version

pytestmark = pytest.mark.workflow


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    configs = [write_version(tmp_path_factory.mktemp("inputs"), version) for version in (0, 1)]
    return Scenario(tmp_path_factory.mktemp("project"), configs, TARGETS)


def test_kills(scenario):
    Trial(scenario, "kills").endure(faults.kill, KILLS)


@pytest.mark.parametrize(
    "fault", [faults.press_ctrl_c, faults.kill_and_delete_records, faults.kill_and_delete_a_tensor]
)
def test_other_faults(scenario, fault):
    Trial(scenario, fault.__name__).endure(fault, OTHER_FAULTS)


def test_a_full_disk(scenario):
    mount = ["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", scenario.folder]
    if subprocess.run(mount).returncode:
        pytest.skip("a small disk needs the right to mount one")
    try:
        Trial(scenario, "disk").endure(faults.fill_the_disk, OTHER_FAULTS)
    finally:
        subprocess.run(["umount", "--lazy", scenario.folder], check=True)
