"""What the score that a run is set against can tell about that run's files."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from tensormill.exports.geometry import Array
from tensormill.scoring.heads.base import Head
from tensormill.scoring.outputs import BadResultError, Outputs, Spec
from tensormill.scoring.settling import axes
from tensormill.scoring.settling.samples import Reading, Samples
from tensormill.scoring.settling.shapes import FlatFiles
from tensormill.scoring.signature import (
    OutputSignature,
    Stated,
    plain_name,
)

_ROWS_TO_COMPARE = 16
_AGREES = 0.9  # a correlation with the reference that a wrong reading does not reach


class Reference:
    """It may have no outputs, and then tells nothing."""

    def __init__(
        self, outputs: Outputs | None, stated: Stated, head: Head, samples: Samples
    ) -> None:
        self._outputs = outputs
        self._stated = stated
        self._head = head
        self._samples = samples

    @cached_property
    def _their_names(self) -> list[str]:
        """For each of our outputs, the reference's. Empty if they cannot be paired."""
        if not self._outputs or len(self._outputs.names) != len(self._stated.outputs):
            return []
        by_plain_name = {plain_name(name): name for name in self._outputs.names}
        ours = [plain_name(output.name) for output in self._stated.outputs]
        if sorted(ours) == sorted(by_plain_name):
            return [by_plain_name[name] for name in ours]
        in_order = self._head.output_order(self._stated.order)
        by_our_name = dict(zip(in_order, self._outputs.names, strict=True))
        return [by_our_name[output.name] for output in self._stated.outputs]

    def signature(self, row: int) -> list[OutputSignature]:
        if self._outputs and self._their_names and self._outputs.has(row):
            with suppress(BadResultError):  # the reference lists it
                by_name = dict(zip(self._outputs.names, self._outputs.reading(row), strict=True))
                return [by_name[name] for name in self._their_names]
        return []

    @cached_property
    def usual_signature(self) -> list[OutputSignature]:
        return next(filter(None, map(self.signature, self._samples.rows)), [])

    @cached_property
    def samples(self) -> dict[int, list[Array]]:
        """The reference's values for some of our samples, in the order of our files."""
        theirs = {}
        for row in list(self._samples.stored)[:_ROWS_TO_COMPARE]:
            if self._outputs and self._their_names and self._outputs.has(row):
                with suppress(BadResultError):
                    named = self._outputs.read(row)
                    theirs[row] = [named[name] for name in self._their_names]
        return theirs

    def paired(self, output: OutputSignature, index: int) -> tuple[Array, Array] | None:
        """Our values of one output and the reference's, flat and unpadded, if they are as many."""
        pairs = []
        for row, their_outputs in self.samples.items():
            assert self._outputs
            theirs = their_outputs[index]
            ours = self._samples.unpacked(self._samples.stored[row][index], output)
            if ours.size != theirs.size:
                return None
            name = self._their_names[index]
            both = ours.reshape(theirs.shape), theirs
            pairs.append([self._outputs.real_part(row, name, values).ravel() for values in both])
        if not pairs:
            return None
        our_parts, their_parts = zip(*pairs, strict=True)
        return np.concatenate(our_parts), np.concatenate(their_parts)

    @property
    def has_padding(self) -> bool:
        """Whether some of its values are only those of a text's or a clip's padding."""
        return any(
            self._outputs and self._outputs.real_part(row, name, values).size < values.size
            for row, theirs in self.samples.items()
            for name, values in zip(self._their_names, theirs, strict=True)
        )

    def readings(self, files: FlatFiles) -> list[Reading]:
        """First just as it has them, and then with its maps or its tables turned."""
        like = self.usual_signature
        as_stored = [each.changed(stored=None) for each in like]
        readings = []
        for fit in files.fits_of_shapes(as_stored)[:1]:
            for to_turn in ((), ("nhwc",), ("transposed",), ("nhwc", "transposed")):
                outputs = zip(fit.layout, like, self._stated.outputs, strict=True)
                readings.append(tuple(self._like(*each, to_turn) for each in outputs))
        return list(dict.fromkeys(readings))

    def _like(
        self, spec: Spec, theirs: OutputSignature, known: OutputSignature, to_turn: Sequence[str]
    ) -> OutputSignature:
        output = known.changed(shape=spec.shape, dtype=spec.dtype)
        if known.stored or (not self._head.knows_shapes and not to_turn):
            return output
        if known.shape is not None:
            spec = Spec(spec.dtype, theirs.shape or ())
            if math.prod(spec.shape) != math.prod(output.shape or ()):
                return output
        shape = axes.turned(spec.shape, theirs.layout)
        for layout, stored in axes.other_ways(shape).items():
            if (layout in to_turn) != (layout == theirs.layout):
                return output.changed(shape=stored, layout=layout)
        is_map = theirs.layout in (*axes.MAPS, "nc1hwc0")
        return output.changed(shape=shape, layout="nchw" if is_map else None)

    def agreement(self, reading: Reading) -> float:
        """The mean correlation with the reference, with more weight on the larger outputs."""
        total = count = 0.0
        for index, output in enumerate(reading):
            pair = self.paired(output, index)
            size = math.prod(output.shape or ())
            total += axes.correlation(*pair) * size if pair else 0
            count += size
        return total / max(count, 1)

    def agrees(self, reading: Reading) -> bool:
        return self.agreement(reading) > _AGREES

    def nearest(self, readings: Sequence[Reading]) -> Reading | None:
        """The one that has the reference's values, if one clearly has."""
        agreements = {reading: self.agreement(reading) for reading in readings}
        best, *others = sorted(readings, key=lambda reading: -agreements[reading])
        is_clear = all(agreements[best] > agreements[other] + 0.05 for other in others)
        return best if is_clear and agreements[best] > _AGREES else None
