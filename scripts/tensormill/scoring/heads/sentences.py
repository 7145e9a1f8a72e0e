"""The head of embedders and cross-encoders."""

from collections.abc import Iterator

from tensormill.core.errors import UserError
from tensormill.scoring.heads.base import Expected, Guess, Head, RawFiles, unbatched
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import Named, Spec, in_words, layout_of
from tensormill.scoring.signature import Shape
from tensormill.scoring.survey import Survey

_MAX_CLASSES = 3  # of a cross-encoder. A longer vector is an embedding
# Of trained embedders. They tell a raw file of one vector from a file of a vector for each token.
_MIN_WIDTH = 64
_MAX_WIDTH = 8192
_NO_LIKENESS = 0.04  # which unrelated vectors may reach by chance
_TOLERANCE = 0.02  # of quantised probabilities
_LEAST_PROBABILITY = 1e-45  # float32's


class Sentences(Head):
    """For a text on its own, it gives a vector or a table with a vector for each token.

    For a pair that was encoded together, it gives one score.
    """

    name = "sentences"
    has_positions = True

    def __init__(self, options: Head.Options, expected: Expected) -> None:
        super().__init__(options, expected)
        self.gives_probability = False  # or else a pair's score may have any value
        self.has_two_classes = False
        self._is_softmax = False

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        counts = list(files.counts(files.sizes[0]))
        if self.expected.is_joint:
            for dtype, count in counts:
                if count <= 2 or files.sizes[0] > 8:  # more are read so that `settle` can say why
                    yield Guess((Spec(dtype, (count,)),))
            return
        _, tokens = frame.size
        width = self.expected.width
        # Garbage at the padding makes the bits look like another type's, so a known size decides.
        if width and files.sizes[0] in (tokens * width * size for size in (1, 2, 4)):
            for dtype, _ in counts:
                yield Guess((Spec(dtype, (tokens, width)),))
            return
        for dtype, count in counts:
            per_token, rest = divmod(count, max(tokens, 1))
            is_table = not rest and per_token > _MAX_CLASSES
            if is_table:
                is_usual = self.expected.is_unpooled or (per_token >= _MIN_WIDTH and count != width)
                yield Guess((Spec(dtype, (tokens, per_token)),), is_usual)
            if count <= _MAX_WIDTH:
                yield Guess((Spec(dtype, (count,)),), not (is_table and self.expected.is_unpooled))

    def channel_axis(self, shape: Shape, frame: Frame) -> int | None:
        _, tokens = frame.size
        is_table = len(shape) == 2 and shape[0] == tokens
        return 1 if is_table and not self.expected.is_joint else None

    def soundness(self, values: Array) -> float:
        """A token's vector is like the next one's, and a channel is not like the next.

        Values that repeat or are huge are passed over, so that a filler at the padding has no say.
        """
        with np.errstate(invalid="ignore"):  # garbage may hold signalling NaNs
            values = values.astype(np.float64)
        sizes = np.abs(values)
        is_number = np.isfinite(sizes) & (sizes > 0)
        if not is_number.any():
            return _NO_LIKENESS
        is_usual = sizes <= 100 * np.quantile(sizes[is_number], 0.02)
        ours, following = values[:-1], values[1:]
        is_telling = is_usual[:-1] & is_usual[1:] & (ours != following)
        if not is_telling.any():
            return _NO_LIKENESS
        ours, following = ours[is_telling], following[is_telling]
        middle = np.median(ours)
        agreement = np.mean(np.sign(ours - middle) * np.sign(following - middle))
        return max(float(agreement), _NO_LIKENESS)

    def expects(self, frame: Frame) -> str:
        if self.expected.is_joint:
            return "a cross-encoder's one score, or its scores of two classes"
        return f"an embedding, or a vector for each of {frame.size[1]:,} tokens"

    def settle(self, survey: Survey) -> None:
        arrays = [values for named, _ in survey.samples() for values in named.values()]
        arrays = [values for values in arrays if values.size]
        if not arrays:
            return
        usual = sorted(arrays, key=lambda values: values.size)[len(arrays) // 2]
        self._require_right_model(usual)
        if self.expected.is_joint:
            alike = [values.ravel() for values in arrays if values.size == usual.size]
            self._settle_scores(np.array(alike, np.float64))

    def _require_right_model(self, values: Array) -> None:
        gives = f"the model gives {in_words(layout_of([unbatched(values, 1)]))}"
        if not self.expected.is_joint:
            if values.size <= _MAX_CLASSES:
                raise UserError(
                    f"{gives} for each text, as a cross-encoder does, but the two texts of a pair "
                    "were encoded separately. Set `pairs: together` in the recipe."
                )
        elif values.size > _MAX_CLASSES:
            raise UserError(
                f"{gives}, as an embedder does, but the two texts of a pair were encoded together. "
                "Set `pairs: separate` in the recipe. For a cross-encoder, check `output` and "
                "`signature`."
            )
        elif values.size > 2:
            raise UserError(
                f"{gives} for each pair, and only one score or two classes can be ranked. Use "
                "`task: classification`, or make one score of them in a `head` of your own."
            )

    def _settle_scores(self, scores: Array) -> None:
        """`scores` has a row for each sample."""
        are_shares = bool(scores.min() >= -_TOLERANCE and scores.max() <= 1 + _TOLERANCE)
        self.has_two_classes = scores.shape[1] == 2
        if not self.has_two_classes:
            self.gives_probability = are_shares
            return
        self._is_softmax = are_shares and np.allclose(scores.sum(axis=1), 1, atol=_TOLERANCE)
        self.assume(
            "the second of the two classes means that the texts match. If it is the first, "
            "return its score from a `head` of your own"
        )

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values] = outputs.values()
        if self.expected.is_joint:
            if values.size != (2 if self.has_two_classes else 1):
                raise self.misfit(outputs, frame)
            return self._score(values.ravel().astype(np.float64))
        values = unbatched(values, 1)
        is_table = values.ndim == 2 and len(values) == frame.size[1]
        if not (is_table or values.ndim == 1) or values.shape[-1] <= _MAX_CLASSES:
            raise self.misfit(outputs, frame)
        return values

    def _score(self, values: Array) -> Array:
        """Of two classes it is the logits' difference, since a softmax saturates, and so ties."""
        if self._is_softmax:
            values = np.log(np.maximum(values, _LEAST_PROBABILITY))
        return np.diff(values) if self.has_two_classes else values
