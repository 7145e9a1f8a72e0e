"""An export of any kind, as scores and reports see it."""

import json
import math
from functools import cached_property
from pathlib import Path
from typing import Any

from tensormill.core.manifest import Manifest
from tensormill.exports.geometry import Frame
from tensormill.exports.lists import TEXTS
from tensormill.exports.result import Export, Sample
from tensormill.recipes.check import TensorKind

_NOUNS = {"images": "image", "texts": "text", "audio": "clip"}
_CAPTION_LENGTH = 300


class ScoredExport(Export):
    kind: TensorKind | None = None  # of its picture, if it has one

    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        super().__init__(folder, manifest)
        settings = self.manifest.settings
        self.noun = "sample" if settings.get("pattern") else _NOUNS[self.manifest.stage]
        # What a provider has said, in place of a list of steps.
        self.provided: dict[str, Any] = {}
        if isinstance(settings["steps"], dict):
            self.provided = settings["steps"]

    @cached_property
    def frames(self) -> list[Frame]:
        """For each of `samples`. A tensor that is no picture counts as rows of its last axis."""
        sizes = [_rows_and_columns(one.shapes[0]) for one in self.samples]
        known = {size: Frame(size, size, 1, 1, 0, 0) for size in set(sizes)}
        return [known[size] for size in sizes]

    def digest(self, sample: Sample) -> str:
        """Of its first input."""
        return self.manifest.outputs[self.file(sample, next(iter(self.dtypes)))]

    def words(self, place: int) -> str:
        """The start of an original's text or transcript."""
        record = json.loads(self._text_lines[place]) if self._text_lines else {}
        parts = record.get("parts") or [record.get("truth", "")]
        text = (" / " if len(parts) == 2 else " ").join(parts)
        return text[:_CAPTION_LENGTH] + "..." * (len(text) > _CAPTION_LENGTH)

    @cached_property
    def _text_lines(self) -> list[bytes]:
        """Not parsed, since a report shows only a few."""
        return self._lines(TEXTS)


def _rows_and_columns(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape[:-1]), math.prod(shape[-1:])
