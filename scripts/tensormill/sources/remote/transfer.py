"""Copying objects into a download: small ones whole, large ones in ranges, all in parallel."""

from collections.abc import Iterator, Mapping
from functools import partial
from threading import Lock
from typing import BinaryIO

from tensormill.core.atomic import plain_file_opener
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.sources.remote.checksums import MIB, Checksum, checksum_of
from tensormill.sources.remote.connections import Response
from tensormill.sources.remote.download import Download
from tensormill.sources.remote.errors import DamagedError, changed_meanwhile, damaged
from tensormill.sources.remote.large_file import LargeFile
from tensormill.sources.remote.meter import Meter
from tensormill.sources.remote.objects import FIRST_BYTE, RemoteObject, Store, tag_of

_Piece = tuple[str, range | None]  # a file's name, and a range of it or all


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
        self._lock = Lock()
        self.unchecked: list[str] = []  # the files for which the server has no checksum

    def run(self) -> None:
        with (
            self._download.journal.open("ab", buffering=0) as self._journal,
            self._store.effort.in_parallel(self._copy, self._pieces()) as pieces,
        ):
            for name, span in pieces:
                if span is not None:
                    self._check_range(name, span)

    def _pieces(self) -> Iterator[_Piece]:
        for name in self._wanted:
            if large := self._large.get(name):
                large.begin()
                yield from ((name, span) for span in large.ranges())
            else:
                yield name, None

    def _copy(self, piece: _Piece) -> _Piece:
        name, span = piece
        one = self._wanted[name]
        retrying = partial(self._store.effort.retrying, address=self._store.address_of(one.key))
        if span is None:
            self._note(name, checked=retrying(partial(self._copy_whole, name, one)))
            return piece
        large = self._large[name]
        if span.start == 0:
            self._checksums[name] = retrying(partial(self._ask_checksum, one))
        if span not in large.arrived:
            with open(large.open(), "wb") as file:
                file.seek(span.start)
                retrying(partial(self._copy_rest, one, file, span.stop), position=file.tell)
            large.note(span)
        return piece

    def _copy_whole(self, name: str, one: RemoteObject) -> bool:
        with open(f"{self._download.files}/{name}", "wb", opener=plain_file_opener) as file:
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

    def _copy_rest(self, one: RemoteObject, file: BinaryIO, stop: int) -> None:
        """From where the file stands, so that a retry goes on where the last try ended."""
        if (start := file.tell()) == stop:
            return
        span = f"{start}-{stop - 1}"
        with self._store.get(one.key, {"Range": f"bytes={span}"}) as response:
            if response.headers.get("content-range") != f"bytes {span}/{one.size}":
                raise changed_meanwhile(self._store.address_of(one.key))
            file.writelines(self._blocks(one, response, stop - start))
        if file.tell() != stop:
            raise DamagedError("a range ended early")

    def _blocks(self, one: RemoteObject, response: Response, most: int) -> Iterator[bytes]:
        address = self._store.address_of(one.key)
        if one.tag and tag_of(response.headers) != one.tag:
            raise changed_meanwhile(address)
        while block := response.read(MIB):
            self._store.effort.check()
            if (most := most - len(block)) < 0:
                if one.size is not None:
                    raise changed_meanwhile(address)
                raise UserError(
                    f"{address} is over {byte_size(self._most_bytes)}. If that is as it should "
                    "be, raise limits.unpacked_bytes."
                )
            self._meter.add(len(block))
            yield block

    def _ask_checksum(self, one: RemoteObject) -> Checksum | None:
        with self._store.get(one.key, FIRST_BYTE) as response:
            if tag_of(response.headers) != one.tag:
                raise changed_meanwhile(self._store.address_of(one.key))
            return self._checksum(one, response)

    def _checksum(self, one: RemoteObject, response: Response) -> Checksum | None:
        return checksum_of(response.headers, one.size, partial(self._store.part_size, one.key))

    def _check_range(self, name: str, span: range) -> None:
        large, checksum = self._large[name], self._checksums[name]
        if checksum:
            large.hash(span, checksum.hasher)
        if span.stop < large.size:
            return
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
