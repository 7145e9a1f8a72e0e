"""Choosing among the ways to read a run's outputs.

What the user and the files say comes first, and then what the values show. The reference is asked
only where these leave a doubt, so that it never changes a score.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NoReturn

import numpy as np

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.base import Head
from tensormill.scoring.outputs import BadResultError, Layout, Outputs, Spec
from tensormill.scoring.settling import axes, bits
from tensormill.scoring.settling.objections import Objections
from tensormill.scoring.settling.reference import Reference
from tensormill.scoring.settling.samples import Reading, Samples, reading_in_words, types_of
from tensormill.scoring.settling.shapes import Fit, FlatFiles
from tensormill.scoring.settling.turning import Turning
from tensormill.scoring.signature import OutputSignature, Shape, Stated, sides_text, signature_line

_MAX_CHOICES = 4
_BYTES = ("uint8", "int8")


class Readings:
    """`usual` is for the commonest form of result, and `of_row` carries it over to the others."""

    def __init__(
        self,
        source: Outputs,
        stated: Stated,
        head: Head,
        frames: Sequence[Frame],
        reference: Outputs | None,
    ) -> None:
        self.source = source
        self.stated = stated
        self.head = head
        self.samples = Samples(source, head, frames)
        self.reference = Reference(reference, stated, head, self.samples)
        self._turning = Turning(source.origin, stated, head, self.samples)
        self._objections = Objections(source, stated, head, self.samples, self.reference, self.line)
        self.assumptions: list[str] = []
        self.order: Sequence[int] = ()  # in which the head takes the files, if not their own
        self._frames = frames
        self._is_flat = source.form != "arrays"
        self._doubts = cache(self._doubts_of)
        self._of_forms: dict[object, Reading] = {}
        self._is_like_reference = False
        self.usual: Reading = self._settled() if self.samples.rows else ()

    # The usual form.

    def _settled(self) -> Reading:
        if not self._is_flat:
            reading = self._turning.arranged(self._recorded(self.samples.layout), is_stored=True)
            reading = self._turned_to_compare(reading)
            self._objections.require_no_filler(reading)
            if self._is_turned_unasked(reading):
                self._assume(reading, "going by their shapes")
            return reading
        files = self._flat_files(self.samples.layout)
        own, guesses = self._own_readings(files)
        like_reference = self.reference.readings(files)
        is_sure = len(own) == 1 and (self.head.knows_shapes or not guesses)
        is_typed = all(map(self.stated.type_of, range(len(self.stated.outputs))))
        why = "going by their size" if is_typed else "going by their size and their values"
        if is_sure:
            [reading] = own
            self._objections.require_no_better_layout(reading, like_reference)
            reading = self._turned_to_compare(reading)
        elif like_reference:
            reading = self._like_reference(own, like_reference)
            why = "going by the reference"
        elif len(own) == 1:
            [reading] = own
        else:
            self._refuse(own)
        shapes = _head_shapes(reading)
        for fit in guesses:
            if fit.order and [axes.squeezed(spec.shape) for spec in fit.layout] == shapes:
                self.order = fit.order
        reading = self._signed(reading)
        self._objections.require_no_filler(reading)
        self._objections.require_right_sign(reading)
        self._objections.require_right_half(reading)
        if not self._described() or self._is_turned_unasked(reading):
            self._assume(reading, why)
        return reading

    def _like_reference(self, own: Sequence[Reading], theirs: Sequence[Reading]) -> Reading:
        """The one with its values. Failing that, one with its shapes, as our own values have it."""
        self._is_like_reference = True
        if not self.head.knows_shapes:
            return self.reference.nearest(theirs) or theirs[0]
        nearest = self.reference.nearest(own or theirs) or self.reference.nearest(theirs)
        alike = [reading for reading in own if _head_shapes(reading) == _head_shapes(theirs[0])]
        if nearest or len(alike) == 1:
            return nearest or alike[0]
        if alike:
            self._refuse(alike)
        layout = tuple(Spec(output.dtype or "", output.shape or ()) for output in theirs[0])
        return self._turning.arranged(layout, is_stored=False)

    def _turned_to_compare(self, reading: Reading) -> Reading:
        """Where outputs are only compared, the reference's shapes say which way round they go."""
        like = self.reference.usual_signature
        if self.head.knows_shapes or self.head.takes_any_type or not like:
            return reading
        outputs = list(reading)
        for index, (output, theirs) in enumerate(zip(reading, like, strict=True)):
            usual = axes.turned(theirs.shape or (), theirs.layout)
            sides = axes.squeezed(output.shape or ())
            if output.layout:
                continue
            if sides != axes.squeezed(usual):
                for layout, shape in axes.other_ways(usual).items():
                    if axes.squeezed(shape) == sides:
                        outputs[index] = output.changed(layout=layout)
            elif self._is_transposed_square(index, output):
                outputs[index] = output.changed(layout="transposed")
        return tuple(outputs)

    def _is_transposed_square(self, index: int, output: OutputSignature) -> bool:
        """As when a text model's hidden size is its length. Only the values can tell."""
        shape = axes.unbatched(output.shape or ())
        if len(shape) != 2 or shape[0] != shape[1] or not self.reference.has_padding:
            return False
        ways = output, output.changed(layout="transposed")
        pairs = (self.reference.paired(way, index) for way in ways)
        as_it_is, transposed = (axes.correlation(*pair) if pair else 0 for pair in pairs)
        return transposed > max(0.9, as_it_is + 0.3)

    def _is_turned_unasked(self, reading: Reading) -> bool:
        pairs = zip(reading, self.stated.outputs, strict=True)
        return any(own.layout in ("nhwc", "transposed") and not told.layout for own, told in pairs)

    def _own_readings(self, files: FlatFiles) -> tuple[list[Reading], list[Fit]]:
        """Without the reference. The fits are given too, if they are the head's guesses."""
        described = self._described()
        if described:
            guesses = []
            # A model may have a fixed batch, whose results the runner has divided.
            of_one = [each.changed(shape=(1, *(each.shape or ())[1:])) for each in described]
            fits = files.fits_of_shapes(described) or files.fits_of_shapes(of_one)
        else:
            try:
                fits = guesses = files.fits_of_head(self.head, self.samples.frame)
            except BadResultError as error:
                raise UserError(f"{self.source.origin}: {error}.") from None
        readings = [
            self._turning.arranged(fit.layout, is_stored=False) for fit in fits[:_MAX_CHOICES]
        ]
        return self._turning.likeliest(list(dict.fromkeys(readings))), guesses

    def _described(self) -> list[OutputSignature]:
        """The outputs as the user or a model's file describes them, if all have their shapes."""
        described = []
        for known, declared in zip(self.stated.outputs, self.stated.declared, strict=True):
            shape = _of_one_sample(declared.shape) if known.shape is None else known.shape
            if shape is None:
                return []
            described.append(declared.changed(shape=shape))
        return described

    def _doubts_of(self, index: int) -> Mapping[str, bits.Doubt]:
        return bits.doubts(self.samples.excerpt(index), self.samples.layout[index].nbytes)

    def _flat_files(self, layout: Layout) -> FlatFiles:
        known = self.stated.outputs
        sizes = [spec.nbytes for spec in layout]
        if self.source.form == "text":  # whose numbers are all read as float32
            return FlatFiles(sizes=sizes, known=[each.changed(dtype="float32") for each in known])
        return FlatFiles(sizes=sizes, known=known, dtype=self.stated.dtype, doubts=self._doubts)

    def _recorded(self, layout: Layout) -> Layout:
        """The shapes of arrays are their own, unless they are flat or padded."""
        specs = []
        for spec, known in zip(layout, self.stated.outputs, strict=True):
            if known.shape is None:
                specs.append(spec)
                continue
            files = FlatFiles(sizes=[spec.nbytes], known=[known.changed(dtype=spec.dtype)])
            fits = files.fits_of_shapes([known])
            sides = axes.squeezed(spec.shape)
            stated = axes.squeezed(known.stored or fits[0].layout[0].shape) if fits else None
            if not fits or (len(sides) > 1 and sides != stated):
                raise UserError(
                    f"{self.source.origin}: the output {known.name} is {spec}, which does not fit "
                    "its shape in `signature`. Correct that, or leave it out."
                )
            specs += fits[0].layout
        return tuple(specs)

    def _signed(self, reading: Reading) -> Reading:
        """Sizes cannot tell int8 from uint8."""
        reading = tuple(
            output.changed(dtype="int8") if self._is_surely_signed(index, output) else output
            for index, output in enumerate(reading)
        )
        unsure = [
            index
            for index, output in enumerate(reading)
            if self.may_be_signed(index, output) and self._depends_on_sign(output)
        ]
        if not unsure:
            return reading
        signed = tuple(
            output.changed(dtype="int8") if index in unsure else output
            for index, output in enumerate(reading)
        )
        zero_points = [point for index in unsure for point in reading[index].zero_point]
        dtype = bits.byte_type(np.concatenate([self.samples.excerpt(index) for index in unsure]))
        if zero_points and not 0 <= min(zero_points) <= max(zero_points) <= 127:
            return signed if min(zero_points) < 0 else reading
        if dtype:
            return signed if dtype == "int8" else reading
        return self.reference.nearest([reading, signed]) or self._refuse([reading, signed])

    def may_be_signed(self, index: int, output: OutputSignature) -> bool:
        """Whether it is uint8 only because its files have a byte for each value."""
        told = (self.stated.type_of(index), self.stated.declared[index].dtype)
        is_guessed = self.source.form == "bytes" and output.dtype == "uint8" and "uint8" not in told
        return is_guessed and not self.source.is_native(index)  # QNN's codes are unsigned

    def _is_surely_signed(self, index: int, output: OutputSignature) -> bool:
        if not self.may_be_signed(index, output):
            return False
        if self.stated.declared[index].dtype == "int8":
            return True
        is_plane = axes.squeezed(output.shape or ()) == self.samples.frame.size
        if not (output.layout in axes.MAPS or is_plane) or self._depends_on_sign(output):
            return False
        # Signed codes are then refused for want of a scale, so the reference changes no score.
        pairs = (self.reference.paired(output.changed(dtype=each), index) for each in _BYTES)
        unsigned, signed = (axes.correlation(*pair) if pair else 0 for pair in pairs)
        is_like_reference = signed > max(0.9, unsigned + 0.3)
        return is_like_reference or bits.is_signed_picture(self.samples.values(output, index))

    def _depends_on_sign(self, output: OutputSignature) -> bool:
        spec = Spec("uint8", axes.unbatched(axes.turned(output.shape or (), output.layout)))
        return bool(output.scale) or self.head.integers(spec, self.samples.frame) == "order"

    # Messages.

    def line(self, reading: Sequence[OutputSignature], blanks: Sequence[str] = ()) -> str:
        """To paste in place of any `signature`, so it keeps the scales of a model's file."""
        outputs = []
        for output, declared in zip(reading, self.stated.declared, strict=True):
            if declared.scale and not output.scale and np.dtype(output.dtype).kind != "f":
                output = output.changed(
                    scale=declared.scale, zero_point=declared.zero_point, axis=declared.axis
                )
            outputs.append(output.changed(dtype=None) if self.source.form == "text" else output)
        return signature_line(outputs, blanks)

    def _assume(self, reading: Reading, why: str) -> None:
        layouts = {output.layout for output in reading}
        words = {"nchw": "channels first", "nhwc": "channels last", "transposed": "transposed"}
        arranged = "".join(f", {word}" for layout, word in words.items() if layout in layouts)
        self.assumptions.append(
            f"the outputs are {reading_in_words(reading)}{arranged}, {why}. "
            "If not, give their `signature`"
        )

    def _refuse(self, readings: Sequence[Reading]) -> NoReturn:
        self._objections.require_no_filler(*readings)
        cause = self._why_no_fit(self.samples.frame, self.samples.layout, readings)
        lines = [self.line(reading) for reading in readings]
        ending = ", as one of these lines does:" if lines else "."
        like = self._described() or self.reference.usual_signature
        if not readings and like:
            padded = self._flat_files(self.samples.layout).padded_fits(like)
            lines = [self.line(reading) for reading in padded[:_MAX_CHOICES]]
            if lines:
                ending = ". If the device pads them, say how, as one of these lines does:"
        raise UserError(f"{self.source.origin}: {cause}{ending}", lines)

    def _why_no_fit(self, frame: Frame, layout: Layout, readings: Sequence[Reading]) -> str:
        sizes = " + ".join(f"{spec.shape[0]:,}" for spec in layout)
        results = f"results of {sizes} {'values' if self.source.form == 'text' else 'bytes'}"
        if readings:
            choices = " or ".join(map(reading_in_words, readings))
            differ_in_type = len({types_of(reading) for reading in readings}) == len(readings)
            keys = "`dtype` or `signature`" if differ_in_type else "`signature`"
            return f"{results} may be {choices}. Say which with {keys}"
        if described := self._described():
            shapes = " + ".join(sides_text(each.shape or ()) for each in described)
            return f"{results} do not fit `{self.stated.key}` ({shapes}). Check it, and `output`"
        return (
            f"{results} cannot be {self.head.expects(frame)}. Check the model and `output`, "
            "or give their `shapes` or their `signature`"
        )

    # The other forms.

    def of_row(self, row: int, layout: Layout, usual: Reading) -> Reading:
        """`usual` is the settled signature, and `layout` how this row is stored."""
        frame = self._frames[row]
        if layout == self.samples.layout and frame.size == self.samples.frame.size:
            return usual
        must_be_usual = frame.size == self.samples.frame.size and not self.head.is_ragged
        if not self._is_flat:
            if (self.source.is_checked and must_be_usual) or any(each.stored for each in usual):
                self._require_usual_counts(layout, usual)
                return usual
            return tuple(
                output.changed(shape=spec.shape, dtype=spec.dtype)
                for output, spec in zip(usual, layout, strict=True)
            )
        if self.source.form == "bytes":
            _require_whole_values(layout, usual)
        if must_be_usual:
            self._require_usual_counts(layout, usual)
        like = self.reference.signature(row) if self._is_like_reference else []
        key = frame.size, layout, tuple(like)
        if key not in self._of_forms:
            self._of_forms[key] = self._like_usual(frame, layout, like, usual)
        return self._of_forms[key]

    def _require_usual_counts(self, layout: Layout, usual: Reading) -> None:
        for spec, output in zip(layout, usual, strict=True):
            found = math.prod(spec.shape)
            if self.source.form == "bytes":
                found //= np.dtype(output.dtype).itemsize
            count = math.prod(output.stored or output.shape or ())
            if found != count:
                raise BadResultError(f"wrong size, {found:,} {self.head.noun} and not {count:,}")

    def _like_usual(
        self, frame: Frame, layout: Layout, like: Sequence[OutputSignature], usual: Reading
    ) -> Reading:
        """With the types and the layouts that are settled. Only the sides are worked out."""
        is_text = self.source.form == "text"
        known = [
            stated.changed(dtype="float32" if is_text else output.dtype)
            for stated, output in zip(self.stated.outputs, usual, strict=True)
        ]
        files = FlatFiles(sizes=[spec.nbytes for spec in layout], known=known)
        described = self._described()
        fits = files.fits_of_shapes(described or like)
        if not fits and not described:
            fits = files.fits_of_head(self.head, frame)
        readings = []
        for fit in fits:
            outputs = []
            for index, (spec, output) in enumerate(zip(fit.layout, usual, strict=True)):
                ways = self._turning.ways(index, spec.shape, frame, is_stored=False)
                if not self.head.knows_shapes and known[index].shape is None:
                    ways |= axes.other_ways(spec.shape)
                outputs.append(output.changed(shape=ways.get(output.layout, spec.shape)))
            readings.append(tuple(outputs))
        likeness = {reading: _likeness(reading, usual) for reading in readings}
        best = [reading for reading in likeness if likeness[reading] == max(likeness.values())]
        if len(best) != 1:
            raise BadResultError(self._why_no_fit(frame, layout, best))
        return best[0]


def _head_shapes(reading: Reading) -> list[Shape]:
    return [axes.squeezed(axes.turned(output.shape or (), output.layout)) for output in reading]


def _of_one_sample(shape: Shape | None) -> Shape | None:
    """A model's declared shape, if it has at most one free side beside its batch."""
    if shape and len(shape) > 1 and shape[0] == -1:
        shape = (1, *shape[1:]) if -1 in shape[1:] or len(shape) > 2 else shape
    return shape if shape is not None and shape.count(-1) <= 1 else None


def _likeness(reading: Reading, usual: Reading) -> int:
    """How many sides they share."""
    shared = 0
    for output, other in zip(reading, usual, strict=True):
        ours, theirs = axes.unbatched(output.shape or ()), axes.unbatched(other.shape or ())
        if len(ours) == len(theirs):
            shared += 1 + sum(side == own for side, own in zip(ours, theirs, strict=True))
    return shared


def _require_whole_values(layout: Layout, usual: Reading) -> None:
    for spec, output in zip(layout, usual, strict=True):
        if spec.nbytes % np.dtype(output.dtype).itemsize:
            raise BadResultError(
                f"{spec.nbytes:,} bytes, which is no whole number of {output.dtype} values"
            )
