"""Which values of a run are set beside which of its reference's.

A detector's boxes may be a thousand times as large as its scores, and would hide any fault in
those. So the two are compared apart: as the heads split them, or else as their values suggest.
The padding of texts and clips is left out.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensormill.exports.geometry import Array
from tensormill.scoring.heads.detector import Detector
from tensormill.scoring.outputs import BadResultError, Named
from tensormill.scoring.real_positions import Extent
from tensormill.scoring.run import Run
from tensormill.scoring.sequence_axes import BYTES_TO_JUDGE
from tensormill.scoring.signature import OutputSignature
from tensormill.scoring.survey import Survey
from tensormill.scoring.unpadded_pairs import Side, Unpadding

BOXES = "boxes"
_BOX_SIDES = 4
_OVERSHOOT = 0.02  # by which a quantised score may lie outside 0 to 1
_SOME_CONFIDENCE = 0.05
_NO_CONFIDENCE = 0.01


class Pair(NamedTuple):
    name: str  # of an output, or of a part
    ours: Array
    theirs: Array


class _Split(NamedTuple):
    """Of an output that holds both boxes and scores."""

    axis: int  # once axes of 1 are dropped
    is_score: Array  # for each place along it

    def parts(self, pair: Pair) -> list[Pair]:
        shape = max(np.squeeze(pair.theirs).shape, np.squeeze(pair.ours).shape, key=len)
        if shape[self.axis : self.axis + 1] != self.is_score.shape:
            return [pair]
        ours, theirs = pair.ours.reshape(shape), pair.theirs.reshape(shape)
        return [
            Pair(
                f"{pair.name} {part}",
                ours.compress(kept, self.axis),
                theirs.compress(kept, self.axis),
            )
            for part, kept in ((BOXES, ~self.is_score), ("scores", self.is_score))
        ]


class Pairing:
    def __init__(self, run: Run, reference: Run, has_answers: bool) -> None:
        self._run = run
        self._reference = reference
        self._is_aligned = has_answers and not (run.python_head or reference.python_head)
        self.has_outputs = all(_has_outputs(each) for each in (run, reference))
        self._splits: list[_Split | None] = []  # for each of the reference's outputs
        may_be_detector = not has_answers or isinstance(run.task.head, Detector)
        may_be_detector &= reference.export.manifest.stage == "images"
        is_users = reference.python_head and not reference.task.metrics
        if self.has_outputs and may_be_detector and not is_users:
            self._splits = _find_splits(Survey(reference.outputs, reference.export.frames))

    def parts(
        self, index: int, ours: Sequence[Named], theirs: Sequence[Named], at_most: int | None = None
    ) -> list[Pair]:
        """Of all of one sample's tensors. Empty if the two have outputs of different forms.

        `at_most` is how many of a text's or a clip's real positions to keep.
        """
        if len(ours) != len(theirs):
            return []
        pairs = []
        for window, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            found = self.by_heads(index, window, own, other)
            found = found or self.by_values(index, window, own, other, at_most)
            if not found:
                return []
            pairs += found
        return pairs

    def whole(self, ours: Named, theirs: Named) -> list[Pair]:
        """One tensor's outputs, by name or else in order, whatever their shapes."""
        if self._is_aligned:
            ours, theirs = self._run.task.aligned(ours, self._reference.task, theirs)
        if len(ours) != len(theirs):
            return []
        if ours.keys() == theirs.keys():
            return [Pair(name, ours[name], values) for name, values in theirs.items()]
        return [
            Pair(*ours_named, values)
            for ours_named, values in zip(ours.items(), theirs.values(), strict=True)
        ]

    def by_values(
        self, index: int, window: int, ours: Named, theirs: Named, at_most: int | None = None
    ) -> list[Pair]:
        outputs = self.whole(ours, theirs)
        if self.cuts_padding and len(outputs) == len(self._unpaddings):
            sides = self._sides(index, window, outputs)
            outputs = [
                Pair(pair.name, *unpadding.applied(*both, at_most))
                for pair, unpadding, both in zip(outputs, self._unpaddings, sides, strict=True)
            ]
        if not all(map(_is_alike, outputs)):
            return []
        if len(self._splits) != len(outputs):
            return outputs
        pairs = []
        for pair, split in zip(outputs, self._splits, strict=True):
            pairs += split.parts(pair) if split else [pair]
        return pairs

    def by_heads(self, index: int, window: int, ours: Named, theirs: Named) -> list[Pair]:
        """Empty unless both heads give the same parts."""
        own = _head_parts(self._run, index, window, ours)
        other = _head_parts(self._reference, index, window, theirs)
        if own.keys() != other.keys():
            return []
        pairs = [Pair(name, own[name], other[name]) for name in own]
        return pairs if all(map(_is_alike, pairs)) else []

    # Padding.

    @cached_property
    def cuts_padding(self) -> bool:
        return any(unpadding.cuts for unpadding in self._unpaddings)

    @cached_property
    def common_length(self) -> int:
        """How many real positions three quarters of the samples have."""
        positions = self._padded_run.positions
        extents = filter(None, map(positions.extent, positions.spread_rows))
        return int(np.quantile([extent.real for extent in extents], 0.25))

    @property
    def _padded_run(self) -> Run:
        return self._run if self._run.positions.padded_rows else self._reference

    @cached_property
    def _unpaddings(self) -> list[Unpadding]:
        """For each pair of outputs."""
        samples = list(self._padded_samples()) if self._run.task.keeps_outputs else []
        if not samples:
            return []
        names, _ = samples[0]
        heads = self._run.head, self._reference.head
        head = max(heads, key=lambda head: (head.has_positions, head.knows_shapes))
        frame = self._padded_run.export.frames[self._padded_run.positions.padded_rows[0]]
        unpaddings = []
        for number, name in enumerate(names):
            outputs = _described(self._run, name, number), _described(self._reference, name, number)
            of_output = [sides[number] for own_names, sides in samples if own_names == names]
            unpaddings.append(Unpadding(outputs, of_output, head, frame))
            for assumption in unpaddings[-1].assumptions:
                self._run.task.assume(assumption)
        return unpaddings

    def _padded_samples(self) -> Iterator[tuple[list[str], list[tuple[Side, Side]]]]:
        """The names of the outputs, and both runs' values of each."""
        runs = self._run, self._reference
        originals = self._padded_run.export.originals
        bytes_read = 0
        for padded_row in self._padded_run.positions.spread_rows:
            index = bisect_right(originals, padded_row, key=lambda each: each.rows.start) - 1
            window = padded_row - originals[index].rows.start
            if len({len(run.export.originals[index].rows) for run in runs}) > 1:
                continue
            rows = {run: run.export.originals[index].rows[window] for run in runs}
            if bytes_read > BYTES_TO_JUDGE or not all(run.outputs.has(rows[run]) for run in runs):
                continue
            with suppress(BadResultError):  # the run lists it
                pairs = self.whole(*(run.compared(rows[run]) for run in runs))
                bytes_read += sum(pair.ours.nbytes for pair in pairs)
                if pairs:
                    yield [pair.name for pair in pairs], self._sides(index, window, pairs)

    def _sides(self, index: int, window: int, pairs: Sequence[Pair]) -> list[tuple[Side, Side]]:
        """A function that gives no mask is taken to pad as the other recipe does."""
        ours, theirs = (
            run.positions.extent(run.export.originals[index].rows[window])
            for run in (self._run, self._reference)
        )
        known = ours or theirs or Extent(0, 0)
        return [
            (Side(pair.ours, ours or known), Side(pair.theirs, theirs or known)) for pair in pairs
        ]


def _described(run: Run, name: str, number: int) -> OutputSignature:
    """Of the output that is compared under this name, or else in this place."""
    outputs = [] if run.python_head else run.outputs.signature
    found = [output for output in outputs if output.name == name] or outputs[number : number + 1]
    return found[0] if found else OutputSignature(name=name)


def _head_parts(run: Run, index: int, window: int, outputs: Named) -> Named:
    if isinstance(run.head, Detector):
        frame = run.export.frames[run.export.originals[index].rows[window]]
        with suppress(BadResultError):
            parts = run.head.parts(outputs, frame)
            return {} if parts is outputs else parts
    return {}


def _has_outputs(run: Run) -> bool:
    """A list of finished detections does not pair with another row by row."""
    if isinstance(run.head, Detector):
        for parts, _ in Survey(run.outputs, run.export.frames).readable(run.head.parts):
            return bool(parts)
    return True


def _is_alike(pair: Pair) -> bool:
    """A flat output fits any shape of its size."""
    first, second = np.squeeze(pair.ours), np.squeeze(pair.theirs)
    is_flat = min(first.ndim, second.ndim) <= 1
    return first.size == second.size and (is_flat or first.shape == second.shape)


def _find_splits(survey: Survey) -> list[_Split | None]:
    samples = [list(named.values()) for named, _ in survey.samples()]
    by_output = zip(*samples, strict=False)
    return [next(_splits_of([np.squeeze(array) for array in arrays]), None) for arrays in by_output]


def _splits_of(arrays: Sequence[Array]) -> Iterator[_Split]:
    """`arrays` are one output of several samples. Its channels are on its first or last axis."""
    arrays = [array for array in arrays if array.size and array.ndim == arrays[0].ndim]
    if not arrays or arrays[0].ndim < 2:
        return
    dimensions = arrays[0].ndim
    for axis in sorted((0, dimensions - 1), key=lambda axis: arrays[0].shape[axis]):
        channels = arrays[0].shape[axis]
        if channels <= _BOX_SIDES or any(array.shape[axis] != channels for array in arrays):
            continue
        others = tuple(other for other in range(dimensions) if other != axis)
        lows = np.min([array.min(others) for array in arrays], axis=0)
        highs = np.max([array.max(others) for array in arrays], axis=0)
        is_score = (lows >= -_OVERSHOOT) & (highs <= 1 + _OVERSHOOT)
        if lows.min() > -0.5 and highs.max() < 1.5:
            # Boxes may be fractions too. Scores are then the channels that are mostly near 0.
            near_zero = [(array < _NO_CONFIDENCE).mean(others) for array in arrays]
            is_score &= np.mean(near_zero, axis=0) > 0.5
        if _is_detectors(is_score, dimensions) and highs[is_score].max() > _SOME_CONFIDENCE:
            yield _Split(axis, is_score)


def _is_detectors(is_score: Array, dimensions: int) -> bool:
    """The dead channels of a feature map lie within 0 to 1 too, but in no such pattern."""
    has_box_first = not is_score[:_BOX_SIDES].any() and is_score[_BOX_SIDES]
    if dimensions > 2:
        return bool(has_box_first and is_score[_BOX_SIDES:].all())
    has_box_last = not is_score[-_BOX_SIDES:].any() and is_score[-_BOX_SIDES - 1]
    return bool(has_box_first or has_box_last)
