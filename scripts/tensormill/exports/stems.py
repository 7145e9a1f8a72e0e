"""File stems that device runners accept, a different one for every sample."""

import hashlib
import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence

# 255 bytes a name, less what runners add to it for their results.
_PLAIN = re.compile(r"[A-Za-z0-9_-]{1,200}")
_ODD_RUN = re.compile(r"[^A-Za-z0-9]+")
_READABLE_LENGTH = 60
_HASH_LENGTH = 10


def assign_stems(sources: Sequence[str]) -> list[str]:
    """A stem for each of these distinct paths, unique even where letter case is ignored.

    A plain stem that no other sample has is kept. Any other is made from the sample's own path,
    so it depends neither on the order of the samples nor on which others there are.
    """
    own = [own_stem(source) for source in sources]
    uses = Counter(stem.lower() for stem in own)
    stems = [
        stem if uses[stem.lower()] == 1 and _PLAIN.fullmatch(stem) else _made(source, _HASH_LENGTH)
        for source, stem in zip(sources, own, strict=True)
    ]
    # Where a made stem happens to equal another, the whole digest tells them apart.
    uses = Counter(stem.lower() for stem in stems)
    return [
        stem if uses[stem.lower()] == 1 else _made(source, 64)
        for source, stem in zip(sources, stems, strict=True)
    ]


def own_stem(source: str) -> str:
    name = source.rpartition("/")[2]
    stem = name.rpartition(".")[0]
    return stem if stem.strip(".") else name  # as `splitext`, which takes four times as long


def _made(source: str, hash_length: int) -> str:
    readable = _ODD_RUN.sub("_", posixpath.splitext(source)[0])[-_READABLE_LENGTH:].strip("_")
    digest = hashlib.sha256(os.fsencode(source)).hexdigest()
    return f"{readable or 'img'}-{digest[:hash_length]}"
