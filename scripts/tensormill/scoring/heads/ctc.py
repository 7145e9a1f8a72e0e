"""Greedy CTC decoding: the best class at each step, with repeats merged and blanks dropped."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.base import Guess, Head, is_whole
from tensormill.scoring.runners.outputs import Named, Spec

_USUAL_STRIDES = (4, 8)  # pixels of width to a step
_SAMPLES_TO_A_STEP = 320  # of wav2vec2 and its kin


class Ctc(Head):
    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        usual = {frame.size[1] // stride + more for stride in _USUAL_STRIDES for more in (0, 1)}
        if not self.expected.inputs:
            usual = {frame.size[1] // _SAMPLES_TO_A_STEP - less for less in (0, 1)}
        for dtype, count in self.counts(sizes[0]):
            for classes in self._class_counts():
                steps = count // classes
                yield Guess((Spec(dtype, (steps, classes)),), steps in usual)

    def expects(self, frame: Frame) -> str:
        bare, spaced = self._class_counts()
        if self.expected.letters:
            return f"steps of the model's {bare:,} classes"
        return (
            f"steps of {bare:,} or {spaced:,} classes: the `dictionary`, a blank, and maybe a space"
        )

    def decode(self, outputs: Named, frame: Frame) -> str:
        [values], counts = outputs.values(), self._class_counts()
        if not values.size:
            raise self.misfit(outputs, frame)
        values = np.squeeze(values) if values.ndim > 2 else values
        axes = [axis for axis in (1, 0) if values.ndim == 2 and values.shape[axis] in counts]
        if axes:
            best, classes = values.argmax(axes[0]), values.shape[axes[0]]
        elif values.size in values.shape and is_whole(values):  # the model has taken the best
            best = values.ravel().astype(np.int64)
            classes = max(counts[0], min(int(best.max()) + 1, counts[1]))
        else:
            raise self.misfit(outputs, frame)
        if best.min() < 0 or best.max() >= classes:
            raise self.misfit(outputs, frame)
        if not (characters := list(self.expected.letters)):
            characters = [*self.expected.characters, " "][: classes - 1]
            characters.insert(0 if self.settings.use("blank", "first") == "first" else classes, "")
        return "".join(characters[one] for one in best[np.diff(best, prepend=-1) != 0])

    def from_python(self, value: Any, frame: Frame) -> Any:
        return value if isinstance(value, str) else super().from_python(value, frame)

    def _class_counts(self) -> tuple[int, int]:
        if self.expected.letters:
            return len(self.expected.letters), len(self.expected.letters)
        if not self.expected.characters:
            raise UserError("CTC needs the model's `dictionary`: a file with a character a line.")
        return len(self.expected.characters) + 1, len(self.expected.characters) + 2
