"""Earlier releases, from git's history."""

import shutil
import subprocess

import pytest

from support.files import REPOSITORY

FIRST_RELEASE, SECOND_RELEASE, THIRD_RELEASE = "315f25c", "15be30e", "4994c21"
LAST_OF_FORMAT_1 = "31e25a3"


def unpack_release(commit, folder):
    archive = folder / "release.tar"
    if subprocess.run(["git", "archive", "-o", archive, commit], cwd=REPOSITORY).returncode:
        pytest.skip(f"this checkout lacks the commit {commit}")
    shutil.unpack_archive(archive, folder / "release")
    return folder / "release"
