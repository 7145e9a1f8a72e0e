"""Copying objects into a download: small ones whole, large ones in ranges, all in parallel."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO

from tensormill.core.atomic import plain_file_opener
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.sources.remote import errors
from tensormill.sources.remote.checksums import Checksum, hash_range
from tensormill.sources.remote.download import Download
from tensormill.sources.remote.large_file import LargeFile
from tensormill.sources.remote.meter import Meter
from tensormill.sources.remote.network import Response
from tensormill.sources.remote.objects import RemoteObject, Store, size_of

_BLOCK_BYTES = 1 << 18
_Piece = tuple[str, range, Checksum | None]


@dataclass
class Transfer:
    store: Store
    download: Download
    wanted: Mapping[str, RemoteObject]
    large: Mapping[str, LargeFile]
    sha256: str | None  # the user's, which outranks whatever the server says
    meter: Meter
    most_bytes: int
    unchecked: list[str] = field(default_factory=list)  # the files that no checksum has confirmed

    def run(self) -> None:
        small = [name for name in self.wanted if name not in self.large]
        with self.download.journal.open("ab", buffering=0) as self._journal:
            self.store.retry_policy.for_each(self._copy_small, small)
            with self.store.retry_policy.in_parallel(self._copy_range, self._ranges()) as arrived:
                for piece in arrived:
                    self._check_range(*piece)

    def _copy_small(self, name: str) -> None:
        one = self.wanted[name]

        def attempt() -> bool:
            with open(self.download.files / name, "wb", opener=plain_file_opener) as file:
                if one.size == 0:
                    return not self.sha256
                with self.store.get(one.key, None) as response:
                    checksum = self._checksum(one, response)
                    for block in self._blocks(one, response, one.size or self.most_bytes):
                        file.write(block)
                        if checksum:
                            checksum.hasher.update(block)
                if one.size not in (None, file.tell()):
                    raise errors.DamagedError(f"{file.tell():,} bytes arrived, of {one.size:,}")
            return checksum is not None and checksum.confirm()

        self._note(name, self.store.retry_policy.retrying(attempt, self._address(name)))

    def _ranges(self) -> Iterator[_Piece]:
        for name, large in self.large.items():
            large.begin()
            one = self.wanted[name]
            checksum = self._checksum(one, self.store.start_of(one.key)[0])
            yield from ((name, span, checksum) for span in large.ranges())

    def _copy_range(self, piece: _Piece) -> _Piece:
        name, span, _ = piece
        if span not in self.large[name].arrived:
            with self.large[name].data.open("r+b") as file:
                file.seek(span.start)
                attempt = partial(self._copy_rest, self.wanted[name], file, span.stop)
                self.store.retry_policy.retrying(attempt, self._address(name), file.tell)
            self.large[name].note(span)
        return piece

    def _copy_rest(self, one: RemoteObject, file: BinaryIO, stop: int) -> None:
        """From where the file stands, so that a retry goes on where the last try ended."""
        if not (span := range(file.tell(), stop)):
            return
        with self.store.get(one.key, span) as response:
            self._require_same(one, response)
            if response.headers.get("content-range") != f"bytes {span[0]}-{span[-1]}/{one.size}":
                raise errors.UnjoinableError
            file.writelines(self._blocks(one, response, len(span)))
        if file.tell() != stop:
            raise errors.DamagedError("a range ended early")

    def _check_range(self, name: str, span: range, checksum: Checksum | None) -> None:
        """Ranges are read back, in order, so that those of an earlier run count too."""
        large = self.large[name]
        if checksum:
            hash_range(checksum.hasher, large.data, span)
        if span.stop == large.size:
            try:
                checked = checksum is not None and checksum.confirm()
            except errors.DamagedError as error:
                large.discard()
                raise errors.damaged(self._address(name), error) from None
            large.move_to(self.download.files / name)
            self._note(name, checked)

    def _blocks(self, one: RemoteObject, response: Response, most: int) -> Iterator[bytes]:
        while block := response.read(_BLOCK_BYTES):
            self.store.retry_policy.check()
            if (most := most - len(block)) < 0:
                address = self.store.address_of(one.key)
                if one.size is not None:
                    raise errors.changed_meanwhile(address)
                raise UserError(
                    f"{address} is over {byte_size(self.most_bytes)}. If that is as it should be, "
                    "raise limits.unpacked_bytes."
                )
            self.meter.add(len(block))
            yield block

    def _require_same(self, one: RemoteObject, response: Response) -> None:
        if one.size is not None and size_of(response) not in (None, one.size):
            raise errors.changed_meanwhile(self.store.address_of(one.key))
        if not self.sha256:
            self.store.require_same(one, response)

    def _checksum(self, one: RemoteObject, response: Response) -> Checksum | None:
        self._require_same(one, response)
        if self.sha256:  # it may be mistyped, so a file that differs is kept
            return Checksum("SHA-256", self.sha256, hashlib.sha256(), is_guess=True)
        return self.store.checksum(one, response.headers)

    def _address(self, name: str) -> str:
        return self.store.address_of(self.wanted[name].key)

    def _note(self, name: str, checked: bool) -> None:
        """One write to a file that is open for appending, so threads need no lock."""
        self._journal.write(self.download.journal_line(name, self.wanted[name].stamp))
        if not checked:
            self.unchecked.append(name)
