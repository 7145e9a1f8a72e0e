"""Knowing whether tensors that were never flushed can have been lost since.

Waiting for gigabytes to reach the disk would slow every large export. Instead its records name the
**epoch** in which the files were written: the boot and the mount. While that lasts, the system
holds every byte. After it, the files count only once their digests have been checked.
"""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from tensormill.core.disk import flush_filesystem

FLUSHED = "flushed"  # the epoch of files that are on the disk
# Other machines read these, and cannot tell whether ours has lost its cache.
_SHARED_FILESYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "weka", "panfs")
_ALWAYS_CHEAP_BYTES = 32 << 20
_CHEAP_SHARE = 0.02  # of an export's bytes


def epoch_of_writes(folder: Path) -> str:
    """The epoch to record for what has just been written in `folder`."""
    epoch, filesystem = _mount(folder)
    if filesystem.startswith(_SHARED_FILESYSTEMS):
        flush_filesystem(folder)
        return FLUSHED
    return epoch


def is_intact(folder: Path, epoch: str | None) -> bool:
    """Whether no power cut can have garbled what was written in `folder` in that epoch."""
    return epoch == FLUSHED or epoch == _mount(folder)[0]


def is_cheap_to_flush(export_bytes: int) -> bool:
    """It is for a small export, and for a large one with which the disk has kept up."""
    waiting = export_bytes
    with suppress(OSError):
        memory = Path("/proc/meminfo").read_text()
        kilobytes = re.findall(r"(?m)^(?:Dirty|Writeback): +(\d+) kB", memory)
        if kilobytes:
            waiting = min(waiting, 1024 * sum(map(int, kilobytes)))
    return waiting <= max(_ALWAYS_CHEAP_BYTES, _CHEAP_SHARE * export_bytes)


def _mount(folder: Path) -> tuple[str, str]:
    """The present epoch, and the type of the filesystem."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            device = os.fstat(descriptor).st_dev
            details = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
        finally:
            os.close(descriptor)
        [mount] = re.findall(r"mnt_id:\s*(\d+)", details)
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
    except (OSError, ValueError):
        return secrets.token_hex(), ""  # it equals no other, so the digests are always checked
    filesystem = re.search(rf"(?m)^{mount} .* - (\S+)", mounts)
    return f"{boot} {mount} {device} {_attachment(device)}", filesystem[1] if filesystem else ""


def _attachment(device: int) -> str:
    """A disk that is plugged in again may get its old numbers back, but never its `diskseq`."""
    block = f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"
    for path in (f"{block}/diskseq", f"{block}/../diskseq"):  # a whole disk, or a partition
        with suppress(OSError):
            return Path(path).read_text().strip()
    return ""
