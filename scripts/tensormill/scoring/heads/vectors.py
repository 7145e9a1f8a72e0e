"""Heads for one vector a sample: class scores, or an embedding."""

from collections.abc import Iterator
from typing import Any

from tensormill.scoring.heads.base import Expected, Guess, Head, Integers, RawFiles, numbers
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named, Spec
from tensormill.scoring.survey import Survey

_IMAGENET = (1000, 1001)
_OVERSHOOT = 0.02  # by which a quantised probability may lie outside 0 to 1
# Of probabilities. In 8 bits the many small ones become 0, and their share is lost.
_SUMS = (0.5, 1.1)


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

    class Options(Embedding.Options):
        logits: bool | None = None
        """Whether a model's one score is a logit, and not a probability. By default, it is told
        from the values."""

    options: Options

    def __init__(self, options: Options, expected: Expected) -> None:
        super().__init__(options, expected)
        self.is_single = False  # whether one score stands for two classes
        # Whether the decoded scores are logits, or a softmax. A sigmoid for each class is neither.
        self.gives_logits = False
        self.gives_softmax = False

    def settle(self, survey: Survey) -> None:
        vectors = [values for named, _ in survey.samples() for values in named.values()]
        vectors = [values for values in vectors if values.size]
        if not vectors:
            return
        low = min(float(values.min()) for values in vectors)
        high = max(float(values.max()) for values in vectors)
        are_shares = low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT
        if self._may_be_single and all(values.size == 1 for values in vectors):
            self._settle_single(not are_shares)
            return
        usual_sum = np.median([values.sum(dtype=np.float64) for values in vectors])
        self.gives_logits = not are_shares
        self.gives_softmax = are_shares and bool(_SUMS[0] <= usual_sum <= _SUMS[1])

    @property
    def _may_be_single(self) -> bool:
        return self.expected.classes <= 2

    def _settle_single(self, seems_logit: bool) -> None:
        is_logit = seems_logit if self.options.logits is None else self.options.logits
        self.is_single = True
        self.gives_logits = is_logit
        self.gives_softmax = not is_logit
        self.record(logits=is_logit)
        if self.options.logits is not None:
            return
        if is_logit:
            self.assume(
                "the one score is a logit, and means class 1 above 0. "
                "If it is a probability, set `logits: false`"
            )
        else:
            self.assume(
                "the one score is a probability, and means class 1 above 0.5. "
                "If it is a logit, set `logits: true`"
            )

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        inputs = self.expected.inputs
        size = files.sizes[0]
        if inputs and size == inputs.bytes(frame.size) and not files.dtype:
            raise BadResultError("its files are as large as the inputs. Name the runner's outputs")
        usual = (self.expected.classes, self.expected.classes + 1, *_IMAGENET)
        for dtype, count in files.counts(size):
            if count >= self.expected.min_classes:
                yield Guess((Spec(dtype, (count,)),), is_usual=count in usual)
            elif count == 1 and self._may_be_single:
                yield Guess((Spec(dtype, (1,)),))

    def integers(self, spec: Spec, frame: Frame) -> Integers:
        """One score needs its zero point, to be set against a threshold."""
        return "order" if max(spec.shape, default=1) > 1 else super().integers(spec, frame)

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values] = outputs.values()
        if not self.is_single:
            return super().decode(outputs, frame)
        if values.size != 1:
            raise BadResultError(f"wrong size, {values.size:,} scores and not 1")
        return self.class_scores(values)

    def class_scores(self, values: Array) -> Array:
        """One score becomes the two that it stands for."""
        if not self.is_single:
            return values.ravel()
        score = float(values.item())
        return np.array([0, score] if self.gives_logits else [1 - score, score], np.float32)

    def from_python(self, value: Any, frame: Frame) -> Any:
        if self._may_be_single and numbers(value).size == 1:
            if self.options.logits is None:
                raise BadResultError(
                    "the head returned one score. Say with `logits` whether it is a logit"
                )
            self._settle_single(self.options.logits)
        return super().from_python(value, frame)

    def expects(self, frame: Frame) -> str:
        return (
            f"the scores of {self.expected.min_classes:,} or more classes "
            "(other models need a `task`)"
        )
