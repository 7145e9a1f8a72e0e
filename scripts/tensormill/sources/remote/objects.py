"""What a server holds, the local paths of its keys, and what fetching needs of any server."""

import hashlib
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.sources.limits import MAX_FOLDER_DEPTH
from tensormill.sources.remote.checksums import Checksum
from tensormill.sources.remote.network import Response
from tensormill.sources.remote.retry_policy import RetryPolicy

_HADOOP_MARKER = "_$folder$"
_LONGEST_NAME = 255  # in bytes, on nearly every file system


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
        names = sorted(self.files)
        of_each_file = ((self.files[name].stamp, *self.files[name].aliases) for name in names)
        of_each_kind = zip(*of_each_file, strict=True) if names else [()]
        digests = []
        for stamps in of_each_kind:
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
    def require_same(self, remote: RemoteObject, response: Response) -> None:
        """Raise unless `response` is of the version that was listed."""

    @abstractmethod
    def checksum(self, remote: RemoteObject, headers: Mapping[str, str]) -> Checksum | None: ...

    def head(self, key: str) -> Response:
        """By a GET of one byte, since HEAD would break a presigned address, and names no cause."""
        response, _ = self.start_of(key, size=1)
        return response

    def start_of(self, key: str, size: int, as_range: bool = True) -> tuple[Response, bytes]:
        """The response, and up to `size` bytes of it."""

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


def as_file(name: str, found: RemoteObject) -> Contents:
    name = name.replace("\\", "/").rpartition("/")[2]
    if not _parts(name) or _flaw([name]):
        name = "data"
    return Contents(is_folder=False, files={name: found}, folders=set())


def as_folder(
    address: str, listed: Iterable[tuple[str, RemoteObject]], max_entries: int
) -> Contents:
    """`listed` pairs each object with the part of its key that follows the prefix."""
    files: dict[str, RemoteObject] = {}
    folders: set[str] = set()
    problems = []
    progress = Progress(f"list {address}", "objects")
    for count, (name, remote) in enumerate(listed, 1):
        if count > max_entries:
            raise too_many(address, max_entries)
        progress.advance()
        is_marker = remote.size == 0 and (not name or name.endswith(("/", _HADOOP_MARKER)))
        parts = _parts(name.removesuffix(_HADOOP_MARKER) if is_marker else name)
        path = "/".join(parts)
        flaw = _flaw(parts)
        if flaw:
            problems.append(f"{name}: {flaw}")
        elif is_marker:
            _add_with_parents(folders, path)
        elif not path or name.endswith("/"):
            problems.append(f"{name or '/'}: is named as a folder, but holds data")
        elif path in files:
            problems.append(f"{name}: another key would be the file {path} too")
        else:
            files[path] = remote
            _add_with_parents(folders, path.rpartition("/")[0])
    for path in sorted(folders & files.keys()):
        if files.pop(path).size != 0:  # an empty one is some tools' marker
            problems.append(f"{path}: is both a file and a folder")
    if problems:
        raise UserError(
            f"{address} has {counted(len(problems), 'key')} that no file can be named after. "
            "Rename them, or name a narrower prefix:",
            problems,
        )
    return Contents(is_folder=True, files=files, folders=folders)


def too_many(address: str, max_entries: int) -> UserError:
    return UserError(
        f"{address} holds more than {max_entries:,} objects. If that is as it should be, "
        "raise limits.entries."
    )


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _flaw(parts: list[str]) -> str | None:
    if ".." in parts:
        return "leads out of its folder"
    if len(parts) > MAX_FOLDER_DEPTH:
        return f"is more than {MAX_FOLDER_DEPTH} folders deep"
    if any("\0" in part or len(os.fsencode(part)) > _LONGEST_NAME for part in parts):
        return f"has a NUL, or a name of more than {_LONGEST_NAME} bytes"
    return None


def _add_with_parents(folders: set[str], path: str) -> None:
    while path and path not in folders:
        folders.add(path)
        path = path.rpartition("/")[0]
