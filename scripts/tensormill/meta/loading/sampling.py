"""Drawing from many classes at once, uniformly and without replacement."""

import hashlib
import threading

import numpy as np
from numpy.typing import NDArray

_of_thread = threading.local()


def reseeded(*key: int) -> np.random.Generator:
    """This thread's generator, started afresh from `key`. Use it up before the next call.

    Making a generator for each episode would take a tenth of a small episode's time.
    """
    if not hasattr(_of_thread, "chance"):
        _of_thread.chance = np.random.Generator(np.random.PCG64())
    chance: np.random.Generator = _of_thread.chance
    digest = hashlib.sha256(repr(key).encode()).digest()
    state = {"state": int.from_bytes(digest[:16]), "inc": int.from_bytes(digest[16:]) | 1}
    chance.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": state,
        "has_uint32": 0,
        "uinteger": 0,
    }
    return chance


def draw(chance: np.random.Generator, sizes: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """For each size, `count` different numbers below it, in random order.

    The first different values of a draw with replacement are a uniform draw without. So all
    classes draw together, with a few spares, and only those with a repeat need more work.
    """
    drawn = (chance.random((len(sizes), count + count // 4 + 2)) * sizes[:, None]).astype(np.int64)
    picks = drawn[:, :count]
    ordered = picks.copy()
    ordered.sort()
    for row in dict.fromkeys((ordered[:, 1:] == ordered[:, :-1]).nonzero()[0].tolist()):
        different = list(dict.fromkeys(drawn[row].tolist()))
        enough = len(different) >= count
        picks[row] = different[:count] if enough else chance.choice(sizes[row], count, False)
    return picks
