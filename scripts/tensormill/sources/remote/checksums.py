"""Checking an object's bytes against whatever checksum its server keeps."""

import base64
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tensormill.sources.remote.errors import DamagedError

MIB = 1 << 20
_USUAL_PARTS = (8, 5, 16, 15, 10, 32, 50, 64, 100, 128, 256, 512)  # MiB, of the common tools
_MD5 = re.compile("[0-9a-fA-F]{32}")
# In capitals it is Alibaba's, which is computed in another way.
_MD5_OF_PARTS = re.compile(r"[0-9a-f]{32}-([1-9]\d{0,4})")


class Hasher(Protocol):
    def update(self, data: bytes, /) -> None: ...
    def hexdigest(self) -> str: ...


def md5(data: bytes = b"") -> "hashlib._Hash":
    return hashlib.md5(data, usedforsecurity=False)


def hash_range(hasher: Hasher, path: Path, span: range) -> None:
    with path.open("rb") as file:
        file.seek(span.start)
        for start in span[::MIB]:
            hasher.update(file.read(min(MIB, span.stop - start)))


def etag(headers: Mapping[str, str]) -> str:
    return headers.get("etag", "").strip('"')


def tag_of_parts(digests: list[bytes]) -> str:
    return f"{md5(b''.join(digests)).hexdigest()}-{len(digests)}"


class PartsHasher:
    """The ETag of an object that was uploaded in parts of these sizes."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self._sizes = iter(sizes)
        self._left = 0
        self._parts: list[hashlib._Hash] = []

    def update(self, data: bytes) -> None:
        while data:
            if not self._left:
                self._parts.append(md5())
                self._left = next(self._sizes, len(data))
            piece = data[: self._left]
            data = data[self._left :]
            self._parts[-1].update(piece)
            self._left -= len(piece)

    def hexdigest(self) -> str:
        return tag_of_parts([part.digest() for part in self._parts])


@dataclass(frozen=True)
class Checksum:
    name: str
    wanted: str
    hasher: Hasher
    is_guess: bool = False  # then a match proves the bytes, but a mismatch proves nothing

    def confirm(self) -> bool:
        found = self.hasher.hexdigest()
        if found != self.wanted and not self.is_guess:
            raise DamagedError(f"its {self.name} is {found}, and the server's is {self.wanted}")
        return found == self.wanted


def tag_is_md5(headers: Mapping[str, str], in_parts: bool = False) -> bool:
    """Whether the ETag is known to be made of MD5s. Many that look it are not."""
    server = headers.get("server", "")
    encryption = {
        (name.partition("-server-side-encryption")[2], value)
        for name, value in headers.items()
        if "-server-side-encryption" in name
    }
    return (
        _is_from_s3(headers)
        # OBS calls its own encryption AES256 too, and its ETag is then no MD5.
        and (not encryption or (encryption == {("", "AES256")} and server == "AmazonS3"))
        and headers.get("x-obs-object-type", headers.get("x-amz-object-type")) != "Appendable"
        # MinIO with --no-compat makes these up, and OBS does not say how it computes them.
        and not (in_parts and server.startswith(("MinIO", "OBS")))
    )


def _is_from_s3(headers: Mapping[str, str]) -> bool:
    return "x-amz-request-id" in headers or "x-obs-request-id" in headers


def checksum_of(
    headers: Mapping[str, str], size: int | None, part_size: Callable[[int], int | None]
) -> Checksum | None:
    sha256 = headers.get("x-amz-meta-sha256") or headers.get("x-checksum-sha256", "")
    if re.fullmatch("[0-9a-f]{64}", sha256):
        return Checksum("SHA-256", sha256, hashlib.sha256())
    stated = headers.get("content-md5", "")
    if re.fullmatch("[A-Za-z0-9+/]{22}==", stated) and "content-range" not in headers:
        return Checksum("MD5", base64.b64decode(stated).hex(), md5())
    tag = etag(headers) if _is_from_s3(headers) else ""
    if _MD5.fullmatch(tag):
        return Checksum("MD5", tag.lower(), md5(), is_guess=not tag_is_md5(headers))
    in_parts = _MD5_OF_PARTS.fullmatch(tag)
    if size and in_parts:
        sizes, are_told = _part_sizes(size, int(in_parts[1]), part_size)
        is_guess = not (are_told and tag_is_md5(headers, in_parts=True))
        return Checksum("ETag", tag, PartsHasher(sizes), is_guess) if sizes else None
    return None


def _part_sizes(
    size: int, count: int, part_size: Callable[[int], int | None]
) -> tuple[list[int], bool]:
    """The sizes, and whether the server told them."""

    def evenly(first: int) -> list[int]:
        last = size - first * (count - 1)
        return [first] * (count - 1) + [last] if 0 < last <= first else []

    first = part_size(1)
    if first and (first < size or count == 1):
        sizes = evenly(first)
        if sizes and part_size(count) == sizes[-1]:
            return sizes, True
        sizes = [part_size(number) or 0 for number in range(1, count + 1)]
        if sum(sizes) == size:
            return sizes, True
    smallest_that_fits = math.ceil(size / (count * MIB))
    for mebibytes in (*_USUAL_PARTS, smallest_that_fits):
        sizes = evenly(mebibytes * MIB)
        if sizes:
            return sizes, False
    return [], False
