"""Heads for one vector a sample: class scores, or an embedding."""

from collections.abc import Iterator

from tensormill.scoring.heads.base import Guess, Head, RawFiles
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named, Spec

_IMAGENET = (1000, 1001)


class Embedding(Head):
    name = "embedding"

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        for dtype, count in files.counts(files.sizes[0]):
            yield Guess((Spec(dtype, (count,)),))

    def expects(self, frame: Frame) -> str:
        return "an embedding"

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values] = outputs.values()
        if values.size < 2 or values.size not in values.shape:
            raise self.misfit(outputs, frame)
        return values.ravel().astype(np.float32)


class ClassScores(Embedding):
    name = "scores"
    noun = "scores"

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        inputs = self.expected.inputs
        size = files.sizes[0]
        if inputs and size == inputs.bytes(frame.size) and not files.dtype:
            raise BadResultError("its files are as large as the inputs. Name the runner's outputs")
        usual = (self.expected.classes, self.expected.classes + 1, *_IMAGENET)
        for dtype, count in files.counts(size):
            if count >= self.expected.min_classes:
                yield Guess((Spec(dtype, (count,)),), is_usual=count in usual)

    def expects(self, frame: Frame) -> str:
        return (
            f"the scores of {self.expected.min_classes:,} or more classes "
            "(other models need a `task`)"
        )
