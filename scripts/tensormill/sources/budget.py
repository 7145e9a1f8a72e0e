"""Holding one archive to the limits and to the room on the disk."""

from pathlib import Path

from tensormill.core.disk import require_room
from tensormill.core.phrases import byte_size
from tensormill.sources.entries import ArchiveError
from tensormill.sources.limits import SourceLimits

_BYTES_BETWEEN_DISK_CHECKS = 100 * 10**6  # other jobs fill the same disk


class Budget:
    def __init__(self, limits: SourceLimits, folder: Path, task: str) -> None:
        self._limits = limits
        self._folder = folder
        self._task = task
        self._room = 0
        self.entries = 0
        self.bytes = 0

    def check(self, entries: int, size: int) -> None:
        """Refuse now if this much more would be too much."""
        if self.entries + entries > self._limits.entries:
            raise ArchiveError(
                f"holds more than the limit of {self._limits.entries:,} entries. "
                "If that is as it should be, raise limits.entries."
            )
        if self.bytes + size > self._limits.unpacked_bytes:
            raise ArchiveError(
                f"unpacks to more than the limit of {byte_size(self._limits.unpacked_bytes)}. "
                "If that is as it should be, raise limits.unpacked_bytes."
            )
        self.check_room(size)

    def check_room(self, size: int) -> None:
        if size > self._room:
            free = require_room(self._folder, size, self._task)
            self._room = min(free, _BYTES_BETWEEN_DISK_CHECKS)

    def spend(self, size: int) -> None:
        """Count one entry, before it is written."""
        self.check(1, size)
        self.entries += 1
        self.bytes += size
        self._room -= size
