"""A folder as a destination."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE, PARTIAL_SUFFIX, plain_file_opener
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.sources.publish.outgoing import Outgoing, blocks_of, changed_while_sent
from tensormill.sources.remote.meter import Meter
from tensormill.sources.remote.retry_policy import RetryPolicy
from tensormill.sources.remote.settings import Storage


class ToFolder:
    def __init__(self, folder: Path, storage: Storage) -> None:
        self._folder = folder
        self.retry_policy = RetryPolicy(storage, str(folder))
        self._nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not self._nearest.is_dir():
            raise UserError(f"{self._nearest} is a file. Name a folder to publish to.")
        if not os.access(self._nearest, os.W_OK | os.X_OK):
            raise UserError(f"{self._nearest} cannot be written. Check its permissions.")

    def taken(self, names: Collection[str]) -> set[str]:
        return {name for name in names if os.path.lexists(self._folder / name)}

    def holds(self, file: Outgoing) -> bool:
        path = self._folder / file.name
        return (
            path.is_file() and path.stat().st_size == file.size and file_digest(path) == file.sha256
        )

    def start_of(self, name: str, size: int) -> bytes:
        with (self._folder / name).open("rb") as file:
            return file.read(size)

    def send(self, files: Sequence[Outgoing], meter: Meter) -> None:
        size = sum(file.size for file in files)
        require_room(self._nearest, size, f"Publishing to {self._folder}")
        self.retry_policy.for_each(partial(self._copy, meter), files)

    def _copy(self, meter: Meter, file: Outgoing) -> None:
        target = self._folder / file.name
        target.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        # The file's own name may be too long to add to.
        aside = target.with_name(f".{value_digest(target.name)[:16]}{PARTIAL_SUFFIX}")
        try:
            with open(aside, "wb", opener=plain_file_opener) as copy:
                for block in blocks_of(file.path, range(file.size)):
                    self.retry_policy.check()
                    meter.add(copy.write(block))
                copy.flush()
                os.fsync(copy.fileno())
            if file_digest(aside) != file.sha256:
                raise changed_while_sent(file.path)
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)
