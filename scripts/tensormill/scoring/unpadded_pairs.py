"""Two runs' outputs for a text or a clip, each without its padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.heads.base import Head
from tensormill.scoring.real_positions import Extent
from tensormill.scoring.sequence_axes import SequenceAxes, Sighting, find_axes
from tensormill.scoring.signature import OutputSignature

_SPARE_FRAMES = 2  # by which two ways to count a clip's frames may differ


class Side(NamedTuple):
    """One run's values of one output, for one tensor."""

    values: Array
    extent: Extent


class Unpadding:
    """Of one output. It is settled once, from both runs' values for some samples."""

    def __init__(
        self,
        outputs: tuple[OutputSignature, OutputSignature],
        samples: Sequence[tuple[Side, Side]],
        head: Head,
        frame: Frame,
    ) -> None:
        """`outputs` and each of `samples` have ours first, and then the reference's."""
        our_output, their_output = outputs
        alike = [(ours.extent, _in_one_shape(ours, theirs)) for ours, theirs in samples]
        sightings = [Sighting(extent, both) for extent, both in alike if both]
        # Where the two differ is the best sign of an axis, if they can be laid on one another.
        self._is_joint = 2 * len(sightings) > len(samples)
        if self._is_joint:
            output = their_output if our_output.sequence_axes is None else our_output
            output = output.changed(name=our_output.name)
            self._ours = self._theirs = find_axes(output, sightings, head, frame)
        else:
            self._ours, self._theirs = (
                find_axes(
                    output, [Sighting(side.extent, [side.values]) for side in sides], head, frame
                )
                for output, sides in zip(outputs, zip(*samples, strict=True), strict=True)
            )

    @property
    def assumptions(self) -> list[str]:
        return [axes.assumption for axes in (self._ours, self._theirs) if axes.assumption]

    @property
    def cuts(self) -> bool:
        return bool(self._ours.axes or self._theirs.axes)

    def applied(self, ours: Side, theirs: Side, at_most: int | None = None) -> tuple[Array, Array]:
        """`at_most` also leaves out the real positions beyond that many, where it can."""
        both = _in_one_shape(ours, theirs) if self._is_joint else None
        if both:
            extent = ours.extent.shortened(at_most) if at_most else ours.extent
            return self._ours.cut(both[0], extent), self._ours.cut(both[1], extent)
        first, second = self._ours.cut(*ours), self._theirs.cut(*theirs)
        if ours.extent.is_audio:
            return _with_as_many_frames(first, second, max(self._ours, self._theirs, key=_count))
        return first, second


def _count(found: SequenceAxes) -> int:
    return len(found.axes)


def _in_one_shape(ours: Side, theirs: Side) -> tuple[Array, Array] | None:
    """A flat output takes the other's shape. None if their shapes or their padding differ."""
    first, second = ours.values, theirs.values
    if first.size != second.size or not ours.extent.is_like(theirs.extent):
        return None
    shapes = [np.squeeze(values).shape for values in (first, second)]
    if shapes[0] != shapes[1] and min(map(len, shapes)) > 1:
        return None
    has_more_axes = (len(shapes[0]), first.ndim) >= (len(shapes[1]), second.ndim)
    shape = first.shape if has_more_axes else second.shape
    return first.reshape(shape), second.reshape(shape)


def _with_as_many_frames(first: Array, second: Array, found: SequenceAxes) -> tuple[Array, Array]:
    for axis in found.axes:
        if min(first.ndim, second.ndim) >= -axis:
            fewer, more = sorted((first.shape[axis], second.shape[axis]))
            if 0 < more - fewer <= _SPARE_FRAMES:
                first, second = first.take(range(fewer), axis), second.take(range(fewer), axis)
    return first, second
