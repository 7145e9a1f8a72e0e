"""The files to publish, with the digests by which they are compared and checked."""

import hashlib
import mimetypes
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.atomic import PARTIAL_SUFFIX
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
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
        size, whole, parts = path.stat().st_size, hashlib.sha256(), []
        for span in _parts(size):
            parts.append(md5())
            for block in blocks_of(path, span):
                whole.update(block)
                parts[-1].update(block)
        return cls(name, path, size, whole.hexdigest(), [part.digest() for part in parts])

    @property
    def parts(self) -> list[range]:
        return _parts(self.size)

    @property
    def tag(self) -> str:
        """Its ETag, once we have uploaded it."""
        return tag_of_parts(self.part_md5s) if self.part_md5s[1:] else self.part_md5s[0].hex()

    @property
    def labels(self) -> dict[str, object]:
        """What a bucket stores with it, as botocore's arguments."""
        kind, compression = mimetypes.guess_type(f"/{self.name}")
        kind = kind if kind and not compression else "application/octet-stream"
        return {"ContentType": kind, "Metadata": {"sha256": self.sha256}}


def blocks_of(path: Path, span: range) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(span.start)
        for start in span[::MIB]:
            if len(block := file.read(size := min(MIB, span.stop - start))) < size:
                raise changed_while_sent(path)
            yield block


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
