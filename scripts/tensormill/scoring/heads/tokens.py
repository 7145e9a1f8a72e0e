"""Heads for texts: a value for each token."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.scoring.heads.base import Guess, Head, Integers, RawFiles, is_whole, unbatched
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named, Spec
from tensormill.scoring.signature import Shape
from tensormill.scoring.survey import Survey

_WORD_OF_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PLACES = {"start": -1, "starts": -1, "begin": -1, "end": 1, "ends": 1}  # in the order of outputs
_FAR_LARGER = 3
_CLEAR_LEAD = 2  # samples, so that no single one decides


def _tokens(frame: Frame) -> int:
    """A tensor that is no picture counts as rows of its last axis."""
    _, length = frame.size
    return length


class _Reading(NamedTuple):
    """Of a span model's outputs."""

    is_swapped: bool = False  # whether the ends come first
    is_planar: bool = False  # whether an output of tokens x 2 really holds 2 x tokens

    def applied(self, rows: Array) -> Array:
        if self.is_planar:
            rows = rows.T.reshape(2, -1)
        return rows[::-1] if self.is_swapped else rows


def _place_of(name: str) -> int:
    return sum(_PLACES.get(word.lower(), 0) for word in _WORD_OF_NAME.findall(name))


def _best_span_score(rows: Array) -> float:
    starts, ends = rows
    return float((np.maximum.accumulate(starts) + ends).max())


def _lead(samples: Sequence[tuple[Array, Array]], reading: _Reading, other: _Reading) -> int:
    """In how many more of the samples this reading has the better span than the other has."""
    gains = []
    for rows, is_real in samples:
        ours, theirs = (each.applied(rows)[:, is_real] for each in (reading, other))
        # A wrong layout takes some padding for real tokens, and a device may leave garbage there.
        if np.abs(ours).max() <= _FAR_LARGER * np.abs(theirs).max():
            gains.append(_best_span_score(ours) - _best_span_score(theirs))
    return int(np.sign(gains).sum())


class Span(Head):
    """Gives two rows: each token's score as an answer's start, and as its end."""

    name = "span"
    has_positions = True
    takes_several = True

    class Options(Head.Options):
        start_output: str | None = None
        """The output of start scores: its name, or 0 or 1. By default names and values tell."""

    options: Options
    _reading = _Reading()

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        for dtype in files.dtypes():
            row = Spec(dtype, (_tokens(frame),))
            yield Guess((row, row))
            yield Guess((Spec(dtype, (_tokens(frame), 2)),))  # as MLPerf's BERT has it

    def expects(self, frame: Frame) -> str:
        return f"a start and an end score for each of {_tokens(frame):,} tokens"

    def output_order(self, names: Sequence[str]) -> Sequence[str]:
        return sorted(names, key=_place_of)

    def settle(self, survey: Survey) -> None:
        """An answer starts before it ends, so the right reading gives the best spans."""
        samples = []
        names = ["0", "1"]  # of the rows, if both are in one output
        may_be_planar = False  # a raw file is first taken for tokens x 2
        for outputs, frame, is_real in survey.texts():
            with suppress(BadResultError):  # the run lists it
                samples.append((self._rows(outputs, frame), is_real))
                if len(outputs) == 2:
                    names = list(self.output_order(list(outputs)))
                may_be_planar = next(iter(outputs.values())).shape[-2:] == (_tokens(frame), 2)
        orders = self._orders(names)
        readings = [_Reading(is_swapped) for is_swapped in orders]
        if may_be_planar:
            readings += [_Reading(is_swapped, is_planar=True) for is_swapped in orders]
        self._reading = readings[0]
        for reading in readings[1:]:
            if _lead(samples, reading, self._reading) >= _CLEAR_LEAD:
                self._reading = reading

        start, end = reversed(names) if self._reading.is_swapped else names
        self.record(start_output=start)
        if self._reading.is_planar:
            _, is_real = samples[0]
            tokens = len(is_real)
            self.assume(
                f"the output is really 2x{tokens}, as that gives better spans than {tokens}x2. "
                "To say so yourself, give that shape in `signature`"
            )
        if self._reading.is_swapped and not self.options.start_output:
            self.assume(
                f"output {start} has the start scores, as most answers would otherwise end before "
                f"they start. If it has not, set `start_output: {end}`"
            )

    def _orders(self, names: Sequence[str]) -> list[bool]:
        """Whether the ends may come first, with the likelier answer first."""
        given = self.options.start_output
        if given is None:
            return [False, True]
        if given in names:
            return [given == names[1]]
        if given not in ("0", "1"):
            raise UserError(
                f"there is no output {given}. Set `start_output` to {' or '.join(names)}."
            )
        return [given == "1"]

    def decode(self, outputs: Named, frame: Frame) -> Array:
        return self._reading.applied(self._rows(outputs, frame))

    def in_order(self, outputs: Named) -> Named:
        """To set beside another run's: the starts first, and a single output as tokens x 2."""
        names = self.output_order(list(outputs))
        rows = self._reading.applied(self._stacked(outputs))
        return dict(zip(names, rows if len(names) == 2 else [rows.T], strict=True))

    def _rows(self, outputs: Named, frame: Frame) -> Array:
        shapes = [np.squeeze(values).shape for values in outputs.values()]
        length = _tokens(frame)
        if shapes not in ([(length,), (length,)], [(length, 2)], [(2, length)]):
            raise self.misfit(outputs, frame)
        return self._stacked(outputs)

    def _stacked(self, outputs: Named) -> Array:
        arrays = [np.squeeze(outputs[name]) for name in self.output_order(list(outputs))]
        both = np.squeeze(np.stack(arrays)).astype(np.float32)
        return both if len(both) == 2 else both.T

    def from_python(self, value: Any, frame: Frame) -> Any:
        return value if isinstance(value, str) else super().from_python(value, frame)


class Tags(Head):
    """Gives each token's class."""

    name = "tags"
    has_positions = True
    may_repeat = True

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        for dtype in files.dtypes():
            yield Guess((Spec(dtype, (_tokens(frame), self.expected.classes)),))
        for dtype in files.dtypes(("int64", "int32")):
            yield Guess((Spec(dtype, (_tokens(frame),)),))

    def channel_axis(self, shape: Shape, frame: Frame) -> int | None:
        return 1 if shape == (_tokens(frame), self.expected.classes) else None

    def integers(self, spec: Spec, frame: Frame) -> Integers:
        return "order" if math.prod(spec.shape) > _tokens(frame) else "values"

    def expects(self, frame: Frame) -> str:
        return f"one of {self.expected.classes:,} `classes` for each of {_tokens(frame):,} tokens"

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values] = outputs.values()
        values = unbatched(values, 2)
        classes = self.expected.classes
        if values.shape == (_tokens(frame), classes):
            best: Array = values.argmax(axis=1)
            return best
        is_classes = values.size == _tokens(frame) and is_whole(values)
        if not (is_classes and 0 <= values.min() <= values.max() < classes):
            raise self.misfit(outputs, frame)
        return values.ravel().astype(np.int64)
