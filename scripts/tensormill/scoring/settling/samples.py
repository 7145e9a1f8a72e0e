"""The results by which a run's signature is judged, spread through the export."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.heads.base import Head
from tensormill.scoring.outputs import BadResultError, Layout, Outputs, Spec, in_words
from tensormill.scoring.settling import axes, bits
from tensormill.scoring.signature import (
    OutputSignature,
)

Reading = tuple[OutputSignature, ...]  # of all the outputs, in the order of their files
_ROWS_TO_AGREE = 101
_BYTES_TO_JUDGE = 32 * 10**6


class Samples:
    layout: Layout  # of the commonest result, as it is stored
    frame: Frame  # of its tensor

    def __init__(self, source: Outputs, head: Head, frames: Sequence[Frame]) -> None:
        self._source = source
        self._head = head
        self._frames = frames
        self.rows = self._usual_rows()

    def _usual_rows(self) -> list[int]:
        """The commonest result settles the types, so that a half-written file is no float16."""
        rows = [row for row in range(len(self._frames)) if self._source.has(row)]
        forms = {}
        for row in rows[:: len(rows) // _ROWS_TO_AGREE + 1]:
            with suppress(BadResultError):  # it is listed with the others
                layout = self._source.layout(row)
                if _bytes(layout) or self._head.is_ragged:
                    forms[row] = self._frames[row].size, layout
        counts = Counter(forms.values())
        if not counts:
            return []
        usual = max(counts, key=lambda form: (_bytes(form[1]) > 0, counts[form], form))
        self.layout = usual[1]
        rows = [row for row in forms if forms[row] == usual]
        self.frame = self._frames[rows[0]]
        self._other_rows = [row for row in forms if forms[row] != usual]
        return rows

    @cached_property
    def stored(self) -> dict[int, list[Array]]:
        """The outputs as they are stored, for some rows of the usual form."""
        wanted = max(_BYTES_TO_JUDGE // max(_bytes(self.layout), 1), 1)
        samples = {}
        for row in self.rows[:: math.ceil(len(self.rows) / wanted)]:
            with suppress(BadResultError):
                samples[row] = list(self._source.read(row).values())
        return samples

    def excerpt(self, index: int) -> Array:
        files = [arrays[index] for arrays in self.stored.values()]
        if self._head.is_ragged and sum(map(len, files)) < 4096:  # few rows may be of one size
            for row in self._other_rows:
                with suppress(BadResultError):
                    data = list(self._source.read(row).values())[index]
                    files.append(data[: len(data) - len(data) % 8])
        return bits.excerpt(files)

    def values(self, output: OutputSignature, index: int) -> list[Array]:
        """Of one output in each of the samples, as the head would get them."""
        return [self.unpacked(arrays[index], output) for arrays in self.stored.values()]

    def unpacked(self, stored: Array, output: OutputSignature) -> Array:
        if self._source.form == "bytes":
            stored = stored.view(output.dtype)
        return axes.unpacked(stored, output)

    def forget(self) -> None:
        """Free their memory, once all is settled."""
        vars(self).pop("stored", None)


def _bytes(layout: Layout) -> int:
    return sum(spec.nbytes for spec in layout)


def types_of(reading: Reading) -> tuple[str | None, ...]:
    return tuple(output.dtype for output in reading)


def reading_in_words(reading: Reading) -> str:
    return in_words(tuple(Spec(output.dtype or "", output.shape or ()) for output in reading))
