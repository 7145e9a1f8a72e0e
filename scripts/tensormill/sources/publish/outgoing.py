"""The files to publish, with the digests by which they are compared and checked."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tensormill.core.atomic import PARTIAL_SUFFIX
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.litter import PRIVATE
from tensormill.core.phrases import examples
from tensormill.sources.limits import SourceLimits
from tensormill.sources.remote.checksums import MIB, md5, tag_of_parts
from tensormill.sources.walk import is_folder, walk

PART_BYTES = 16 * MIB
_MOST_PARTS = 10_000  # S3's limit


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A file as it was when it was hashed. A log that grows meanwhile is sent as it was then."""

    name: str
    path: Path
    size: int
    sha256: str
    part_md5s: list[bytes]

    @classmethod
    def read(cls, name: str, path: Path) -> "Outgoing":
        size = path.stat().st_size
        parts = _parts(size)
        if size <= MIB and not parts[1:]:
            data = bytes_of(path, parts[0])
            return cls(name, path, size, hashlib.sha256(data).hexdigest(), [md5(data).digest()])

        def digest(hasher: "hashlib._Hash", span: range) -> bytes:
            for block in blocks_of(path, span):
                hasher.update(block)
            return hasher.digest()

        with ThreadPoolExecutor(1) as helper:
            md5s = helper.map(lambda part: digest(md5(), part), parts)
            return cls(name, path, size, digest(hashlib.sha256(), range(size)).hex(), list(md5s))

    @property
    def parts(self) -> list[range]:
        return _parts(self.size)

    @property
    def tag(self) -> str:
        """Its ETag, once we have uploaded it."""
        return tag_of_parts(self.part_md5s) if self.part_md5s[1:] else self.part_md5s[0].hex()


def bytes_of(path: Path, span: range) -> bytes:
    with path.open("rb") as file:
        file.seek(span.start)
        return _exactly(len(span), file, path)


def blocks_of(path: Path, span: range) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(span.start)
        for start in range(span.start, span.stop, MIB):
            yield _exactly(min(MIB, span.stop - start), file, path)


def _exactly(size: int, file: BinaryIO, path: Path) -> bytes:
    if len(data := file.read(size)) < size:
        raise changed_while_sent(path)
    return data


def changed_while_sent(path: Path) -> UserError:
    return UserError(f"{path} changed while it was being published. Publish it again.")


def names_in(folder: Path) -> list[str]:
    """Links are followed. Snakemake's timestamps and our own records are no results."""
    names: list[str] = []
    unreadable: list[str] = []
    for name, entry in walk(folder, SourceLimits.entries):
        if not is_folder(entry) and not any(map(_is_scratch, name.split("/"))):
            (names if Path(entry.path).is_file() else unreadable).append(name)
    if unreadable:
        say(f"{folder}: left out, as broken links, pipes or devices: {examples(unreadable)}")
    return names


def _is_scratch(name: str) -> bool:
    is_partial = name[0] == "." and name.endswith(PARTIAL_SUFFIX)
    return is_partial or name in (PRIVATE, ".snakemake_timestamp")


def _parts(size: int) -> list[range]:
    step = max(PART_BYTES, -(-size // (_MOST_PARTS * MIB)) * MIB)
    return [range(start, min(start + step, size)) for start in range(0, size or 1, step)]
