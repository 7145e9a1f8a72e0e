"""Copying objects into a download: small ones whole, large ones in ranges, all in parallel."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from threading import Lock, local
from typing import BinaryIO

from tensormill.core.atomic import plain_file_opener
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.sources.remote.checksums import Checksum, checksum_of
from tensormill.sources.remote.connections import Response
from tensormill.sources.remote.download import Download
from tensormill.sources.remote.errors import DamagedError, changed_meanwhile, damaged
from tensormill.sources.remote.large_file import LargeFile
from tensormill.sources.remote.meter import Meter
from tensormill.sources.remote.objects import FIRST_BYTE, RemoteObject, Store, tag_of
from tensormill.sources.remote.range_hasher import RangeHasher

_BLOCK_BYTES = 1 << 18


class _PerThread(local):
    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(_BLOCK_BYTES))


class Transfer:
    def __init__(
        self,
        store: Store,
        download: Download,
        wanted: Mapping[str, RemoteObject],
        large: Mapping[str, LargeFile],
        meter: Meter,
        most_bytes: int,
    ) -> None:
        self._store, self._download, self._meter = store, download, meter
        self._wanted, self._large, self._most_bytes = wanted, large, most_bytes
        self._checksums: dict[str, Checksum | None] = {}  # of the large files on their way
        self._files, self._own, self._lock = str(download.files), _PerThread(), Lock()
        self.unchecked: list[str] = []  # the files for which the server has no checksum

    def run(self) -> None:
        retry_policy = self._store.retry_policy
        small = [name for name in self._wanted if name not in self._large]
        with self._download.journal.open("ab", buffering=0) as self._journal:
            retry_policy.for_each(
                self._copy_small, small, sum(self._wanted[n].size or 0 for n in small)
            )
            with (
                closing(RangeHasher()) as hasher,
                retry_policy.in_parallel(self._copy_range, self._ranges()) as arrived,
            ):
                for name, span in arrived:
                    self._check_range(name, span, hasher)

    def _ranges(self) -> Iterator[tuple[str, range]]:
        for name, large in self._large.items():
            large.begin()
            yield from ((name, span) for span in large.ranges())

    def _copy_small(self, name: str) -> None:
        one = self._wanted[name]
        attempt = partial(self._copy_whole, name, one)
        self._note(
            name, self._store.retry_policy.retrying(attempt, self._store.address_of(one.key))
        )

    def _copy_range(self, piece: tuple[str, range]) -> tuple[str, range]:
        name, span = piece
        one, large = self._wanted[name], self._large[name]
        retrying = partial(
            self._store.retry_policy.retrying, address=self._store.address_of(one.key)
        )
        if span.start == 0:
            self._checksums[name] = retrying(partial(self._ask_checksum, one))
        if span not in large.arrived:
            with open(large.open(), "wb") as file:
                file.seek(span.start)
                retrying(partial(self._copy_rest, name, file, span.stop), position=file.tell)
            large.note(span)
        return piece

    def _copy_whole(self, name: str, one: RemoteObject) -> bool:
        """Returns whether a checksum has confirmed it."""
        # With a buffer of a given size, `open` asks the system less about the file.
        with open(f"{self._files}/{name}", "wb", _BLOCK_BYTES, opener=plain_file_opener) as file:
            if one.size == 0:
                return True
            with self._store.get(one.key, {}) as response:
                checksum = self._checksum(one, response)
                size = 0
                for block in self._blocks(one, response, one.size or self._most_bytes):
                    size += file.write(block)
                    if checksum:
                        checksum.hasher.update(block)
        if one.size not in (None, size):
            raise DamagedError(f"{size:,} bytes arrived, of {one.size:,}")
        return checksum is not None and checksum.confirm()

    def _copy_rest(self, name: str, file: BinaryIO, stop: int) -> None:
        """From where the file stands, so that a retry goes on where the last try ended."""
        if (start := file.tell()) == stop:
            return
        one, span = self._wanted[name], f"{start}-{stop - 1}"
        with self._store.get(one.key, {"Range": f"bytes={span}"}) as response:
            if response.headers.get("content-range") != f"bytes {span}/{one.size}":
                raise changed_meanwhile(self._store.address_of(one.key))
            for block in self._blocks(one, response, stop - start):
                with self._large[name].writing:
                    file.write(block)
        if file.tell() != stop:
            raise DamagedError("a range ended early")

    def _blocks(self, one: RemoteObject, response: Response, most: int) -> Iterator[memoryview]:
        """Each is overwritten by the next."""
        if one.tag and tag_of(response.headers) != one.tag:
            raise changed_meanwhile(self._store.address_of(one.key))
        buffer = self._own.buffer
        while size := response.read_into(buffer):
            self._store.retry_policy.check()
            if (most := most - size) < 0:
                raise self._too_long(one)
            self._meter.add(size)
            yield buffer[:size]

    def _too_long(self, one: RemoteObject) -> UserError:
        address = self._store.address_of(one.key)
        if one.size is not None:
            return changed_meanwhile(address)
        return UserError(
            f"{address} is over {byte_size(self._most_bytes)}. If that is as it should be, "
            "raise limits.unpacked_bytes."
        )

    def _ask_checksum(self, one: RemoteObject) -> Checksum | None:
        with self._store.get(one.key, FIRST_BYTE) as response:
            if tag_of(response.headers) != one.tag:
                raise changed_meanwhile(self._store.address_of(one.key))
            return self._checksum(one, response)

    def _checksum(self, one: RemoteObject, response: Response) -> Checksum | None:
        return checksum_of(response.headers, one.size, partial(self._store.part_size, one.key))

    def _check_range(self, name: str, span: range, hasher: RangeHasher) -> None:
        large, checksum = self._large[name], self._checksums[name]
        if checksum:
            hasher.add(large.data, span, checksum.hasher)
        if span.stop < large.size:
            return
        hasher.wait()
        del self._checksums[name]
        try:
            checked = checksum is not None and checksum.confirm()
        except DamagedError as error:
            large.discard()
            raise damaged(self._store.address_of(self._wanted[name].key), error) from None
        large.move_to(self._download.files / name)
        self._note(name, checked)

    def _note(self, name: str, checked: bool) -> None:
        line = self._download.journal_line(name, self._wanted[name].stamp)
        with self._lock:
            self._journal.write(line)
            self.unchecked += [] if checked else [name]
