"""A dataset's labels, as later steps read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.records import read_json, read_records

SUMMARY, LABELS = "labels.json", "labels.jsonl"


@dataclass(frozen=True)
class Labelling:
    folder: Path
    method: str  # "none" where there are no labels
    classes: list[str]  # by index
    notes: list[str]

    @classmethod
    def read(cls, folder: Path) -> "Labelling":
        return cls(folder, **read_json(folder / SUMMARY))

    def labels(self) -> Iterator[int | None]:
        """One for each sample of the listing, in its order."""
        return (record["label"] for record in read_records(self.folder / LABELS))
