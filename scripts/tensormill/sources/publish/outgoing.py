"""The files to publish, with the digests by which they are compared and checked."""

import hashlib
import math
import mimetypes
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.atomic import PARTIAL_SUFFIX
from tensormill.core.console import say
from tensormill.core.digests import SHA256_LENGTH, hash_like
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.ownership import entries
from tensormill.core.phrases import examples
from tensormill.sources.limits import SourceLimits
from tensormill.sources.remote.checksums import MIB, md5, tag_of_parts
from tensormill.sources.walk import is_folder, walk

PART_BYTES = 16 * MIB
_MAX_PARTS = 10_000  # S3's limit


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A file as it was when it was hashed. A log that grows meanwhile is sent as it was then."""

    name: str
    path: Path
    size: int
    sha256: str
    part_md5s: list[bytes]
    is_as_promised: bool

    @classmethod
    def read(cls, name: str, path: Path, promised: str | None = None) -> "Outgoing":
        """`promised` is its digest in a manifest, which for a tensor is no SHA-256."""
        size = path.stat().st_size
        sha256 = hashlib.sha256()
        wholes = [sha256]
        if promised and len(promised) != SHA256_LENGTH:
            wholes.append(hash_like(promised))
        parts = []
        for span in _parts(size):
            parts.append(md5())
            for block in blocks_of(path, span):
                for whole in wholes:
                    whole.update(block)
                parts[-1].update(block)
        md5s = [part.digest() for part in parts]
        return cls(name, path, size, sha256.hexdigest(), md5s, wholes[-1].hexdigest() == promised)

    @property
    def parts(self) -> list[range]:
        return _parts(self.size)

    @property
    def is_in_parts(self) -> bool:
        return len(self.part_md5s) > 1

    @property
    def tag(self) -> str:
        """Its ETag, once we have uploaded it."""
        return tag_of_parts(self.part_md5s) if self.is_in_parts else self.part_md5s[0].hex()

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
            size = min(MIB, span.stop - start)
            block = file.read(size)
            if len(block) < size:
                raise changed_while_sent(path)
            yield block


def changed_while_sent(path: Path) -> UserError:
    return UserError(f"{path} changed while it was being published. Publish it again.")


def names_in(folder: Path) -> list[str]:
    """Links are followed, once they are known to stay inside."""
    links = links_out_of(folder)
    if links:
        raise UserError(
            f"{folder} was not published, since these links lead out of it. "
            "Delete them, or put copies in their place:",
            links,
        )
    names: list[str] = []
    unreadable: list[str] = []
    for name, entry in walk(folder, SourceLimits.entries):
        if is_folder(entry) or is_scratch(name):
            continue
        if os.path.isfile(entry.path):
            names.append(name)
        else:
            unreadable.append(name)
    if unreadable:
        say(f"{folder}: left out, as broken links, pipes or devices: {examples(unreadable)}")
    return names


def links_out_of(folder: Path) -> list[str]:
    """The links in `folder` that lead to a file or a folder elsewhere."""
    top = os.path.realpath(folder)
    links = []
    for name in entries(folder):
        path = os.path.join(folder, name)
        if name.endswith("/") or not os.path.islink(path) or is_scratch(name):
            continue
        has_content = os.path.isfile(path) or os.path.isdir(path)
        if has_content and not Path(os.path.realpath(path)).is_relative_to(top):
            links.append(name)
    return sorted(links)


def is_scratch(path: str) -> bool:
    """Snakemake's timestamps, our own records and unfinished files are no part of a result."""
    for name in path.split("/"):
        is_partial = name.startswith(".") and name.endswith(PARTIAL_SUFFIX)
        if is_partial or name in (PRIVATE, ".snakemake_timestamp"):
            return True
    return False


def _parts(size: int) -> list[range]:
    step = max(PART_BYTES, math.ceil(size / (_MAX_PARTS * MIB)) * MIB)
    return [range(start, min(start + step, size)) for start in range(0, size or 1, step)]
