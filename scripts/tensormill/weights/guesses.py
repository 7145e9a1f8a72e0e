"""What would make a conversion fit its target: which tensor is which, and the rules to add."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Literal

import numpy as np

from tensormill.weights.requests import Rename, Transpose
from tensormill.weights.selection import matching
from tensormill.weights.tensor import FLOATS, Array, LazyTensor

_SAMPLE_SIZE = 256


def sample(tensor: LazyTensor) -> Array | None:
    """A tensor's first values. If the target was trained to the same, they tell what is what."""
    return first_values(next(tensor.blocks())) if tensor.dtype in FLOATS and tensor.size else None


def first_values(array: Array) -> Array | None:
    """None if they are too alike to tell one tensor from another, as a new bias is."""
    with np.errstate(all="ignore"):
        values = array.flat[:_SAMPLE_SIZE].astype(np.float32)
        varies = len(np.unique(values)) >= 8 and np.ptp(values) > np.abs(values).max() / 10
    return values if varies else None


def same_values(first: Array | None, second: Array | None) -> bool:
    """To within what bfloat16 keeps."""
    if first is None or second is None or len(first) != len(second):
        return False
    return bool(np.allclose(first, second, rtol=0.01, atol=1e-7))


def pair_by_values(
    ours: Mapping[str, Array | None], theirs: Mapping[str, Array | None]
) -> dict[str, str]:
    """Our names, each with the only one of theirs that has its values."""
    by_signs = defaultdict(list)
    for name, values in theirs.items():
        if values is not None:
            by_signs[np.signbit(values).tobytes()].append(name)
    found = {}
    for name, values in ours.items():
        alike = [] if values is None else by_signs[np.signbit(values).tobytes()]
        equal = [other for other in alike if same_values(values, theirs[other])]
        if len(equal) == 1:
            found[name] = equal[0]
    return found


_MAX_COMPARISONS = 4_000_000
_SYNONYMS = {
    **dict.fromkeys(("kernel", "gamma", "weights", "w", "scale", "embeddings"), "weight"),
    **dict.fromkeys(("beta", "biases", "b", "offset"), "bias"),
    "variance": "var",
    "q": "query",
    "k": "key",
    "v": "value",
    "layers": "layer",
    "attn": "attention",
    "out": "output",
}


def pair_by_names(
    extra: Mapping[str, LazyTensor], missing: Mapping[str, LazyTensor]
) -> dict[str, str]:
    """Among tensors with the same sides, those whose names are each other's clear best match."""
    theirs = _by_sides(missing)
    pairs: dict[str, str] = {}
    for sides, ours in _by_sides(extra).items():
        if sides in theirs:
            pairs |= _best_matches(ours, theirs[sides])
    return pairs


def _by_sides(tensors: Mapping[str, LazyTensor]) -> dict[tuple[int, ...], list[str]]:
    groups = defaultdict(list)
    for name, tensor in tensors.items():
        groups[tuple(sorted(tensor.shape))].append(name)
    return groups


def _best_matches(ours: list[str], theirs: list[str]) -> dict[str, str]:
    if len(ours) * len(theirs) > _MAX_COMPARISONS:
        return {}
    their_words = [_words(name) for name in theirs]
    scores = np.empty((len(ours), len(theirs)), np.float32)  # the share of words in common
    for row, words in enumerate(map(_words, ours)):
        scores[row] = [len(words & other) / len(words | other) for other in their_words]
    pairs: dict[str, str] = {}
    while True:  # each round's pairs may settle a tie for the next
        rows, columns = np.nonzero(_is_only_best(scores, axis=0) & _is_only_best(scores, axis=1))
        if not len(rows):
            return pairs
        pairs |= {ours[row]: theirs[column] for row, column in zip(rows, columns, strict=True)}
        scores[rows, :] = 0
        scores[:, columns] = 0


def _is_only_best(scores: Array, axis: int) -> Array:
    is_best: Array = (scores == scores.max(axis, keepdims=True)) & (scores > 0)
    is_only_best: Array = is_best & (is_best.sum(axis, keepdims=True) == 1)
    return is_only_best


def _words(name: str) -> set[str]:
    """The last word counts twice, as it tells a weight from a bias. Numbers count by position."""
    words = [_SYNONYMS.get(word, word) for word in re.findall(r"[^\W\d_]+", name.lower())]
    numbers = [f"{index}:{number}" for index, number in enumerate(re.findall(r"\d+", name))]
    last = words[-1] if words else name
    return {*words, *numbers, f"last:{last}"}


_MAX_RULES = 100
_TOKEN = re.compile(r"[./:]|[^./:]+")


def rename_rules(goals: Mapping[str, str], others: set[str]) -> list[tuple[Rename, list[str]]]:
    """Each with the tensors that it changes. `goals` holds the rightly named tensors too.

    `others` have no place in the target, so they only need to stay apart.
    """
    names = {name: name for name in (*goals, *others)}
    rules: list[tuple[Rename, list[str]]] = []

    def take(rule: Rename, test: Callable[[str, str], bool], min_changes: int = 1) -> bool:
        """Add the rule, if each name that it changes passes the test, given its goal."""
        after = {key: re.sub(rule.pattern, rule.to, name) for key, name in names.items()}
        changed = [key for key in goals if after[key] != names[key]]
        is_safe = all(names[key] != goals[key] and test(after[key], goals[key]) for key in changed)
        if len(changed) < min_changes or not is_safe or len(set(after.values())) < len(after):
            return False
        names.update(after)
        rules.append((rule, changed))
        return True

    # Separators and last words first, so that the rest can be mended a whole layer at a time.
    wanted = "".join(goals.values())
    for old, new in (("/", "."), (".", "/")):
        if old not in wanted and new in wanted:
            take(Rename(re.escape(old), new), lambda *_: True, min_changes=2)
    leaves = Counter((_leaf(names[key]), _leaf(goal)) for key, goal in goals.items())
    for (old, new), count in leaves.most_common(_MAX_RULES):
        if old != new and count > 1:
            take(
                _rule(old, new, end="$"),
                lambda name, goal: _leaf(name) == _leaf(goal),
                min_changes=2,
            )
    for key, goal in goals.items():
        if len(rules) >= _MAX_RULES:
            break
        for rule in _candidates(names[key], goal):
            if take(rule, lambda name, goal: name == goal):
                break
    return rules


def _leaf(name: str) -> str:
    return re.split(r"(?=[./])", name)[-1]


def _candidates(name: str, goal: str) -> Iterator[Rename]:
    """From the part that differs, for any layer's number, to this one name."""
    if name == goal:
        return
    old, new = _TOKEN.findall(name), _TOKEN.findall(goal)
    tail = _shared_start(old[::-1], new[::-1])
    head = _shared_start(old[: len(old) - tail], new[: len(new) - tail])
    for first in (max(head - 1, 0), 0):
        for kept in (tail, max(tail - 1, 0), 0):
            part = "".join(old[first : len(old) - kept])
            to = "".join(new[first : len(new) - kept])
            yield _rule(part, to, start="" if first else "^", end="" if kept else "$")
    yield Rename(f"^{re.escape(name)}$", goal.replace("\\", r"\\"))


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    count = 0
    for ours, theirs in zip(first, second, strict=False):
        if ours != theirs:
            break
        count += 1
    return count


def _rule(old: str, new: str, start: str = "", end: str = "") -> Rename:
    """Numbers that both have, in the same order, become groups."""
    # In both lists, text lies at the even indexes and numbers at the odd ones.
    pattern = [re.escape(piece) for piece in re.split(r"(\d+)", old)]
    to = re.split(r"(\d+)", new.replace("\\", r"\\"))
    group = 0
    first_free = 1  # the first number in `to` after those that are groups
    for index in range(1, len(pattern), 2):
        later = [other for other in range(first_free, len(to), 2) if to[other] == pattern[index]]
        if later and group < 9:
            group += 1
            pattern[index] = r"(\d+)"
            to[later[0]] = rf"\{group}"
            first_free = later[0] + 2
    return Rename(start + "".join(pattern) + end, "".join(to))


Axes = tuple[int, ...]

_MAX_PERMUTED_AXES = 6
# Of several orders that give one shape, these come first: TensorFlow's to PyTorch's, and back.
_USUAL_ORDERS = (
    (2, 1, 0),
    (3, 2, 0, 1),
    (2, 3, 1, 0),
    (2, 3, 0, 1),
    (4, 3, 0, 1, 2),
    (2, 3, 4, 1, 0),
)


@dataclass(frozen=True)
class TensorPair:
    raw: LazyTensor  # as `transpose` sees it
    axes: Axes | None  # that a rule or the preset gives it
    target: LazyTensor
    target_sample: Array | None

    @property
    def present(self) -> Axes:
        """The order of its axes under the present rules."""
        return self.axes or tuple(range(len(self.raw.shape)))


@dataclass(frozen=True)
class NeededAxes:
    axes: Axes | None  # None if no order gives the target's shape
    # None if other orders would fit as well
    evidence: Literal["its shape", "its values", "others of its kind"] | None = None


def needed_axes(pairs: Mapping[str, TensorPair]) -> dict[str, NeededAxes]:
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
                found[name] = NeededAxes(
                    axes, None if axes == pair.present else "others of its kind"
                )
    return found


def _need(pair: TensorPair) -> NeededAxes:
    fitting = _fitting(pair)
    if len(fitting) <= 1:
        return NeededAxes(fitting[0] if fitting else None, "its shape")
    if pair.target_sample is not None:
        values = pair.raw.whole()
        for axes in fitting:
            if same_values(first_values(values.transpose(axes)), pair.target_sample):
                return NeededAxes(axes, "its values")
    return NeededAxes(fitting[0])


def _fitting(pair: TensorPair) -> list[Axes]:
    """The orders that give the target's shape, likeliest first. Those that move only axes of
    length 1 are as good as one another, so they count once."""
    shape = pair.raw.shape
    orders = [pair.present, *_USUAL_ORDERS]
    orders += permutations(range(min(len(shape), _MAX_PERMUTED_AXES)))
    distinct: dict[Axes, Axes] = {}
    for axes in orders:
        if len(axes) == len(shape) and tuple(shape[axis] for axis in axes) == pair.target.shape:
            distinct.setdefault(tuple(axis for axis in axes if shape[axis] > 1), axes)
    return list(distinct.values())


def _kind(tensor: LazyTensor) -> tuple[str, int]:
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
        if name not in left:
            continue
        for pattern in _patterns(name):
            if (pattern, axes) in refused:
                continue
            found = sorted(matching(pattern, names))
            if all(left.get(other) == axes for other in found):
                yield Transpose(pattern, axes), found
                for other in found:
                    del left[other]
                break
            refused.add((pattern, axes))


def _patterns(name: str) -> Iterator[str]:
    """From all of its kind down to itself."""
    stem = name.removesuffix(_ending(name))
    starts = [mark.start() for mark in re.finditer(r"[./]", name) if mark.start() <= len(stem)]
    for start in reversed(starts):
        yield "*" + glob.escape(name[start:])
    yield re.sub(r"\d+", "*", glob.escape(name))
    yield glob.escape(name)
