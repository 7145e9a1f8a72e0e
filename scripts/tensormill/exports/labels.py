"""A dataset's labels, as later steps read them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from tensormill.core.records import read_json, read_records, write_json, write_records
from tensormill.exports.lists import TEXTS

SUMMARY = "labels.json"
LABELS = "labels.jsonl"
UNMATCHED = "unmatched.jsonl"
SEVERAL = "several_labels.json"


class Row(TypedDict):
    """One entry of a label file, as it was written."""

    line: int
    image: str
    label: str


@dataclass(frozen=True)
class Labels:
    """As they are worked out, before they are stored."""

    method: str
    of_samples: list[int | None]
    classes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unmatched: list[Row] = field(default_factory=list)
    inputs: dict[str, Any] = field(default_factory=dict)
    texts: Iterable[dict[str, Any]] = ()  # each sample's words and answers; it is read only once
    selected: list[bool] | None = None  # where `select` leaves some samples out
    several: dict[str, list[int]] = field(default_factory=dict)  # by source, where there are more
    missing: int = 0  # samples that were asked for and that the source lacks
    groups: list[str] | None = None  # of each sample, where `limit` must keep a group whole

    def write(self, folder: Path) -> "Labelling":
        write_json(folder / SEVERAL, self.several)
        write_records(folder / LABELS, ({"label": label} for label in self.of_samples))
        has_answers = False

        def texts() -> Iterator[dict[str, Any]]:
            nonlocal has_answers
            for text in self.texts:
                has_answers = has_answers or "truth" in text
                yield text

        write_records(folder / TEXTS, texts())
        write_records(folder / UNMATCHED, self.unmatched)
        summary = {
            "method": self.method,
            "classes": self.classes,
            "class_count": len(self.classes) or len(set(self.of_samples) - {None}),
            "notes": self.notes,
            "unmatched_count": len(self.unmatched),
            "has_answers": has_answers,
            "inputs": self.inputs,
            "missing": self.missing,
        }
        write_json(folder / SUMMARY, summary)
        return Labelling.read(folder)


@dataclass(frozen=True)
class Labelling:
    folder: Path
    method: str  # "none" where there are no labels
    classes: list[str]  # by index; empty where the labels are bare numbers
    class_count: int
    notes: list[str]
    unmatched_count: int
    has_answers: bool  # such as transcripts, which are no classes
    inputs: dict[str, Any]  # paths and digests, for the manifest
    missing: int = 0

    @classmethod
    def read(cls, folder: Path) -> "Labelling":
        return cls(folder, **read_json(folder / SUMMARY))

    def labels(self) -> Iterator[int | None]:
        """One for each sample of the listing, in its order."""
        return (record["label"] for record in read_records(self.folder / LABELS))

    def several(self) -> dict[str, list[int]]:
        """All the right labels of each source that has more than one."""
        return dict(read_json(self.folder / SEVERAL))

    def texts(self) -> Iterator[dict[str, Any]]:
        """One for each sample of the listing, or none at all."""
        return read_records(self.folder / TEXTS)

    def unmatched(self) -> Iterator[Row]:
        """The labels that have no sample."""
        return read_records(self.folder / UNMATCHED)
