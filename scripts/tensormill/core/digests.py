"""Digests, as hexadecimal text: XXH3-128 for an export's tensors, and SHA-256 for all else.

A tensor's digest only has to show damage and change, and XXH3 is many times as fast. The length of
a digest tells which kind it is.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

SHA256_LENGTH = 64
XXH128_LENGTH = 32
_BLOCK_BYTES = 1 << 22
_SORTED = json.JSONEncoder(sort_keys=True)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tensor_digest(data: bytes | memoryview) -> str:
    import xxhash  # only the envs that handle tensors have it

    return xxhash.xxh3_128_hexdigest(data)


def hash_like(digest: str) -> Any:
    """A new hash object, of the kind that made `digest`."""
    if len(digest) == SHA256_LENGTH:
        return hashlib.sha256()
    import xxhash

    return xxhash.xxh3_128()


def digest_like(digest: str, data: bytes) -> str:
    """That of `data`, of the same kind as `digest`."""
    state = hash_like(digest)
    state.update(data)
    return str(state.hexdigest())


def has_digest(path: Path, digest: str) -> bool:
    with path.open("rb") as file:
        return bool(hashlib.file_digest(file, lambda: hash_like(digest)).hexdigest() == digest)


@contextmanager
def digest_meanwhile(
    paths: Sequence[Path], known: str | None = None
) -> Iterator[Callable[[], str]]:
    """Of the files joined. It hashes beside the block's work, and stops if the block ends."""
    if known:
        yield lambda: known
        return
    from concurrent.futures import ThreadPoolExecutor  # slow to load, and few jobs need it

    ended = Event()

    def read() -> str:
        digest = hashlib.sha256()
        for path in paths:
            with path.open("rb") as file:
                while not ended.is_set() and (block := file.read(_BLOCK_BYTES)):
                    digest.update(block)
        return digest.hexdigest()

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(read).result
        finally:
            ended.set()


def files_digest(digests: Collection[str]) -> str:
    """Of one file, its own. Of several, `sha256sum FILES | cut -c1-64 | sort | sha256sum`."""
    if len(digests) == 1:
        return next(iter(digests))
    return hashlib.sha256("".join(f"{one}\n" for one in sorted(digests)).encode()).hexdigest()


def value_digest(value: object) -> str:
    """The digest of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(_SORTED.encode(value).encode()).hexdigest()
