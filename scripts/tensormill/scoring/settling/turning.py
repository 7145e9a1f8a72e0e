"""Deciding whether a run's maps have their channels last, and its tables are transposed."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.heads.base import Head
from tensormill.scoring.outputs import Layout
from tensormill.scoring.settling import axes
from tensormill.scoring.settling.samples import Reading, Samples, types_of
from tensormill.scoring.signature import (
    Arrangement,
    OutputSignature,
    Shape,
    Stated,
)


class Turning:
    def __init__(self, origin: str, stated: Stated, head: Head, samples: Samples) -> None:
        self._origin = origin
        self._stated = stated
        self._head = head
        self._samples = samples

    def ways(self, index: int, shape: Shape, frame: Frame, is_stored: bool) -> axes.Ways:
        known = self._stated.outputs[index]
        is_stored = is_stored or known.shape is not None
        ways_of = axes.ways_of_stored if is_stored else axes.ways_of_flat
        ways = ways_of(shape, self._head, frame)
        if not known.layout:
            return ways
        if len(shape) < (2 if known.layout == "transposed" else 3):
            raise UserError(
                f"{self._origin}: the output {known.name} has too few axes to be "
                f"{known.layout}. Give its `shape` in `signature`, or remove its `layout`."
            )
        return {known.layout: ways.get(known.layout, shape)}

    def arranged(self, layout: Layout, is_stored: bool) -> Reading:
        """All of a model's maps lie the same way round, and each table its own way."""
        all_ways = [
            self.ways(index, spec.shape, self._samples.frame, is_stored)
            for index, spec in enumerate(layout)
        ]

        def option(index: int, arrangement: Arrangement | None) -> OutputSignature:
            shape, dtype = all_ways[index][arrangement], layout[index].dtype
            return self._stated.outputs[index].changed(shape=shape, dtype=dtype, layout=arrangement)

        reading = [option(index, next(iter(ways))) for index, ways in enumerate(all_ways)]
        in_doubt = [index for index, ways in enumerate(all_ways) if len(ways) > 1]
        maps = [index for index in in_doubt if "nhwc" in all_ways[index]]
        if maps:
            first = {index: option(index, "nchw") for index in maps}
            last = {index: option(index, "nhwc") for index in maps}
            sure = [each for index, each in enumerate(reading) if index not in maps]
            is_last = self._are_maps_last(first, last, sure)
            for index in maps:
                reading[index] = last[index] if is_last else first[index]
        tables = {
            index: [option(index, arrangement) for arrangement in all_ways[index]]
            for index in sorted(set(in_doubt) - set(maps))
        }
        judged = {index: self._is_other_sounder(index, *ways) for index, ways in tables.items()}
        for index, (usual, other) in tables.items():
            is_other = judged[index]
            if is_other is None:  # a device that turns one table turns them all
                is_other = any(judged.values()) or self._is_other_table(index, usual, other)
            if is_other:
                reading[index] = other
        return tuple(reading)

    def _are_maps_last(
        self,
        first: Mapping[int, OutputSignature],
        last: Mapping[int, OutputSignature],
        sure: Sequence[OutputSignature],
    ) -> bool:
        for output in sure:
            if output.layout in axes.MAPS and 1 not in (output.shape or ())[-3:]:
                return output.layout == "nhwc"
        as_first, as_last = self._structure(first), self._structure(last)
        if as_last.is_likelier_map_than(as_first) or as_first.is_likelier_map_than(as_last):
            return as_last.is_likelier_map_than(as_first)
        for index in first:
            declared = (self._stated.declared[index].shape or ())[-3:]
            is_declared = [(way[index].shape or ())[-3:] == declared for way in (first, last)]
            if sum(is_declared) == 1:
                return is_declared[1]
        return not self._head.expected.channels_first

    def _is_other_sounder(
        self, index: int, usual: OutputSignature, other: OutputSignature
    ) -> bool | None:
        """None if the head cannot judge this table."""
        judged = [
            [self._head.soundness(_table(values)) for values in self._samples.values(output, index)]
            for output in (usual, other)
        ]
        if any(soundness is not None for soundness in judged[0]):
            as_usual, as_other = (sum(filter(None, each)) for each in judged)
            return as_other > 2 * as_usual
        return None

    def _is_other_table(self, index: int, usual: OutputSignature, other: OutputSignature) -> bool:
        """Tables are seldom turned, so that needs clear evidence."""
        if usual.shape == other.shape or self._blanks(index, usual) > self._blanks(index, other):
            return False
        ours, theirs = self._structure({index: usual}), self._structure({index: other})
        if not theirs.has_more_contrast_than(ours):
            return False
        # Levels that repeat through the file can only be channels. Stretches of it that differ may
        # be tokens or boxes, and then their padding.
        axis = axes.channel_axis(
            axes.turned(other.shape or (), other.layout), self._head, self._samples.frame
        )
        channels_last = (axis == -1) != (other.layout == "transposed")
        return channels_last or (theirs.is_smoother_than(ours) and ours.contrast < ours.chance)

    def _blanks(self, index: int, table: OutputSignature) -> int:
        """How many of its boxes or tokens are only padding. A wrong reading splits those up."""
        count = 0
        for values in self._samples.values(table, index):
            axis = axes.channel_axis(values.shape, self._head, self._samples.frame)
            count += int((values == values.flat[-1]).all(axis).sum()) if values.size else 0
        return count

    def _structure(self, outputs: Mapping[int, OutputSignature]) -> axes.Structure:
        parts = []
        for index, output in outputs.items():
            values = self._samples.values(output.changed(scale=(), zero_point=()), index)
            axis = (
                axes.channel_axis(values[0].shape, self._head, self._samples.frame)
                if values
                else None
            )
            if axis is not None and values[0].size:
                parts.append((values, axis))
        return axes.Structure.of(parts)

    def likeliest(self, readings: list[Reading]) -> list[Reading]:
        """Without those whose maps are clearly less sound than another's."""
        if len(readings) < 2 or len({types_of(reading) for reading in readings}) > 1:
            return readings
        structures = {reading: self._structure(dict(enumerate(reading))) for reading in readings}
        beaten = set()
        for one, other in combinations(readings, 2):
            for better, worse in ((one, other), (other, one)):
                is_judged = structures[better].roughness and structures[worse].roughness
                if is_judged and structures[better].is_smoother_than(structures[worse]):
                    beaten.add(worse)
        return [reading for reading in readings if reading not in beaten]


def _table(values: Array) -> Array:
    return values.reshape(values.shape[-2:])
