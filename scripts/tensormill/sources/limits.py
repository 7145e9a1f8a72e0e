"""How much one source may hold."""

from dataclasses import dataclass

MAX_FOLDER_DEPTH = 64


@dataclass(frozen=True)
class SourceLimits:
    """The defaults are above ImageNet's training set: 148 GB in 1.28 million files."""

    unpacked_bytes: int = 500 * 10**9
    entries: int = 5_000_000
