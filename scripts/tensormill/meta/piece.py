"""A finished piece of a result folder, waiting under work/ to be put in place."""

from dataclasses import dataclass, field
from typing import Any

from tensormill.core.records import Record

FILES = "files"  # the piece's files, under their paths in the result


@dataclass(frozen=True, kw_only=True)
class Piece(Record):
    file_name = "piece.json"

    name: str  # a set's, or a database's role
    kind: str  # features or tasks
    files: dict[str, str]  # path -> what it holds, in a few words
    lines: list[str]  # for the terminal
    summary: dict[str, Any]
    inputs: dict[str, Any]
    versions: dict[str, str] = field(default_factory=dict)
    class_sizes: list[int] = field(default_factory=list)
