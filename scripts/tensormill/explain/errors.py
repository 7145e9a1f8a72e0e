"""How far a tensor, or a model's outputs, lie from the float model's."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensormill.scoring.lazy import Array
from tensormill.scoring.real_positions import Extent

BROKEN = 100.0  # the error of NaN or infinity where the float model has none, and the largest

# An attention mask adds a huge negative number. Converters put a smaller one in its place.
_MASKED = -1e8
STILL_MASKED = -9e3
_MIN_CHANNEL_VALUES = 16  # to tell what a channel holds
_SCORE_MEAN = 0.2  # most of a detector's scores are near zero, unlike boxes that are fractions


@dataclass
class Error:
    """The norm of the difference over the norm of the float values, over any number of samples.

    For integers and booleans it is the root of the share that differs.
    """

    squares: float = 0.0
    norm: float = 0.0

    @property
    def value(self) -> float:
        if not self.norm:
            return BROKEN if math.isinf(self.squares) else float(self.squares > 0)
        return min(math.sqrt(self.squares / self.norm), BROKEN)

    def __add__(self, other: "Error") -> "Error":
        return Error(self.squares + other.squares, self.norm + other.norm)


def error_of(expected: Array, actual: Array) -> Error:
    if expected.dtype.kind != "f":
        differing = np.count_nonzero(expected != actual) if expected.shape == actual.shape else None
        size = max(expected.size, 1)
        return Error(size if differing is None else float(differing), size)
    if expected.shape != actual.shape:  # such as another number of boxes
        norm = error_of(expected, expected).norm or 1.0
        return Error(norm, norm)
    ours = expected.astype(np.float32, copy=False).ravel()
    theirs = actual.astype(np.float32, copy=False).ravel()
    with np.errstate(all="ignore"):
        difference = theirs - ours
        error = Error(float(difference @ difference), float(ours @ ours))
    if math.isfinite(error.squares) and 0 < error.norm < _MASKED**2:
        return error
    counted = comparable(ours, theirs)
    ours, theirs = ours[counted].astype(np.float64), theirs[counted].astype(np.float64)
    if not np.isfinite(theirs).all():
        return Error(math.inf, float(ours @ ours))
    return Error(float(np.square(theirs - ours).sum()), float(ours @ ours))


def relative_error(expected: Array, actual: Array) -> float:
    return error_of(expected, actual).value


def comparable(expected: Array, actual: Array) -> Array:
    """Where the float model has a number, which is not a mask that both sides have."""
    is_mask = (expected <= _MASKED) & (actual <= STILL_MASKED)
    counted: Array = np.isfinite(expected) & ~is_mask
    return counted


class Padding:
    """The tokens or frames that only pad a text or a clip. Their values harm nothing."""

    def __init__(self, inputs: Mapping[str, Array], extent: Extent | None = None) -> None:
        """`extent` is what the export knows. Failing that, a mask among the inputs tells."""
        self._extent = extent
        for name, value in () if extent else inputs.items():
            if "mask" in name.lower() and value.ndim == 2 and np.unique(value).tolist() == [0, 1]:
                is_real = value[0] != 0
                self._extent = Extent(int(is_real.sum()), len(is_real), is_real)

    def removed(self, tensor: Array) -> Array:
        extent = self._extent
        if not (extent and extent.is_padded):
            return tensor
        sides = extent.usual_sides()
        if extent.is_audio and tensor.ndim < 3:  # class scores may be as many as its frames
            sides = [extent.padded]
        axes = [axis for axis, side in enumerate(tensor.shape) if side in sides]
        is_attention = tensor.ndim == 4 and axes[-2:] == [2, 3]
        is_attention = is_attention and tensor.shape[2] == tensor.shape[3]
        axes.sort(key=lambda axis: sides.index(tensor.shape[axis]))  # the commonest step first
        for axis in (2, 3) if is_attention else axes[:1]:
            tensor = tensor.compress(extent.along(tensor.shape[axis]), axis)
        return tensor


@dataclass(frozen=True)
class Parts:
    """The channels of a tensor that holds both scores and other values, such as boxes."""

    axis: int
    channels: dict[str, Array]  # indexes, by "scores", "fractions" and "values"

    def of(self, tensor: Array) -> dict[str, Array]:
        return {kind: tensor.take(indexes, self.axis) for kind, indexes in self.channels.items()}


def parts_of(tensor: Array) -> Parts | None:
    """None if its channels are all of one kind."""
    if tensor.dtype.kind != "f":
        return None
    for axis in sorted(range(tensor.ndim), key=lambda axis: tensor.shape[axis]):
        count = tensor.shape[axis]
        if count < 2 or tensor.size < count * _MIN_CHANNEL_VALUES:
            continue
        others = tuple(other for other in range(tensor.ndim) if other != axis)
        with np.errstate(all="ignore"):
            is_fraction = (tensor.min(others) >= 0) & (tensor.max(others) <= 1)
            is_score = is_fraction & (tensor.mean(others, np.float64) < _SCORE_MEAN)
        kinds = {"scores": is_score, "fractions": is_fraction & ~is_score, "values": ~is_fraction}
        channels = {kind: np.flatnonzero(chosen) for kind, chosen in kinds.items() if chosen.any()}
        if len(channels) > 1:
            return Parts(axis, channels)
    return None


class ExpectedOutputs:
    """One sample's outputs from the float model, ready to be compared many times."""

    def __init__(self, outputs: Mapping[str, Array], padding: Padding | None = None) -> None:
        self._padding = padding or Padding({})
        self._whole = {
            name: self._padding.removed(value)
            for name, value in outputs.items()
            if isinstance(value, np.ndarray)
        }
        self._parts = {name: parts_of(value) for name, value in self._whole.items()}
        self._split = {name: self._divided(name, value) for name, value in self._whole.items()}
        self.unchanged = self.errors(outputs)

    def errors(self, outputs: Mapping[str, Array]) -> dict[tuple[str, str], Error]:
        """By each output's name and part."""
        errors = {}
        for name, expected in self._whole.items():
            if name not in outputs:
                continue
            actual = self._padding.removed(outputs[name])
            if actual.shape != expected.shape:
                errors[name, "values"] = error_of(expected, actual)
                continue
            for kind, part in self._divided(name, actual).items():
                errors[name, kind] = error_of(self._split[name][kind], part)
        return errors

    def _divided(self, name: str, tensor: Array) -> dict[str, Array]:
        parts = self._parts[name]
        return parts.of(tensor) if parts else {"values": tensor}


class OutputError:
    """The error of the worst part of any output. One norm would see boxes and miss the scores."""

    def __init__(self) -> None:
        self._errors: dict[tuple[str, str], Error] = defaultdict(Error)

    def add(
        self, expected: ExpectedOutputs | Mapping[str, Array], actual: Mapping[str, Array]
    ) -> None:
        if not isinstance(expected, ExpectedOutputs):
            expected = ExpectedOutputs(expected)
        for key, error in expected.errors(actual).items():
            self._errors[key] += error

    def add_unchanged(self, expected: ExpectedOutputs) -> None:
        for key, error in expected.unchanged.items():
            self._errors[key] += error

    @property
    def by_output(self) -> dict[str, float]:
        worst: dict[str, float] = {}
        for (name, _), error in self._errors.items():
            worst[name] = max(worst.get(name, 0.0), error.value)
        return worst

    @property
    def value(self) -> float:
        return max(self.by_output.values(), default=0.0)
