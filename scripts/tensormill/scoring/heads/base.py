"""What every head must define. A head is listed in `HEADS`, and under its task in the catalog."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensormill.exports.geometry import Array, Frame
from tensormill.recipes.check import TensorKind
from tensormill.scoring.runners.outputs import BadResultError, Layout, Named, in_words, layout_of

FLOATS = ("float32", "float16")


class Guess(NamedTuple):
    layout: Layout
    is_usual: bool = True  # unusual ones count only if no usual one fits


@dataclass(frozen=True)
class Expected:
    """What the export and the truth say about the outputs."""

    inputs: TensorKind | None  # if they are pictures
    classes: int = 0
    least_classes: int = 0
    scale: int = 1  # of the truth's pixels to the tensor's
    characters: Sequence[str] = ()
    letters: Sequence[str] = ()  # what each class of a CTC model writes, if its own files say so

    @property
    def channels_first(self) -> bool:
        return not self.inputs or self.inputs.order != "hwc"


class Settings(dict[str, Any]):
    """A score's keys. What is asked for with a default is kept in `used`, for score.json."""

    def __init__(self, keys: Mapping[str, Any]) -> None:
        super().__init__(keys)
        self.used: dict[str, Any] = {}

    def use(self, key: str, default: Any) -> Any:
        self.used[key] = default if self[key] is None else self[key]
        return self.used[key]


class Head(ABC):
    """From one tensor's outputs to what its task measures."""

    noun = "values"
    takes_several: ClassVar[bool] = False  # outputs
    is_ragged: ClassVar[bool] = False  # whether tensors of one size may have outputs of several

    def __init__(self, settings: Settings, expected: Expected) -> None:
        self.settings, self.expected = settings, expected

    @abstractmethod
    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        """What raw files of these sizes in bytes may be. Guesses of other sizes are dropped."""

    @abstractmethod
    def expects(self, frame: Frame) -> str:
        """To follow "results of 12 bytes cannot be"."""

    @abstractmethod
    def decode(self, outputs: Named, frame: Frame) -> Any:
        """Raises a BadResultError."""

    def from_python(self, value: Any, frame: Frame) -> Any:
        """What a user's function returned, in place of `decode`."""
        return self.decode({"returned": numbers(value)}, frame)

    def dtypes(self, usual: Sequence[str] = FLOATS) -> Sequence[str]:
        return [self.settings["dtype"]] if self.settings["dtype"] else usual

    def counts(self, size: int) -> Iterator[tuple[str, int]]:
        """Each type that a file may have, with its number of values."""
        return ((dtype, size // np.dtype(dtype).itemsize) for dtype in self.dtypes())

    def misfit(self, outputs: Named, frame: Frame) -> BadResultError:
        return BadResultError(
            f"{in_words(layout_of(outputs.values()))} is not {self.expects(frame)}"
        )


def numbers(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
        raise BadResultError(f"the head returned a {type(value).__name__}, not finite numbers")
    return array


def unbatched(array: Array, axes: int) -> Array:
    """Without leading axes of 1, down to that many axes."""
    while array.ndim > axes and len(array) == 1:
        array = array[0]
    return array


def is_whole(array: Array) -> bool:
    return array.dtype.kind != "f" or bool((array == array.round()).all())


def sigmoid(values: Array) -> Array:
    with np.errstate(over="ignore"):
        shares: Array = 1 / (1 + np.exp(-values))
    return shares


def softmax(values: Array, axis: int = -1) -> Array:
    powers = np.exp(values - values.max(axis, keepdims=True))
    shares: Array = powers / powers.sum(axis, keepdims=True)
    return shares
