"""What a server holds, and what fetching needs of any kind of server."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

from tensormill.sources.remote.checksums import Checksum
from tensormill.sources.remote.network import Response
from tensormill.sources.remote.retry_policy import RetryPolicy


class RemoteObject(NamedTuple):
    key: str  # what its store asks the server for
    size: int | None  # a web server need not say
    tag: str  # changes with the content; empty if the server gives nothing that does
    in_ranges: bool = True
    aliases: tuple[str, ...] = ()  # other stamps, any of which shows that it is the same

    @property
    def stamp(self) -> str:
        return f"{self.size} {self.tag}"


@dataclass(frozen=True)
class Contents:
    is_folder: bool
    files: dict[str, RemoteObject]  # by local path
    folders: set[str]

    def version(self, earlier: str | None = None) -> str:
        """A digest for each kind of stamp. If one is in `earlier` too, that version still holds."""
        names, digests = sorted(self.files), []
        of_each_file = ((one.stamp, *one.aliases) for one in map(self.files.__getitem__, names))
        for stamps in zip(*of_each_file, strict=True) if names else [()]:
            digest = hashlib.sha256(json.dumps([self.is_folder, sorted(self.folders)]).encode())
            for name, stamp in zip(names, stamps, strict=True):
                digest.update(f"{name}\0{stamp}\0".encode(errors="surrogateescape"))
            digests.append(digest.hexdigest())
        if earlier and not set(digests).isdisjoint(earlier.split("+")):
            return earlier
        return "+".join(dict.fromkeys(digests))


class Store(ABC):
    retry_policy: RetryPolicy

    @abstractmethod
    def contents(self, max_entries: int) -> Contents: ...

    @abstractmethod
    def address_of(self, key: str) -> str:
        """For messages."""

    @abstractmethod
    def get(self, key: str, span: range | None) -> AbstractContextManager[Response]:
        """One try. A refusal raises."""

    @abstractmethod
    def require_same(self, one: RemoteObject, response: Response) -> None:
        """Raise unless `response` is of the version that was listed."""

    @abstractmethod
    def checksum(self, one: RemoteObject, headers: Mapping[str, str]) -> Checksum | None: ...

    def start_of(self, key: str, size: int = 1, as_range: bool = True) -> tuple[Response, bytes]:
        """This serves for HEAD, which would break a presigned address and names no cause."""

        def attempt() -> tuple[Response, bytes]:
            with self.get(key, range(size) if as_range else None) as response:
                start = response.read(size)
                response.read(1)  # only a read at the end notices an answer cut short
                return response, start if response.status != 416 else b""

        return self.retry_policy.retrying(attempt, self.address_of(key))


def range_header(span: range | None) -> dict[str, str]:
    return {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}


def size_of(response: Response) -> int | None:
    """Of the whole object, if the answer states it."""
    stated = response.headers.get("content-range" if response.status == 206 else "content-length")
    size = re.fullmatch(r"(?:bytes \d+-\d+/)?(\d{1,20})", stated or "")
    return int(size[1]) if size else None
