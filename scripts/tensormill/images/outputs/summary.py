"""The account of an export that the user is shown."""

from pathlib import Path
from typing import Any

from tensormill.core.phrases import counted, examples
from tensormill.images.labels.labelling import Labelling
from tensormill.images.listing import Listing
from tensormill.images.outputs.totals import Totals
from tensormill.images.result_files import IGNORED_TABLE, REJECTS_TABLE, SAMPLES_TABLE

_NOTES = {
    "exif": "with an EXIF rotation that was not applied",
    "rotated": "rotated as their EXIF data says",
    "16-bit": "in 16-bit grey, scaled to 8 bits",
    "alpha": "with transparency, which was dropped",
    "frames": "with several frames, of which the first was taken",
    "renamed": f"renamed for device runners ({SAMPLES_TABLE} maps back)",
    "rejected": f"left out as unusable (see {REJECTS_TABLE})",
}


class Summary:
    def __init__(self, listing: Listing, labelling: Labelling, totals: Totals) -> None:
        self._listing = listing
        self._labelling = labelling
        self._ignored = [one["source"] for one in listing.ignored()]
        self._counts, self._examples = totals.notes, totals.examples

    def counts(self) -> dict[str, Any]:
        rejected = self._counts["rejected"]
        return {
            "images": self._listing.count,
            "exported": self._listing.count - rejected,
            "rejected": rejected,
            "ignored_files": len(self._ignored),
            "classes": self._labelling.class_count,
            "notes": {note: self._counts[note] for note in _NOTES if note != "rejected"},
        }

    def lines(self, result: Path, tensor: str) -> list[str]:
        exported = f"{self.counts()['exported']:,} of {counted(self._listing.count, 'image')}"
        details = [self._labels_line(), *self._labelling.notes]
        for note, meaning in _NOTES.items():
            if count := self._counts[note]:
                some = self._examples[note]
                shown = ", ".join(some) + (", ..." if count > len(some) else "")
                details.append(f"{counted(count, 'image')} {meaning}: {shown}")
        if self._ignored:
            ignored = counted(len(self._ignored), "other file")
            details.append(f"{ignored} ignored (see {IGNORED_TABLE}): {examples(self._ignored)}")
        return [f"{result}: exported {exported} as {tensor}", *(f"  {one}" for one in details)]

    def _labels_line(self) -> str:
        if self._labelling.method == "none":
            return "no labels"
        classes = counted(self._labelling.class_count, "class", "classes")
        return f"labels from {self._labelling.method}: {classes}"
