"""A disk whose power can be cut: an ext4 image, copied while it is still mounted."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


class Disk:
    def __init__(self, folder):
        self._image = folder / "disk.img"
        self.path = folder / "disk"

    def mount(self):
        subprocess.run(["mount", "-o", "loop", self._image, self.path], check=True)

    def cut_power(self):
        """Keep the names of all files, but only those bytes that have been flushed."""
        # Flushing any new file commits the journal, which the kernel would do within 5 s.
        with tempfile.NamedTemporaryFile(dir=self.path) as file:
            os.fsync(file.fileno())
        after = self._image.with_name("after.img")
        subprocess.run(["cp", "--sparse=always", self._image, after], check=True)
        subprocess.run(["umount", "--lazy", self.path], check=True)
        after.replace(self._image)
        self.mount()


@contextmanager
def mounted_disk(folder, megabytes=64):
    """Skips the test where no image can be mounted. After a cut, enter `disk.path` again."""
    if os.geteuid() or not shutil.which("mkfs.ext4"):
        pytest.skip("mounting a disk image needs root and mkfs.ext4")
    disk = Disk(Path(folder).absolute())
    disk.path.mkdir()
    subprocess.run(["mkfs.ext4", "-q", disk._image, f"{megabytes}M"], check=True)
    try:
        disk.mount()
    except subprocess.CalledProcessError:
        pytest.skip("this machine cannot mount a disk image")
    try:
        yield disk
    finally:
        subprocess.run(["umount", "--lazy", disk.path], check=False)
