"""What a run's outputs show beside its reference's: the usual ways in which a port goes wrong.

Each is a guess at how the reference's values became the run's. It is named only if it accounts for
nearly all of the difference, since a wrong cause costs more time than none.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations

import numpy as np

from tensormill.exports.geometry import Array
from tensormill.scoring.compare import Comparison
from tensormill.scoring.heads.base import sigmoid, softmax
from tensormill.scoring.outputs import Named
from tensormill.scoring.pairing import BOXES, Pair
from tensormill.scoring.run import Run
from tensormill.scoring.runners.base import TEXT

_SAMPLES = 8  # of those furthest from the reference's, and as many spread through the run
_MAX_VALUES = 8_000_000  # that are read; an output of over twice as many is passed over
_MAX_NAMED = 3
_NEGLIGIBLE = 0.01  # an error, as a share of the spread of the reference's values
_MAX_CHANNELS = 1100
_COLUMNS = 1024  # by which channels are matched
_FEW_LEVELS = 32
_FLOAT16_MAX = 65504
_FLOAT16_MIN = 6e-8
_SHARED_SCALE = (
    "That happens when one 8-bit scale serves both them and the boxes, which reach {reach:.4g}. "
    "Give boxes and scores an output each, or leave the layers that join them unquantised"
)


def symptoms(comparison: Comparison) -> list[str]:
    """Sentences about the outputs, or failing that about their parts."""
    pairing = comparison.pairing
    if not pairing.has_outputs or comparison.run.task.head.name == TEXT:
        return []
    samples = list(_samples(comparison))
    reference = comparison.reference.name
    whole = _stacked([pairing.whole(ours, theirs) for _, ours, theirs in samples])
    found = list(_swaps(whole, reference))
    found = found or list(_findings(whole, reference, (_other_layout, _other_order)))
    if not found:
        parts = _stacked(
            [pairing.by_values(index, 0, ours, theirs) for index, ours, theirs in samples]
        )
        found = list(_value_findings(parts, reference, len(parts) > len(whole)))
    if not found:
        parts = _stacked([pairing.by_heads(index, 0, *both) for index, *both in samples])
        found = list(_value_findings(parts, reference, len(whole) == 1))
    if len(found) > _MAX_NAMED:
        found[_MAX_NAMED:] = [f"and so on, for {len(found) - _MAX_NAMED} more"]
    return found


def _samples(comparison: Comparison) -> Iterator[tuple[int, Named, Named]]:
    cosines = comparison.agreement.cosines()
    furthest = sorted(cosines, key=lambda index: cosines[index])[:_SAMPLES]
    spread = comparison.samples[:: len(comparison.samples) // (_SAMPLES + 1) + 1]
    in_turn = [index for both in zip(furthest, spread, strict=False) for index in both]
    count = 0
    for index in dict.fromkeys(in_turn + spread):
        ours, theirs = _compared(comparison.run, index), _compared(comparison.reference, index)
        yield index, ours, theirs
        count += sum(values.size for values in ours.values())
        if count > _MAX_VALUES:
            return


def _compared(run: Run, index: int) -> Named:
    """Of the sample's first tensor."""
    return run.compared(run.export.originals[index].rows[0])


def _stacked(samples: Sequence[Sequence[Pair]]) -> list[Pair]:
    """Each with a first axis of samples: those in which it has the same shape as in the first."""
    by_name: dict[str, list[Pair]] = defaultdict(list)
    for pairs in samples:
        for name, ours, theirs in pairs:
            shape = max(np.squeeze(theirs).shape, np.squeeze(ours).shape, key=len) or (1,)
            earlier = by_name[name]
            is_usable = ours.size == theirs.size and 0 < ours.size <= 2 * _MAX_VALUES
            if is_usable and (not earlier or earlier[0].ours.shape == shape):
                earlier.append(Pair(name, ours.reshape(shape), theirs.reshape(shape)))
    return [
        Pair(
            name,
            np.array([pair.ours for pair in pairs], np.float32),
            np.array([pair.theirs for pair in pairs], np.float32),
        )
        for name, pairs in by_name.items()
        if pairs
    ]


def _distance(first: Array, second: Array | float) -> float:
    return float(np.sqrt(np.mean(np.square(first - second, dtype=np.float64))))


def _spread(values: Array) -> float:
    return _distance(values, float(values.mean(dtype=np.float64)))


def _differs(pair: Pair) -> bool:
    return _distance(pair.ours, pair.theirs) > _NEGLIGIBLE * _spread(pair.theirs)


def _explains(guess: Array, pair: Pair) -> bool:
    """Whether ours are far nearer to the guess than to theirs, and than to their own mean."""
    left = _distance(pair.ours, guess)
    return 3 * left < _distance(pair.ours, pair.theirs) and 3 * left < _spread(pair.ours)


Check = Callable[[Pair, str], str | None]


def _findings(pairs: Sequence[Pair], reference: str, checks: Sequence[Check]) -> Iterator[str]:
    for pair in filter(_differs, pairs):
        with np.errstate(all="ignore"):
            finding = next(filter(None, (check(pair, reference) for check in checks)), None)
        if finding:
            yield f"output {pair.name} {finding}"


def _value_findings(pairs: Sequence[Pair], reference: str, are_joined: bool) -> Iterator[str]:
    """`are_joined` is whether the boxes come in one output with the scores."""
    boxes = [float(np.abs(pair.ours).max()) for pair in pairs if pair.name.endswith(BOXES)]
    reach = max(boxes, default=0) if are_joined else 0
    for pair in pairs:
        flattened = next(_findings([pair], reference, (_constant, _coarse)), None)
        if not flattened:
            yield from _findings([pair], reference, (_saturated, _activated, _rescaled))
        elif reach / 255 > np.abs(pair.theirs).max() / _FEW_LEVELS:
            yield f"{flattened}. {_SHARED_SCALE.format(reach=reach)}"
        else:
            yield flattened


def _swaps(pairs: Sequence[Pair], reference: str) -> Iterator[str]:
    for pair in filter(_differs, pairs):
        for other in pairs:
            if other.theirs.shape == pair.ours.shape and _explains(other.theirs, pair):
                yield (
                    f"output {pair.name} has the values that {reference} has in output "
                    f"{other.name}. Put the outputs in order with `output`"
                )
                break


def _other_layout(pair: Pair, reference: str) -> str | None:
    shape = pair.theirs.shape[1:]
    if len(shape) > 4:
        return None
    for axes in list(permutations(range(1, len(shape) + 1)))[1:]:
        turned = pair.theirs.transpose(0, *axes)
        if _explains(turned.reshape(pair.ours.shape), pair):
            ours, theirs = ("x".join(map(str, sides)) for sides in (turned.shape[1:], shape))
            order = ", ".join(str(axis - 1) for axis in axes)
            return (
                f"has the values of {reference} in another layout: {ours}, which is its {theirs} "
                f"with the axes in the order {order}. "
                "Give `signature` its true `shape` and `layout`"
            )
    return None


def _other_order(pair: Pair, reference: str) -> str | None:
    for axis in range(1, pair.ours.ndim):
        channels = pair.ours.shape[axis]
        if channels > _MAX_CHANNELS or pair.ours.size < 4 * channels:
            continue
        order = _nearest_channels(pair, axis)
        is_reordering = len(set(order.tolist())) >= 0.9 * channels
        if is_reordering and _explains(pair.theirs.take(order, axis), pair):
            shown = ", ".join(map(str, order[:6])) + (", ..." if channels > 6 else "")
            return (
                f"has the values of {reference} in another order: along its axis of {channels:,}, "
                f"they come as {shown}. Check the order of the model's channels or classes"
            )
    return None


def _nearest_channels(pair: Pair, axis: int) -> Array:
    """For each of our places along the axis, the most like it among theirs."""
    from scipy.spatial.distance import cdist

    ours, theirs = (
        np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1) for values in pair[1:]
    )
    columns = np.random.default_rng(0).permutation(ours.shape[1])[:_COLUMNS]
    nearest: Array = cdist(ours[:, columns], theirs[:, columns]).argmin(axis=1)
    return nearest


def _range_of(values: Array) -> str:
    return f"from {values.min():.4g} to {values.max():.4g}"


def _constant(pair: Pair, reference: str) -> str | None:
    if np.ptp(pair.ours):
        return None
    value = float(pair.ours.flat[0]) + 0.0  # not -0
    finding = f"is all {value:.4g}, where that of {reference} goes {_range_of(pair.theirs)}"
    if not value and np.abs(pair.theirs).max() < _FLOAT16_MIN:
        return f"{finding}. That is too small for float16: keep those layers in float32"
    return finding


def _coarse(pair: Pair, reference: str) -> str | None:
    levels = np.unique(pair.ours)
    if not 1 < len(levels) <= _FEW_LEVELS:
        return None
    step = np.diff(levels).min()
    rounded = ((pair.theirs - levels[0]) / step).round() * step + levels[0]
    if 2 * _distance(pair.ours, rounded) > _distance(pair.ours, pair.theirs):
        return None
    return (
        f"is rounded to steps of {step:.3g}, and takes only {len(levels)} values, where that of "
        f"{reference} goes {_range_of(pair.theirs)}"
    )


def _saturated(pair: Pair, reference: str) -> str | None:
    low, high = pair.ours.min(), pair.ours.max()
    has_overflowed = _FLOAT16_MAX in (high, -low) and np.abs(pair.theirs).max() != _FLOAT16_MAX
    if not has_overflowed and not _explains(pair.theirs.clip(low, high), pair):
        return None
    finding = (
        f"is saturated: it goes {_range_of(pair.ours)}, and that of {reference} "
        f"{_range_of(pair.theirs)}"
    )
    if has_overflowed:
        return f"{finding}. float16 ends at {_FLOAT16_MAX:,}: keep those layers in float32"
    return f"{finding}. Calibrate it on more typical samples, or with a wider range"


def _rescaled(pair: Pair, reference: str) -> str | None:
    ours, theirs = pair.ours.astype(np.float64), pair.theirs.astype(np.float64)
    scale = float(np.mean((ours - ours.mean()) * (theirs - theirs.mean())) / theirs.var())
    offset = float(ours.mean() - scale * theirs.mean())
    # A noisy copy fits a line too, so this one must be close, or far from the plain copy.
    guess = theirs * scale + offset
    yardstick = max(_spread(ours), _distance(ours, theirs))
    if not _explains(guess, pair) or 10 * _distance(ours, guess) > yardstick:
        return None
    has_offset = abs(offset) > _NEGLIGIBLE / 2 * _spread(ours)
    changes = []
    if abs(scale - 1) > _NEGLIGIBLE / 2 or not has_offset:
        changes.append(f"times {scale:.4g}")
    if has_offset:
        changes.append(f"{'plus' if offset > 0 else 'minus'} {abs(offset):.4g}")
    return (
        f"is that of {reference} {', '.join(changes)}. Check its `scale` and `zero_point` in "
        "`signature`, and whether the two models give it in the same units"
    )


def _activated(pair: Pair, reference: str) -> str | None:
    for name, function in (("sigmoid", sigmoid), ("softmax", softmax)):
        if _explains(function(pair.theirs), pair):
            return f"is that of {reference} after a {name}. Check where each model ends"
        if _explains(function(pair.ours), Pair(pair.name, pair.theirs, pair.ours)):
            return f"is that of {reference} before a {name}. Check where each model ends"
    return None
