"""A runner's outputs as heads get them: real values, unpadded, and with their channels first."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.heads.base import Head
from tensormill.scoring.outputs import (
    BadResultError,
    Layout,
    Named,
    Outputs,
    Spec,
    layout_of,
)
from tensormill.scoring.real_positions import RealPositions
from tensormill.scoring.sequence_axes import (
    BYTES_TO_JUDGE,
    SequenceAxes,
    Sighting,
    axes_of_real_tokens,
    find_axes,
)
from tensormill.scoring.settling import sequences
from tensormill.scoring.settling.readings import Readings
from tensormill.scoring.settling.scales import Scales
from tensormill.scoring.signature import OutputSignature, Stated, plain_name


class SettledOutputs(Outputs):
    def __init__(
        self,
        source: Outputs,
        stated: Stated,
        head: Head,
        frames: Sequence[Frame],
        reference: Outputs | None,
        positions: RealPositions,
    ) -> None:
        """`reference` is the score that it is against, if its tensors have these sizes."""
        super().__init__(source.record)
        self.strays = source.strays
        self._source = source
        self._head = head
        self._has_overflowed = False
        self._frames = frames
        self._positions = positions
        self._is_cut = sequences.is_cut(source, head, positions)
        if self._is_cut:
            frames = sequences.cut_frames(frames, positions)
            reference = reference and sequences.WithoutPadding(reference)
        self._readings = Readings(source, stated, head, frames, reference)
        scales = Scales(self._readings)
        self._usual = scales.applied()

        own_names = [output.name for output in stated.outputs]
        in_order = stated.order
        if self._readings.order:
            in_order = [own_names[index] for index in self._readings.order]
        self._order = [own_names.index(name) for name in head.output_order(in_order)]
        self.names = _as_reference_spells([own_names[index] for index in self._order], reference)
        self.signature = self._in_order(self._usual) if self._usual else []
        self.assumptions = source.assumptions + self._readings.assumptions + scales.assumptions
        if self._is_cut:
            self.assumptions.append(
                "the results have no padding, as their sizes follow the lengths"
            )
        stored = [Spec(output.dtype or "", output.shape or ()) for output in self._usual]
        source.announce(tuple(stored), head.noun)
        self._readings.samples.forget()

    def has(self, row: int) -> bool:
        return self._source.has(row)

    def where(self, row: int) -> str | None:
        return self._source.where(row)

    def remedy(self, all_are_bad: bool) -> str:
        if self._has_overflowed:
            return (
                "Values have probably overflowed float16, whose range ends at 65,504. Keep the "
                "layers with large values in float32. If the files hold another type, such as "
                "16-bit codes, give their `signature`"
            )
        return self._source.remedy(all_are_bad)

    def layout(self, row: int) -> Layout:
        return layout_of(self.read(row).values())

    def reading(self, row: int) -> list[OutputSignature]:
        return self._in_order(self._of_row(row, self._source.layout(row)))

    def read(self, row: int) -> Named:
        named = self._unpacked(row)
        if self._head.checks_values:
            return named
        return {name: self._checked(row, name, values) for name, values in named.items()}

    def real_part(self, row: int, name: str, values: Array) -> Array:
        extent = self._positions.extent(row)
        if not (extent and extent.is_padded):
            return values
        return self._sequence_axes[name].cut(values, extent)

    def _unpacked(self, row: int) -> Named:
        stored = list(self._source.read(row).values())
        reading = self._of_row(row, layout_of(stored))
        return {
            name: self._readings.samples.unpacked(stored[index], reading[index])
            for name, index in zip(self.names, self._order, strict=True)
        }

    def _checked(self, row: int, name: str, values: Array) -> Array:
        """Padding may hold anything: NaN, or a class that there is not."""
        extent = self._positions.extent(row)
        if extent and extent.is_padded:
            if self._is_padded_again:
                values = sequences.padded_again(values, self._sequence_axes[name].axes, extent)
            are_classes = self._head.has_positions and values.dtype.kind != "f"
            if are_classes or not np.isfinite(values).all():
                values = self._sequence_axes[name].cleared(values, extent)
        elif not self._source.is_checked:
            return values
        if not np.isfinite(values).all():
            self._has_overflowed |= values.dtype == np.float16 or bool(np.isinf(values).any())
            raise BadResultError(f"NaN or infinite {self._head.noun}")
        return values

    @property
    def _is_padded_again(self) -> bool:
        """Heads for texts take a value for each token of the tensor."""
        return self._is_cut and self._head.has_positions and not self._positions.is_audio

    @cached_property
    def _sequence_axes(self) -> dict[str, SequenceAxes]:
        """By the outputs' names. Most runs never need them."""
        sightings: dict[str, list[Sighting]] = {name: [] for name in self.names}
        rows = list(filter(self.has, self._positions.spread_rows))
        bytes_read = 0
        for row in rows:
            extent = self._positions.extent(row)
            if extent and bytes_read < BYTES_TO_JUDGE:
                with suppress(BadResultError):  # the run lists it
                    for name, values in self._unpacked(row).items():
                        sightings[name].append(Sighting(extent, [values]))
                        bytes_read += values.nbytes
        found = dict.fromkeys(self.names, SequenceAxes())
        for output in self.signature:
            seen = sightings[output.name]
            if self._is_padded_again:
                found[output.name] = SequenceAxes(tuple(axes_of_real_tokens(seen)[:1]))
            elif seen and not self._is_cut:
                found[output.name] = find_axes(output, seen, self._head, self._frames[rows[0]])
        return found

    def _of_row(self, row: int, layout: Layout) -> Sequence[OutputSignature]:
        if not self._usual:
            raise BadResultError("empty")
        return self._readings.of_row(row, layout, self._usual)

    def _in_order(self, reading: Sequence[OutputSignature]) -> list[OutputSignature]:
        pairs = zip(self.names, self._order, strict=True)
        return [reading[index].changed(name=name) for name, index in pairs]


def _as_reference_spells(names: list[str], reference: Outputs | None) -> list[str]:
    """QNN changes a tensor's name to make it a file's."""
    theirs = {plain_name(name): name for name in reference.names} if reference else {}
    if sorted(theirs) != sorted(map(plain_name, names)):
        return names
    return [theirs[plain_name(name)] for name in names]
