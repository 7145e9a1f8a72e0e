"""Checking an object's bytes against whatever checksum its server keeps."""

import base64
import hashlib
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

from tensormill.sources.remote.errors import DamagedError

SHA256_HEADER = "x-amz-meta-sha256"  # which publishing sets
MIB = 1 << 20
_USUAL_PARTS = (8, 5, 16, 15, 10, 32, 50, 64, 100, 128, 256, 512)  # MiB, of the common tools
_MD5 = re.compile("[0-9a-fA-F]{32}")
# In capitals it is Alibaba's, which is computed in another way.
_MD5_OF_PARTS = re.compile(r"[0-9a-f]{32}-([1-9]\d{0,4})")


class Hasher(Protocol):
    def update(self, data: bytes | memoryview, /) -> None: ...
    def hexdigest(self) -> str: ...


def md5(data: bytes = b"") -> "hashlib._Hash":
    return hashlib.md5(data, usedforsecurity=False)


def tag_of_parts(digests: list[bytes]) -> str:
    return f"{md5(b''.join(digests)).hexdigest()}-{len(digests)}"


class PartsHasher:
    """The ETag of an object that was uploaded in parts of these sizes."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self._edges = [0, *accumulate(sizes)]
        self._digests = [md5() for _ in self._edges[1:]]
        self._given = 0

    def update(self, data: bytes | memoryview) -> None:
        start, self._given = self._given, self._given + len(data)
        for _, piece, digest in self.pieces(range(start, self._given)):
            digest.update(data[piece.start - start : piece.stop - start])

    def pieces(self, span: range) -> Iterator[tuple[int, range, Hasher]]:
        """For each part that `span` reaches: its place, its share of `span`, and its own hasher."""
        for part in range(bisect_right(self._edges, span.start) - 1, len(self._digests)):
            start, stop = self._edges[part : part + 2]
            if start >= span.stop:
                return
            yield part, range(max(start, span.start), min(stop, span.stop)), self._digests[part]

    def hexdigest(self) -> str:
        return tag_of_parts([digest.digest() for digest in self._digests])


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


def tag_is_md5(headers: Mapping[str, str]) -> bool:
    """Only an S3 server's is, and then only if the object has no encryption key of its own."""
    encryption = headers.get("x-amz-server-side-encryption", "AES256")
    return (
        ("x-amz-request-id" in headers or "x-obs-request-id" in headers)
        and headers.get("x-obs-server-side-encryption", encryption) == "AES256"
        and "x-amz-server-side-encryption-customer-algorithm" not in headers
        and headers.get("x-obs-object-type", headers.get("x-amz-object-type")) != "Appendable"
    )


def checksum_of(
    headers: Mapping[str, str], size: int | None, part_size: Callable[[int], int | None]
) -> Checksum | None:
    sha256 = headers.get(SHA256_HEADER) or headers.get("x-checksum-sha256", "")
    if re.fullmatch("[0-9a-f]{64}", sha256):
        return Checksum("SHA-256", sha256, hashlib.sha256())
    tag = headers.get("etag", "").strip('"') if tag_is_md5(headers) else ""
    if _MD5.fullmatch(tag):
        return Checksum("MD5", tag.lower(), md5())
    if size and (in_parts := _MD5_OF_PARTS.fullmatch(tag)):
        sizes, is_guess = _part_sizes(size, int(in_parts[1]), part_size)
        return Checksum("ETag", tag, PartsHasher(sizes), is_guess) if sizes else None
    stated = headers.get("content-md5", "")
    if re.fullmatch("[A-Za-z0-9+/]{22}==", stated) and "content-range" not in headers:
        return Checksum("MD5", base64.b64decode(stated).hex(), md5())
    return None


def _part_sizes(
    size: int, count: int, part_size: Callable[[int], int | None]
) -> tuple[list[int], bool]:
    """The sizes, and whether they are a guess."""

    def evenly(first: int) -> list[int]:
        last = size - first * (count - 1)
        return [first] * (count - 1) + [last] if 0 < last <= first else []

    if count == 1:
        return [size], False
    if (first := part_size(1)) and first < size:
        if (sizes := evenly(first)) and part_size(count) == sizes[-1]:
            return sizes, False
        sizes = [part_size(number) or 0 for number in range(1, count + 1)]
        if sum(sizes) == size:
            return sizes, False
    guesses = (*_USUAL_PARTS, -(-size // (count * MIB)))
    return next(filter(None, (evenly(guess * MIB) for guess in guesses)), []), True
