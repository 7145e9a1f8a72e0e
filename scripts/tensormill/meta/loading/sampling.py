"""Drawing from many classes at once, uniformly and without replacement."""

import numpy as np
from numpy.typing import NDArray

_WORTH_A_ROUND = 8  # fewer classes are quicker one by one


def draw(chance: np.random.Generator, sizes: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """For each size, `count` different numbers below it, in random order.

    A draw with replacement that happens to have no repeat is a uniform draw without, so all
    classes try that together. Those with a repeat start afresh.
    """
    picks, clashes = _attempt(chance, sizes, count)
    tried = len(sizes)
    while _WORTH_A_ROUND < len(clashes) < 0.75 * tried:
        tried = len(clashes)
        picks[clashes], again = _attempt(chance, sizes[clashes], count)
        clashes = clashes[again]
    for row in clashes.tolist():
        picks[row] = chance.choice(int(sizes[row]), count, replace=False)
    return picks


def _attempt(
    chance: np.random.Generator, sizes: NDArray[np.int64], count: int
) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    picks = (chance.random((len(sizes), count)) * sizes[:, None]).astype(np.int64)
    ordered = np.sort(picks, axis=1)
    return picks, (ordered[:, 1:] == ordered[:, :-1]).any(axis=1).nonzero()[0]
