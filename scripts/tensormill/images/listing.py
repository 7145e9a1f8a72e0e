"""A dataset's samples in order, as later steps read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from tensormill.core.records import read_json, read_records

SUMMARY, SAMPLES, IGNORED = "listing.json", "samples.jsonl", "ignored.jsonl"


class Sample(TypedDict):
    source: str  # path inside the dataset
    stem: str


class Ignored(TypedDict):
    source: str
    reason: str


@dataclass(frozen=True)
class Listing:
    folder: Path
    origin: str  # the location as the user named it
    count: int
    empty_folders: list[str]

    @classmethod
    def read(cls, folder: Path) -> "Listing":
        return cls(folder, **read_json(folder / SUMMARY))

    def samples(self, start: int = 0, stop: int | None = None) -> Iterator[Sample]:
        return read_records(self.folder / SAMPLES, start, stop)

    def ignored(self) -> Iterator[Ignored]:
        return read_records(self.folder / IGNORED)
