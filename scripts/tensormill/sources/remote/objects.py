"""What a server holds, and what fetching needs of any kind of server."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from tensormill.sources.remote.connections import Response
from tensormill.sources.remote.retry_policy import RetryPolicy

FIRST_BYTE = {"Range": "bytes=0-0"}  # a HEAD would break a presigned address, and names no cause


class RemoteObject(NamedTuple):
    key: str  # what its store asks the server for
    size: int | None  # a web server need not say
    tag: str  # changes with the content; empty if the server gives nothing that does
    in_ranges: bool = True

    @property
    def stamp(self) -> str:
        return f"{self.size} {self.tag}"


@dataclass(frozen=True)
class Contents:
    is_folder: bool
    files: dict[str, RemoteObject]  # by local path
    folders: set[str]

    @cached_property
    def version(self) -> str:
        digest = hashlib.sha256(json.dumps([self.is_folder, sorted(self.folders)]).encode())
        for name in sorted(self.files):
            digest.update(f"{name}\0{self.files[name].stamp}\0".encode(errors="surrogateescape"))
        return digest.hexdigest()


class Store(Protocol):
    retry_policy: RetryPolicy

    def contents(self, most_entries: int) -> Contents: ...

    def address_of(self, key: str) -> str:
        """For messages."""

    def get(self, key: str, headers: Mapping[str, str]) -> AbstractContextManager[Response]:
        """One try. Any answer but 200, 206 and 416 raises."""

    def part_size(self, key: str, number: int) -> int | None:
        """Of an object that was uploaded in parts, if the server tells."""


def tag_of(headers: Mapping[str, str]) -> str:
    return headers.get("etag", "").strip('"') or headers.get("last-modified", "")


def described(key: str, first_byte: Response) -> RemoteObject:
    """From the answer to a request for FIRST_BYTE."""
    headers = first_byte.headers
    if first_byte.status == 416:  # it has no first byte
        return RemoteObject(key, 0, "")
    if first_byte.status == 206:
        first_byte.read(2)  # keeps the connection usable
        total = re.fullmatch(r"bytes 0-0/(\d+)", headers.get("content-range", ""))
        return RemoteObject(key, int(total[1]) if total else None, tag_of(headers), bool(total))
    length = headers.get("content-length", "")
    return RemoteObject(key, int(length) if length.isdecimal() else None, tag_of(headers), False)
