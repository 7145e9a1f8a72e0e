"""An export in which each window of a text counts as a sample.

A stream is one text with thousands of windows. They are read, scored and left out one at a time.
"""

from functools import cached_property
from typing import Any

from tensormill.exports.result import Export, Original
from tensormill.scoring.real_positions import is_stream


class Blocks(Export):
    def __init__(self, export: Export) -> None:
        super().__init__(export.folder, export.manifest)
        self._export = export
        self.samples = export.samples
        self._text_of_rows = [
            index for index, original in enumerate(export.originals) for _ in original.rows
        ]

    @property
    def noun(self) -> str:
        return "block"

    @cached_property
    def originals(self) -> list[Original]:
        samples = enumerate(self.samples)
        return [Original(sample.stem, sample.label, range(row, row + 1)) for row, sample in samples]

    @cached_property
    def texts(self) -> list[dict[str, Any]]:
        """Each block has the whole text that it is a part of."""
        texts = self._export.texts
        return [texts[index] for index in self._text_of_rows] if texts else []

    def words(self, index: int) -> str:
        """The start of a stream would say nothing of its later blocks."""
        return "" if is_stream(self._export) else self._export.words(self._text_of_rows[index])
