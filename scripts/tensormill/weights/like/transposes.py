"""Which axes each tensor needs, and a few `transpose` rules that give them."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations

from tensormill.weights.like.samples import first_values, same
from tensormill.weights.options import Transpose
from tensormill.weights.selection import matching
from tensormill.weights.tensor import Array, Tensor

Axes = tuple[int, ...]

_MOST_RANK = 6
# Of several orders that give one shape, these come first: TensorFlow's to PyTorch's, and back.
_USUAL = ((2, 1, 0), (3, 2, 0, 1), (2, 3, 1, 0), (2, 3, 0, 1), (4, 3, 0, 1, 2), (2, 3, 4, 1, 0))


@dataclass(frozen=True)
class Pair:
    raw: Tensor  # as `transpose` sees it
    axes: Axes | None  # that a rule or the preset gives it
    target: Tensor
    target_sample: Array | None

    @property
    def present(self) -> Axes:
        return self.axes or tuple(range(len(self.raw.shape)))


@dataclass(frozen=True)
class Need:
    axes: Axes | None  # None if no order gives the target's shape
    evidence: str = ""  # empty if other orders would fit as well


def needs(pairs: Mapping[str, Pair]) -> dict[str, Need]:
    """A square matrix fits either way. Its values may decide, or else the others of its kind."""
    found = {name: _need(pair) for name, pair in pairs.items()}
    kinds: dict[tuple[str, int], Counter[Axes]] = defaultdict(Counter)
    for name, need in found.items():
        if need.axes and need.evidence and "embed" not in name.lower():
            kinds[_kind(pairs[name].raw)][need.axes] += 1
    for name, pair in pairs.items():
        if found[name].evidence or pair.axes or "embed" in name.lower():
            continue
        for axes, _ in kinds[_kind(pair.raw)].most_common(1):
            if axes in _fitting(pair):
                found[name] = Need(axes, "" if axes == pair.present else "others of its kind")
    return found


def _need(pair: Pair) -> Need:
    fitting = _fitting(pair)
    if len(fitting) <= 1:
        return Need(fitting[0] if fitting else None, "its shape")
    if pair.target_sample is not None:
        values = pair.raw.whole()
        for axes in fitting:
            if same(first_values(values.transpose(axes)), pair.target_sample):
                return Need(axes, "its values")
    return Need(fitting[0])


def _fitting(pair: Pair) -> list[Axes]:
    """The orders that give the target's shape, likeliest first. Those that move only axes of
    length 1 are as good as one another, so they count once."""
    shape = pair.raw.shape
    orders = (pair.present, *_USUAL, *permutations(range(min(len(shape), _MOST_RANK))))
    distinct: dict[Axes, Axes] = {}
    for axes in (one for one in orders if len(one) == len(shape)):
        if tuple(shape[axis] for axis in axes) == pair.target.shape:
            distinct.setdefault(tuple(axis for axis in axes if shape[axis] > 1), axes)
    return list(distinct.values())


def _kind(tensor: Tensor) -> tuple[str, int]:
    return _ending(tensor.name), len(tensor.shape)


def _ending(name: str) -> str:
    """Such as `/kernel`, and whatever TensorFlow puts after it."""
    found = re.search(r"(?s)[./]?[^./]*(/\.ATTRIBUTES/VARIABLE_VALUE)?\Z", name)
    return found[0] if found else name


def transpose_rules(
    wanted: Mapping[str, Axes], names: list[str]
) -> Iterator[tuple[Transpose, list[str]]]:
    """Each with the tensors that it matches among `names`, all of which want its axes."""
    left = dict(wanted)
    refused: set[tuple[str, Axes]] = set()
    for name, axes in wanted.items():
        for pattern in _patterns(name) if name in left else ():
            if (pattern, axes) not in refused:
                found = sorted(matching(pattern, names))
                if all(left.get(one) == axes for one in found):
                    yield Transpose(pattern, axes), found
                    left = {one: left[one] for one in left.keys() - found}
                    break
                refused.add((pattern, axes))


def _patterns(name: str) -> Iterator[str]:
    """From all of its kind down to itself."""
    stem = name.removesuffix(_ending(name))
    starts = [one.start() for one in re.finditer(r"[./]", name) if one.start() <= len(stem)]
    for start in reversed(starts):
        yield "*" + glob.escape(name[start:])
    yield re.sub(r"\d+", "*", glob.escape(name))
    yield glob.escape(name)
