"""Which positions of an export of texts or audio are real, and which are padding."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from tensormill.recipes.hub import usual_name
from tensormill.scoring.lazy import Array, Export, np

_MASKS = ("attention_mask", "mask")
# Kaldi's features and wav2vec2's convolutions both make frames of this width and such steps.
_FRAME_SECONDS = 0.025
_STEP_SECONDS = 0.01
# How many of a clip's samples, or of its features' frames, models join in one frame.
_USUAL_STEPS = (320, 160, 640, 1280, 480, 960, 256, 512, 128, 2, 4, 6, 8, 5, 10, 20, 40, 80)
_MORE_FRAMES = (0, -1, -2, -3, 1)  # than whole steps. Convolutions lose some, and centring adds one
# WeNet's and ESPnet's: how many of those frames make one, and how many more it reads.
_SUBSAMPLINGS = ((4, 6), (6, 10), (8, 14))
_SPREAD_PADDED = 24
_SPREAD_ANY = 8


class Extent(NamedTuple):
    """The real part of one row's tensors, counted in tokens or in a clip's samples."""

    real: int
    padded: int
    mask: Array | None = None  # for each position, unless the real ones simply come first
    rate: int = 0  # of a clip, if that is known
    is_audio: bool = False

    @property
    def is_padded(self) -> bool:
        return self.real < self.padded

    def along(self, side: int) -> Array:
        """For each position of an axis of that length, whether it is real.

        The axis spans the padded input, at any resolution: a clip's frames, or a text's tokens.
        """
        if self.mask is None:
            return np.arange(side) < self._frames(side)
        mask: Array = self.mask[np.arange(side) * self.padded // max(side, 1)]
        return mask

    def usual_sides(self) -> list[int]:
        """The lengths that an axis may have, if it spans the padded input."""
        if not self.is_audio:
            return [self.padded]
        frames = (self.padded // step + more for more in _MORE_FRAMES for step in _USUAL_STEPS)
        return [side for side in dict.fromkeys((self.padded, *frames)) if side > 1]

    def fits(self, side: int) -> bool:
        return side in self.usual_sides()

    def is_like(self, other: "Extent") -> bool:
        if (self.real, self.padded) != (other.real, other.padded):
            return False
        has_mask = self.mask is not None or other.mask is not None
        return not has_mask or np.array_equal(self.along(self.padded), other.along(self.padded))

    def unpadded(self) -> "Extent":
        return self._replace(padded=self.real, mask=None)

    def shortened(self, count: int) -> "Extent":
        """With only that many real positions: those that are furthest from the padding."""
        if count >= self.real:
            return self
        if self.mask is None:
            return self._replace(real=count)
        is_left_padded = self.mask[-1] and not self.mask[0]
        numbers = self.mask.cumsum()
        kept = numbers > self.real - count if is_left_padded else numbers <= count
        return self._replace(real=count, mask=self.mask & kept)

    def _frames(self, side: int) -> int:
        if not self.is_padded:
            return side
        if self.rate and side:
            width = round(self.rate * _FRAME_SECONDS)
            step = round(self.rate * _STEP_SECONDS)
            stride = max(round(self.padded / side / step), 1)
            # Of other counts of context, the largest first: it takes in no frame of the padding.
            others = [(stride, context) for context in range(2 * stride, 0, -1) if stride > 1]
            for joined, context in [(stride, 0), *_SUBSAMPLINGS, *others]:
                reach = width + context * step
                if (self.padded - reach) // (joined * step) + 1 == side:
                    return max((self.real - reach) // (joined * step) + 1, 1)
        return math.ceil(side * self.real / self.padded)


def is_stream(export: Export) -> bool:
    """Whether it is one text, cut into blocks."""
    return len(export.originals) == 1 and any(text.get("form") == "stream" for text in export.texts)


class RealPositions:
    """A row is an index into the export's samples."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self.is_audio = export.manifest.stage == "audio"
        self._is_sequence = export.manifest.stage in ("texts", "audio")

    def extent(self, row: int) -> Extent | None:
        """None for images, and for a user's function that gives no mask."""
        if not self._is_sequence:
            return None
        count = self._counts[row]
        if count is not None and self.is_audio:
            lengths = [length for length in self._recipe.get("length", ()) if length >= count]
            rate = self._recipe.get("rate", 0)
            return Extent(count, min(lengths, default=count), rate=rate, is_audio=True)
        # Exports of earlier releases do not record the side, but their mask shows it.
        if count is not None and ("pad_side" in self._recipe or not self._mask_name):
            padded = self._export.samples[row].shapes[0][-1]
            if self._recipe.get("pad_side") == "left":
                return Extent(count, padded, mask=np.arange(padded) >= padded - count)
            return Extent(count, padded)
        return self._of_mask(row)

    def mask(self, row: int, side: int) -> Array:
        """For each position of an output's token or time axis of that length, whether it is real.

        All are, if the export does not tell.
        """
        extent = self.extent(row)
        return extent.along(side) if extent else np.ones(side, bool)

    @cached_property
    def padded_rows(self) -> list[int]:
        """Those that have any padding."""
        if not self._is_sequence:
            return []
        extents = map(self.extent, range(len(self._export.samples)))
        return [row for row, extent in enumerate(extents) if extent and extent.is_padded]

    @cached_property
    def spread_rows(self) -> list[int]:
        """Some from all through the export, and the padded ones first. Empty if none is padded."""
        padded = self.padded_rows
        if not padded:
            return []
        count = len(self._export.samples)
        rows = padded[:: len(padded) // _SPREAD_PADDED + 1]
        return list(dict.fromkeys([*rows, *range(0, count, count // _SPREAD_ANY + 1)]))

    def _of_mask(self, row: int) -> Extent | None:
        if not self._mask_name:
            return None
        values = self._export.tensors(self._export.samples[row])[self._mask_name]
        if values.size != max(values.shape, default=0):  # a mask for each pair of positions
            return None
        # One that is added to the attention's scores has 0 at the real positions.
        is_additive = values.min() < 0 or not values.any()
        mask = (values == 0 if is_additive else values != 0).ravel()
        return Extent(int(mask.sum()), len(mask), mask, is_audio=self.is_audio)

    @cached_property
    def _mask_name(self) -> str | None:
        return next((name for name in self._export.dtypes if usual_name(name) in _MASKS), None)

    @cached_property
    def _recipe(self) -> Mapping[str, Any]:
        provided = self._export.provided
        return provided.get("huggingface") or provided.get("audio") or {}

    @cached_property
    def _counts(self) -> list[int | None]:
        """Of each row's real positions. The export does not count those of a user's function."""
        column = "length" if self.is_audio else "tokens"
        return [int(row[column]) if row.get(column) else None for row in self._export.rows()]
