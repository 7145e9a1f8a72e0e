"""Copying objects into a download: small ones whole, large ones in ranges, all in parallel."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tensormill.core.atomic import FILE_MODE, plain_file_opener
from tensormill.core.digests import value_digest
from tensormill.core.disk import flush
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.sources.remote import errors
from tensormill.sources.remote.checksums import MIB, Checksum, hash_range
from tensormill.sources.remote.download import Download
from tensormill.sources.remote.network import Response
from tensormill.sources.remote.objects import RemoteObject, Store, size_of
from tensormill.sources.remote.retry_policy import Meter

RANGE_BYTES = 8 * MIB
_BLOCK_BYTES = 1 << 18


def is_large(remote: RemoteObject, sha256: str | None) -> bool:
    """Without a tag or a digest, ranges of two versions could be joined unnoticed."""
    return remote.in_ranges and bool(remote.tag or sha256) and (remote.size or 0) > RANGE_BYTES


class LargeFile:
    """A large object on its way, whose ranges arrive in any order."""

    def __init__(self, folder: Path, name: str, remote: RemoteObject) -> None:
        self.size = remote.size or 0
        # The stamp is in its name, so the ranges of another version are never resumed.
        self.data = folder / value_digest([name, remote.stamp, RANGE_BYTES])[:32]
        self.ledger = self.data.with_suffix(".ranges")
        listed = self.ledger.read_text() if self.ledger.exists() and self.data.exists() else ""
        self.arrived = {span for span in self.ranges() if f"[{span.start}]" in listed}

    def ranges(self) -> list[range]:
        starts = range(0, self.size, RANGE_BYTES)
        return [range(start, min(start + RANGE_BYTES, self.size)) for start in starts]

    def begin(self) -> None:
        if not self.arrived:
            self.discard()
            self.data.touch(FILE_MODE)

    def note(self, span: range) -> None:
        flush(self.data)  # or after a power cut the ledger could list a range of zeros
        with self.ledger.open("a") as ledger:
            ledger.write(f"[{span.start}]")

    def move_to(self, path: Path) -> None:
        self.data.replace(path)
        self.discard()

    def discard(self) -> None:
        for path in (self.ledger, self.data):  # the download's record has claimed both
            path.unlink(missing_ok=True)


class _Piece(NamedTuple):
    name: str
    span: range
    checksum: Checksum | None  # of the whole object


@dataclass
class Transfer:
    store: Store
    download: Download
    wanted: Mapping[str, RemoteObject]
    large: Mapping[str, LargeFile]
    sha256: str | None  # the user's, which outranks whatever the server says
    meter: Meter
    max_bytes: int
    unchecked: list[str] = field(default_factory=list)  # the files that no checksum has confirmed

    def run(self) -> None:
        small = [name for name in self.wanted if name not in self.large]
        with self.download.journal.open("ab", buffering=0) as self._journal:
            self.store.retry_policy.for_each(self._copy_small, small)
            with self.store.retry_policy.in_parallel(self._copy_range, self._ranges()) as arrived:
                for piece in arrived:
                    self._check_range(*piece)
        flush(self.download.journal)

    def _copy_small(self, name: str) -> None:
        remote = self.wanted[name]

        def attempt() -> bool:
            """Returns whether a checksum has confirmed the file."""
            with open(self.download.files / name, "wb", opener=plain_file_opener) as file:
                if remote.size == 0:
                    return not self.sha256
                with self.store.get(remote.key, None) as response:
                    checksum = self._checksum(remote, response)
                    for block in self._blocks(remote, response, remote.size or self.max_bytes):
                        file.write(block)
                        if checksum:
                            checksum.hasher.update(block)
                if remote.size not in (None, file.tell()):
                    raise errors.DamagedError(f"{file.tell():,} bytes arrived, of {remote.size:,}")
            return checksum is not None and checksum.confirm()

        is_checked = self.store.retry_policy.retrying(attempt, self._address(name))
        flush(self.download.files / name)  # before the journal vouches for it
        self._note(name, is_checked)

    def _ranges(self) -> Iterator[_Piece]:
        for name, large in self.large.items():
            large.begin()
            remote = self.wanted[name]
            checksum = self._checksum(remote, self.store.head(remote.key))
            yield from (_Piece(name, span, checksum) for span in large.ranges())

    def _copy_range(self, piece: _Piece) -> _Piece:
        name, span, _ = piece
        if span not in self.large[name].arrived:
            with self.large[name].data.open("r+b") as file:
                file.seek(span.start)
                attempt = partial(self._copy_rest, self.wanted[name], file, span.stop)
                self.store.retry_policy.retrying(attempt, self._address(name), file.tell)
            self.large[name].note(span)
        return piece

    def _copy_rest(self, remote: RemoteObject, file: BinaryIO, stop: int) -> None:
        """From where the file stands, so that a retry goes on where the last try ended."""
        span = range(file.tell(), stop)
        if not span:
            return
        with self.store.get(remote.key, span) as response:
            self._require_same(remote, response)
            if response.headers.get("content-range") != f"bytes {span[0]}-{span[-1]}/{remote.size}":
                raise errors.UnjoinableError
            file.writelines(self._blocks(remote, response, len(span)))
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

    def _blocks(self, remote: RemoteObject, response: Response, allowed: int) -> Iterator[bytes]:
        while block := response.read(_BLOCK_BYTES):
            self.store.retry_policy.check()
            allowed -= len(block)
            if allowed < 0:
                address = self.store.address_of(remote.key)
                if remote.size is not None:
                    raise errors.changed_meanwhile(address)
                raise UserError(
                    f"{address} is over {byte_size(self.max_bytes)}. If that is as it should be, "
                    "raise limits.unpacked_bytes."
                )
            self.meter.add(len(block))
            yield block

    def _require_same(self, remote: RemoteObject, response: Response) -> None:
        if remote.size is not None and size_of(response) not in (None, remote.size):
            raise errors.changed_meanwhile(self.store.address_of(remote.key))
        if not self.sha256:
            self.store.require_same(remote, response)

    def _checksum(self, remote: RemoteObject, response: Response) -> Checksum | None:
        self._require_same(remote, response)
        if self.sha256:  # it may be mistyped, so a file that differs is kept
            return Checksum("SHA-256", self.sha256, hashlib.sha256(), is_guess=True)
        return self.store.checksum(remote, response.headers)

    def _address(self, name: str) -> str:
        return self.store.address_of(self.wanted[name].key)

    def _note(self, name: str, checked: bool) -> None:
        """One write to a file that is open for appending, so threads need no lock."""
        self._journal.write(self.download.journal_line(name, self.wanted[name].stamp))
        if not checked:
            self.unchecked.append(name)
