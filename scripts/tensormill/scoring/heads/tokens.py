"""Heads for texts: a value for each token, or a text that the model has written."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.heads.base import Guess, Head, is_whole, unbatched
from tensormill.scoring.runners.outputs import Named, Spec


class Span(Head):
    """Gives two rows: each token's score as an answer's start, and as its end."""

    takes_several = True

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        for dtype in self.dtypes():
            yield Guess((Spec(dtype, (frame.size[1],)),) * 2)
            yield Guess((Spec(dtype, (frame.size[1], 2)),))  # as MLPerf's BERT has it

    def expects(self, frame: Frame) -> str:
        return f"a start and an end score for each of {frame.size[1]:,} tokens"

    def decode(self, outputs: Named, frame: Frame) -> Array:
        arrays, length = [np.squeeze(one) for one in outputs.values()], frame.size[1]
        if [one.shape for one in arrays] not in ([(length,)] * 2, [(length, 2)], [(2, length)]):
            raise self.misfit(outputs, frame)
        both = np.squeeze(np.stack(arrays)).astype(np.float32)
        return both if len(both) == 2 else both.T

    def from_python(self, value: Any, frame: Frame) -> Any:
        return value if isinstance(value, str) else super().from_python(value, frame)


class Tags(Head):
    """Gives each token's class."""

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        for dtype in self.dtypes():
            yield Guess((Spec(dtype, (frame.size[1], self.expected.classes)),))
        for dtype in self.dtypes(("int64", "int32")):
            yield Guess((Spec(dtype, (frame.size[1],)),))

    def expects(self, frame: Frame) -> str:
        return f"one of {self.expected.classes:,} `classes` for each of {frame.size[1]:,} tokens"

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values], shape = outputs.values(), (frame.size[1], self.expected.classes)
        if (values := unbatched(values, 2)).shape == shape:
            best: Array = values.argmax(axis=1)
            return best
        is_classes = values.size == shape[0] and is_whole(values)
        if not (is_classes and 0 <= values.min() <= values.max() < shape[1]):
            raise self.misfit(outputs, frame)
        return values.ravel().astype(np.int64)


class Text(Head):
    """The bytes of a text in UTF-8, from a model that generates it."""

    is_ragged = True

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        yield Guess((Spec("uint8", (sizes[0],)),))

    def expects(self, frame: Frame) -> str:
        return "a text in UTF-8"

    def decode(self, outputs: Named, frame: Frame) -> str:
        [values] = outputs.values()
        if values.dtype != np.uint8:
            raise self.misfit(outputs, frame)
        return values.tobytes().decode(errors="replace").strip()
