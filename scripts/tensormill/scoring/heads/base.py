"""What every head must define."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from tensormill.recipes.check import TensorKind
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.options import ScorePart
from tensormill.scoring.outputs import BadResultError, Layout, Named, Spec, in_words, layout_of
from tensormill.scoring.signature import Shape
from tensormill.scoring.survey import Survey

FLOATS = ("float32", "float16")
CODE_TYPES = ("uint8", "int8", "uint16", "int16")  # that quantised outputs have
# Values, such as classes, are taken as they are. So are quantised codes of which only the order
# counts. Other codes are refused.
Integers = Literal["values", "order", "codes"]


class Guess(NamedTuple):
    layout: Layout
    is_usual: bool = True  # unusual ones count only if no usual one fits


@dataclass(frozen=True)
class RawFiles:
    """One sample's result files, where they record neither a shape nor a type."""

    sizes: Sequence[int]  # in bytes
    dtype: str | None = None  # if the user has said it

    def dtypes(self, usual: Sequence[str] = FLOATS) -> Sequence[str]:
        return [self.dtype] if self.dtype else usual

    def counts(self, size: int) -> Iterator[tuple[str, int]]:
        """Each type that a file of this size may have, with its number of values."""
        for dtype in self.dtypes():
            yield dtype, size // np.dtype(dtype).itemsize


@dataclass(frozen=True, kw_only=True)
class Expected:
    """What the export and the truth say about the outputs."""

    inputs: TensorKind | None = None  # if they are pictures
    classes: int = 0
    min_classes: int = 0
    points: int = 0  # of each object
    scale: int = 1  # of the truth's pixels to the tensor's, or 0 with no truth
    characters: Sequence[str] = ()
    letters: Sequence[str] = ()  # what each class of a CTC model writes, if its own files say so
    # For the id of each of the truth's images, its index among the export's originals, or None.
    image_ids: Mapping[int | str, int | None] = field(default_factory=dict)
    input_names: Sequence[str] = ()  # of the export's tensors
    is_joint: bool = False  # whether a tensor holds both texts of a pair
    width: int = 0  # of an embedder's vector for a token, if that is known
    is_unpooled: bool = False  # whether the user has said that there is such a vector for each
    model: Mapping[str, Any] = field(default_factory=dict)  # what else the model's own files say

    @property
    def channels_first(self) -> bool:
        return not self.inputs or self.inputs.order != "hwc"


class Head(ScorePart, ABC):
    """From one tensor's outputs to what its task measures."""

    noun: ClassVar[str] = "values"
    takes_several: ClassVar[bool] = False  # outputs
    is_ragged: ClassVar[bool] = False  # whether tensors of one size may have outputs of several
    # Whether its outputs may be decisions, such as classes or an empty list of boxes. A sound model
    # can repeat those exactly for other inputs, which it cannot do with scores.
    may_repeat: bool = False
    knows_shapes: ClassVar[bool] = True  # or else its `layouts` are flat, for want of better
    has_positions: ClassVar[bool] = False  # whether its outputs have values for each token or frame
    checks_values: ClassVar[bool] = False  # whether it or its task deals with filler, and with NaN
    takes_any_type: ClassVar[bool] = False  # whether it may dequantise for itself

    def __init__(self, options: ScorePart.Options, expected: Expected) -> None:
        super().__init__(options)
        self.expected = expected

    def settle(self, survey: Survey) -> None:
        """Decide, once and before any `decode`, what only the outputs' values can tell."""

    @abstractmethod
    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        """What the files may be. Guesses of other sizes are dropped."""

    def channel_axis(self, shape: Shape, frame: Frame) -> int | None:
        """Where an output has its channels or classes, if `decode` takes it in just this shape.

        The shape has no batch axis. A map or a table that a device has the other way round is
        turned before `decode`, but only if the head knows it by this.
        """
        return None

    def soundness(self, values: Array) -> float | None:
        """From 0 to 1, how like a working model's this table is, if the head has a way to tell.

        It decides which way round a table lies. The table has the order of `channel_axis`.
        """
        return None

    def integers(self, spec: Spec, frame: Frame) -> Integers:
        """What an output of integers is, if no scale is known for it. Its shape has no batch."""
        return "codes" if spec.dtype in CODE_TYPES else "values"

    def output_order(self, names: Sequence[str]) -> Sequence[str]:
        """The order in which `decode` takes outputs of these names."""
        return names

    @abstractmethod
    def expects(self, frame: Frame) -> str:
        """To follow "results of 12 bytes cannot be"."""

    @abstractmethod
    def decode(self, outputs: Named, frame: Frame) -> Any:
        """Raises a BadResultError."""

    def from_python(self, value: Any, frame: Frame) -> Any:
        """What a user's function returned, in place of `decode`."""
        return self.decode({"returned": numbers(value)}, frame)

    def misfit(self, outputs: Named, frame: Frame) -> BadResultError:
        found = in_words(layout_of(outputs.values()))
        return BadResultError(f"{found} is not {self.expects(frame)}")


def numbers(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "fiub":
        raise BadResultError(f"the head returned {reprlib.repr(value)}, not an array of numbers")
    if not np.isfinite(array).all():
        raise BadResultError("the head returned NaN or infinite values")
    return array


def unbatched(array: Array, axes: int) -> Array:
    """Without leading axes of 1, down to that many axes."""
    while array.ndim > axes and len(array) == 1:
        array = array[0]
    return array


def is_whole(array: Array) -> bool:
    return array.dtype.kind != "f" or bool((array == array.round()).all())


def are_shares(values: Array) -> bool:
    """Whether the model has applied a sigmoid or a softmax. Of logits, most are negative."""
    return bool(values.min() >= 0 and values.max() <= 1)


def sigmoid(values: Array) -> Array:
    with np.errstate(over="ignore"):
        shares: Array = 1 / (1 + np.exp(-values))
    return shares


def softmax(values: Array, axis: int = -1) -> Array:
    powers = np.exp(values - values.max(axis, keepdims=True))
    shares: Array = powers / powers.sum(axis, keepdims=True)
    return shares
