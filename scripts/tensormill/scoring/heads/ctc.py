"""Greedy CTC decoding: the best class at each step, with repeats merged and blanks dropped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

from tensormill.core.errors import UserError
from tensormill.fields import ANY_CASE
from tensormill.recipes.vocabularies import is_byte_level
from tensormill.scoring.dictionary import BLANKS, as_written
from tensormill.scoring.heads.base import FLOATS, Guess, Head, Integers, RawFiles, is_whole
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import Named, Spec
from tensormill.scoring.signature import Shape
from tensormill.scoring.survey import Survey

_USUAL_STRIDES = (4, 8)  # pixels of width to a step
_SAMPLES_TO_A_STEP = 320  # of wav2vec2 and its kin
_CLASS_TYPES = ("int64", "int32")  # of a model that takes the best class itself
_STEPS_OF_ANY_INPUT = 256  # beyond these, a model has no more steps than its input is long


class Ctc(Head):
    name = "ctc"
    has_positions = True
    may_repeat = True  # the model may have taken the best class itself

    class Options(Head.Options):
        blank: Annotated[Literal["first", "last"], ANY_CASE] | None = None
        """Whether CTC's blank is the first class or the last. By default the outputs tell."""

    options: Options
    _written: Sequence[str] = ()  # by each class, once that is settled

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        _, width = frame.size
        if self.expected.inputs:
            usual = {width // stride + more for stride in _USUAL_STRIDES for more in (0, 1)}
        else:
            usual = {width // _SAMPLES_TO_A_STEP - less for less in (0, 1)}
        for dtype in files.dtypes((*FLOATS, *_CLASS_TYPES)):
            count = files.sizes[0] // np.dtype(dtype).itemsize
            shapes: list[Shape] = [(count // classes, classes) for classes in self._class_counts]
            if dtype in _CLASS_TYPES:  # or scores that misfit the dictionary would pass for these
                shapes = [(count,)] if count <= max(*frame.size, _STEPS_OF_ANY_INPUT) else []
            for shape in shapes:
                yield Guess((Spec(dtype, shape),), is_usual=shape[0] in usual)

    def channel_axis(self, shape: Shape, frame: Frame) -> int | None:
        is_table = sum(side > 1 for side in shape) == 2
        return len(shape) - 1 if is_table and shape[-1] in self._class_counts else None

    def integers(self, spec: Spec, frame: Frame) -> Integers:
        return "order" if sum(side > 1 for side in spec.shape) > 1 else "values"

    def soundness(self, values: Array) -> float | None:
        """The share of steps at which the blank wins outright. In a working model, it is many."""
        table = values.reshape(-1, values.shape[-1])
        if table.dtype == np.uint8:  # whether raw bytes are signed is settled only later
            return max(self._share_of_blanks(table), self._share_of_blanks(table.view(np.int8)))
        return self._share_of_blanks(table)

    def _share_of_blanks(self, table: Array) -> float:
        is_best = table == table.max(axis=1, keepdims=True)
        outright = is_best[is_best.sum(axis=1) == 1]
        wins = outright[:, self._possible_blanks(table.shape[1])].sum(axis=0)
        return float(wins.max() / len(table))

    def expects(self, frame: Frame) -> str:
        if self.expected.letters:
            return f"steps of the model's {len(self.expected.letters):,} classes"
        counts = " or ".join(f"{count:,}" for count in self._class_counts)
        return f"steps of {counts} classes: the `dictionary`, a blank, and maybe a space"

    def settle(self, survey: Survey) -> None:
        """How many classes the model has, and which of them is the blank."""
        class_counts: Counter[int] = Counter()
        wins: Counter[int] = Counter()
        for (best, classes), _ in survey.readable(self._best_classes):
            wins.update(best.tolist())
            if classes:
                class_counts[classes] += 1
        if wins:
            classes = max(class_counts, key=class_counts.__getitem__, default=0)
            self._written = self._written_by(classes or self._hidden_class_count(wins), wins)

    def decode(self, outputs: Named, frame: Frame) -> str:
        best, classes = self._best_classes(outputs, frame)
        if not self._written:  # there was nothing to survey
            wins = Counter(best.tolist())
            self._written = self._written_by(classes or self._hidden_class_count(wins), Counter())
        if classes not in (None, len(self._written)) or best.max() >= len(self._written):
            raise self.misfit(outputs, frame)
        is_new = np.diff(best, prepend=-1) != 0
        return "".join(self._written[label] for label in best[is_new])

    def from_python(self, value: Any, frame: Frame) -> Any:
        return value if isinstance(value, str) else super().from_python(value, frame)

    def _best_classes(self, outputs: Named, frame: Frame) -> tuple[Array, int | None]:
        """The best class at each step, and the number of classes if the shape shows it."""
        [values] = outputs.values()
        table = np.atleast_2d(np.squeeze(values))
        counts = self._class_counts
        if table.ndim > 2 or not table.size:
            raise self.misfit(outputs, frame)
        if len(table) == 1 and is_whole(table) and 0 <= table.min() <= table.max() < counts[-1]:
            return table[0].astype(np.int64), None  # the model has chosen them itself
        for axis in (1, 0):
            if table.shape[axis] in counts:
                return table.argmax(axis), table.shape[axis]
        raise self.misfit(outputs, frame)

    def _hidden_class_count(self, wins: Counter[int]) -> int:
        """Of a model that gives only its best classes. The blank is the commonest of those."""
        listed = len(self.expected.characters)
        [(commonest, _)] = wins.most_common(1)
        if commonest in self._listed_blanks and max(wins) < listed:
            return listed
        enough = max(max(wins), listed) + 1
        if not self.expected.letters and self._is_blank_last(enough, wins):
            return enough
        return self._class_counts[-1]  # the space may be too rare for the survey

    def _written_by(self, classes: int, wins: Counter[int]) -> list[str]:
        """What each class writes. `wins` counts the steps at which each was the best."""
        if self.expected.letters:
            return list(self.expected.letters)
        written = [as_written(token) for token in self.expected.characters]
        if classes == len(written):
            written[self._listed_blanks[0]] = ""
            return written
        is_last = self._is_blank_last(classes, wins)
        if is_last and not self.options.blank:
            self.assume(
                "CTC's blank is the last class, as that is most often the best one. "
                "If it is not, set `blank: first`"
            )
        self.record(blank="last" if is_last else "first")
        written = [*written, " "][: classes - 1]
        return [*written, ""] if is_last else ["", *written]

    def _is_blank_last(self, classes: int, wins: Counter[int]) -> bool:
        if self.options.blank:
            return self.options.blank == "last"
        last = wins[classes - 1]
        return last > 2 * wins[0] and last == max(wins.values())

    def _possible_blanks(self, classes: int) -> list[int]:
        if self.expected.letters:
            return [index for index, text in enumerate(self.expected.letters) if not text] or [0]
        return self._listed_blanks if classes == len(self.expected.characters) else [0, classes - 1]

    @cached_property
    def _listed_blanks(self) -> list[int]:
        """Where the dictionary itself has a token that may be the blank."""
        indexes = {token.lower(): index for index, token in enumerate(self.expected.characters)}
        return [indexes[name] for name in BLANKS if name in indexes]

    @cached_property
    def _class_counts(self) -> list[int]:
        """That the model may have: the dictionary's, with a blank, and with a space too."""
        if self.expected.letters:
            return [len(self.expected.letters)]
        listed = len(self.expected.characters)
        if not listed:
            raise UserError(
                "CTC needs the model's `dictionary`: a file with a character a line. If the model "
                "generates its text, as Whisper does, set `head: text`."
            )
        if is_byte_level(self.expected.characters):
            raise UserError(
                "the `dictionary` is that of a model that generates its text. Set `head: text`."
            )
        return [listed, listed + 1, listed + 2] if self._listed_blanks else [listed + 1, listed + 2]
