"""Heads for one vector a sample: class scores, or an embedding."""

from collections.abc import Iterator, Sequence

import numpy as np

from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.heads.base import Guess, Head
from tensormill.scoring.runners.outputs import BadResultError, Named, Spec

_IMAGENET = (1000, 1001)


class Embedding(Head):
    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        return (Guess((Spec(dtype, (count,)),)) for dtype, count in self.counts(sizes[0]))

    def expects(self, frame: Frame) -> str:
        return "an embedding"

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values] = outputs.values()
        if values.size < 2 or values.size not in values.shape:
            raise self.misfit(outputs, frame)
        return values.ravel().astype(np.float32)


class Scores(Embedding):
    noun = "scores"

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        inputs = self.expected.inputs
        if inputs and sizes[0] == inputs.bytes(frame.size) and not self.settings["dtype"]:
            raise BadResultError("its files are as large as the inputs. Name the runner's outputs")
        usual = (self.expected.classes, self.expected.classes + 1, *_IMAGENET)
        for dtype, count in self.counts(sizes[0]):
            if count >= self.expected.least_classes:
                yield Guess((Spec(dtype, (count,)),), count in usual)

    def expects(self, frame: Frame) -> str:
        return (
            f"the scores of {self.expected.least_classes:,} or more classes "
            "(other models need a `task`)"
        )
