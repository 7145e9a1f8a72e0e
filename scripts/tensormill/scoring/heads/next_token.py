"""A language model's logits: at each position, a score for every token that may come next."""

from collections.abc import Iterator

from tensormill.scoring.heads.base import Guess, Head, Integers, RawFiles
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.next_tokens import MAX_FILLER, Predictions, logits_among
from tensormill.scoring.outputs import Named, Spec


class NextToken(Head):
    """Gives the logits as a table, or else the `Predictions` that a runner has made of them.

    `expected.classes` is the size of the vocabulary, or 0 if that is not known.
    """

    name = "next_token"
    noun = "logits"
    takes_several = True  # beside its logits, a decoder may give its keys and values
    has_positions = True
    checks_values = True

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        _, length = frame.size
        vocabulary = self.expected.classes
        for dtype in files.dtypes():
            counts = [size // np.dtype(dtype).itemsize for size in files.sizes]
            flat = [Spec(dtype, (count,)) for count in counts]
            widths = {index: count // max(length, 1) for index, count in enumerate(counts)}
            if vocabulary:
                widths = {i: w for i, w in widths.items() if abs(w - vocabulary) <= MAX_FILLER}
            if widths:
                index = max(widths, key=widths.__getitem__)
                layout = (*flat[:index], Spec(dtype, (length, widths[index])), *flat[index + 1 :])
                is_usual = not vocabulary or vocabulary <= widths[index] < 2 * vocabulary
                yield Guess(layout, is_usual)

    def integers(self, spec: Spec, frame: Frame) -> Integers:
        """The other outputs are never read, so they need no scale."""
        is_table = len(spec.shape) == 2 and max(spec.shape) >= self.expected.classes - MAX_FILLER
        return "codes" if is_table else "values"

    def expects(self, frame: Frame) -> str:
        _, length = frame.size
        count = f"{self.expected.classes:,} logits" if self.expected.classes else "logits"
        return f"a row of {count} for each of {length:,} tokens"

    def decode(self, outputs: Named, frame: Frame) -> Array | Predictions:
        if tuple(outputs) == Predictions._fields:
            return Predictions(**outputs)
        _, length = frame.size
        _, logits = logits_among(outputs, length)
        return logits
