"""Heads for texts: a value for each token, or a text that the model has written."""

from collections.abc import Iterator
from typing import Any

from tensormill.scoring.heads.base import Guess, Head, RawFiles, is_whole, unbatched
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import Named, Spec


def _tokens(frame: Frame) -> int:
    """A tensor that is no picture counts as rows of its last axis."""
    _, length = frame.size
    return length


class Span(Head):
    """Gives two rows: each token's score as an answer's start, and as its end."""

    name = "span"
    takes_several = True

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        for dtype in files.dtypes():
            row = Spec(dtype, (_tokens(frame),))
            yield Guess((row, row))
            yield Guess((Spec(dtype, (_tokens(frame), 2)),))  # as MLPerf's BERT has it

    def expects(self, frame: Frame) -> str:
        return f"a start and an end score for each of {_tokens(frame):,} tokens"

    def decode(self, outputs: Named, frame: Frame) -> Array:
        arrays = [np.squeeze(values) for values in outputs.values()]
        shapes = [array.shape for array in arrays]
        length = _tokens(frame)
        if shapes not in ([(length,), (length,)], [(length, 2)], [(2, length)]):
            raise self.misfit(outputs, frame)
        both = np.squeeze(np.stack(arrays)).astype(np.float32)
        return both if len(both) == 2 else both.T

    def from_python(self, value: Any, frame: Frame) -> Any:
        return value if isinstance(value, str) else super().from_python(value, frame)


class Tags(Head):
    """Gives each token's class."""

    name = "tags"
    may_repeat = True

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        for dtype in files.dtypes():
            yield Guess((Spec(dtype, (_tokens(frame), self.expected.classes)),))
        for dtype in files.dtypes(("int64", "int32")):
            yield Guess((Spec(dtype, (_tokens(frame),)),))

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


class GeneratedText(Head):
    """The bytes of a text in UTF-8, from a model that generates it."""

    name = "text"
    is_ragged = True
    may_repeat = True

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        yield Guess((Spec("uint8", (files.sizes[0],)),))

    def expects(self, frame: Frame) -> str:
        return "a text in UTF-8"

    def decode(self, outputs: Named, frame: Frame) -> str:
        [values] = outputs.values()
        if values.dtype != np.uint8:
            raise self.misfit(outputs, frame)
        return values.tobytes().decode(errors="replace").strip()
