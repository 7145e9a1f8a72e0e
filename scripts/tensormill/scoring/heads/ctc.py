"""Greedy CTC decoding: the best class at each step, with repeats merged and blanks dropped."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from tensormill.core.errors import UserError
from tensormill.fields import ANY_CASE
from tensormill.scoring.heads.base import Guess, Head, RawFiles, is_whole
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import Named, Spec

_USUAL_STRIDES = (4, 8)  # pixels of width to a step
_SAMPLES_TO_A_STEP = 320  # of wav2vec2 and its kin


class Ctc(Head):
    name = "ctc"
    may_repeat = True  # the model may have taken the best class itself

    class Options(Head.Options):
        blank: Annotated[Literal["first", "last"], ANY_CASE] = "first"
        """Whether CTC's blank is the first class or the last. By default first."""

    options: Options

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        _, width = frame.size
        if self.expected.inputs:
            usual = {width // stride + more for stride in _USUAL_STRIDES for more in (0, 1)}
        else:
            usual = {width // _SAMPLES_TO_A_STEP - less for less in (0, 1)}
        for dtype, count in files.counts(files.sizes[0]):
            for classes in self._class_counts():
                steps = count // classes
                yield Guess((Spec(dtype, (steps, classes)),), is_usual=steps in usual)

    def expects(self, frame: Frame) -> str:
        bare, spaced = self._class_counts()
        if self.expected.letters:
            return f"steps of the model's {bare:,} classes"
        return (
            f"steps of {bare:,} or {spaced:,} classes: the `dictionary`, a blank, and maybe a space"
        )

    def decode(self, outputs: Named, frame: Frame) -> str:
        best, classes = self._best_classes(outputs, frame)
        if best.min() < 0 or best.max() >= classes:
            raise self.misfit(outputs, frame)
        characters = self._characters(classes)
        is_new = np.diff(best, prepend=-1) != 0
        return "".join(characters[label] for label in best[is_new])

    def from_python(self, value: Any, frame: Frame) -> Any:
        return value if isinstance(value, str) else super().from_python(value, frame)

    def _best_classes(self, outputs: Named, frame: Frame) -> tuple[Array, int]:
        """The best class at each step, and how many classes the model has."""
        [values] = outputs.values()
        bare, spaced = self._class_counts()
        if not values.size:
            raise self.misfit(outputs, frame)
        if values.ndim > 2:
            values = np.squeeze(values)
        for axis in (1, 0):
            if values.ndim == 2 and values.shape[axis] in (bare, spaced):
                return values.argmax(axis), values.shape[axis]
        if values.size not in values.shape or not is_whole(values):
            raise self.misfit(outputs, frame)
        best = values.ravel().astype(np.int64)  # the model has chosen them itself
        return best, max(bare, min(int(best.max()) + 1, spaced))

    def _characters(self, classes: int) -> list[str]:
        """What each class writes."""
        if self.expected.letters:
            return list(self.expected.letters)
        self.record(blank=self.options.blank)
        written = [*self.expected.characters, " "][: classes - 1]
        return ["", *written] if self.options.blank == "first" else [*written, ""]

    def _class_counts(self) -> tuple[int, int]:
        """Without a class for the space, and with one."""
        if self.expected.letters:
            return len(self.expected.letters), len(self.expected.letters)
        if not self.expected.characters:
            raise UserError("CTC needs the model's `dictionary`: a file with a character a line.")
        return len(self.expected.characters) + 1, len(self.expected.characters) + 2
