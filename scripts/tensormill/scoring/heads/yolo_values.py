"""What the values of a YOLO's outputs show about them, allowing for quantisation."""

from collections.abc import Iterable, Sequence

from tensormill.scoring.lazy import Array, np

_ROUNDING = 0.5  # how far beyond 0 to 1 a probability may lie, where it shares a coarse scale
_RARE = 0.01
_NEAR_ZERO = 0.02
_LEAST_SCORE = -0.05
_BACKGROUND = 0.2  # a class scores less than this for most boxes
_MAX_FRACTION = 2
_MAX_OFFSET = 4  # of a YOLOX box's centre from its cell, in strides


def are_logits(scores: Array) -> bool:
    is_outside = (scores < -_ROUNDING) | (scores > 1 + _ROUNDING)
    return bool(is_outside.sum() > _RARE * scores.size)


def are_shifted(scores: Array) -> bool:
    """Whether probabilities, of which most are the background's, keep away from 0."""
    return bool(scores.min() > _NEAR_ZERO or np.median(scores) < -_NEAR_ZERO)


def are_numbered_rows(rows: Array) -> bool:
    """Whether each of them starts with its image's place in a batch of one."""
    return rows.shape[1] == 7 and not rows[:, 0].any() and bool(rows[:, 3:5].any())


def are_scores_and_classes(samples: Sequence[Array]) -> bool:
    """Each sample has two rows. They may also be the scores of two classes."""
    scores, labels = np.concatenate(samples, axis=1)
    if are_logits(scores):
        return False
    if (labels > 1 + _ROUNDING).any():
        return True
    are_sorted = all((np.diff(sample[0]) <= 0).all() for sample in samples)
    are_whole = np.allclose(labels, labels.round(), rtol=0, atol=0.01)
    return bool(are_whole and (are_sorted or labels.round().any()))


def count_classes(samples: Iterable[Array], are_mostly_low: bool) -> int:
    """The channels before the first that cannot be a class's. A sample is channels x boxes.

    Where there is an objectness, a class's scores need not be low for the background.
    """
    stray, high, steady = [], [], []
    for shares in samples:
        stray.append(((shares < _LEAST_SCORE) | (shares > 1 + _ROUNDING)).mean(axis=1))
        high.append((shares > _BACKGROUND).mean(axis=1))
        steady.append(np.ptp(shares, axis=1) == 0)
    is_extra = np.mean(stray, axis=0) > _RARE
    if are_mostly_low:
        is_extra |= np.mean(high, axis=0) > 0.5
    is_extra &= ~np.all(steady, axis=0)  # a class whose score is stuck
    return int(is_extra.argmax()) or len(is_extra)


# These take boxes as 4 x boxes.


def are_fractions(boxes: Array) -> bool:
    return bool(np.median(np.abs(boxes).max(axis=0)) <= _MAX_FRACTION)


def are_offsets(boxes: Array) -> bool:
    return bool(np.median(np.abs(boxes[:2]).max(axis=0)) < _MAX_OFFSET)


def are_corners(boxes: Array) -> bool:
    """Of centres and sizes, few would have both sizes above both centres."""
    return bool((boxes[2:] >= boxes[:2]).all(axis=0).mean() > 0.9)
