"""Bytes as protocol 2 holds them: each one a character, in UTF-8."""

import numpy as np

from tensormill.weights.tensor import Array

_STEP = 1 << 16  # small enough for the work to stay in the processor's cache


def latin1_as_utf8(data: memoryview) -> Array:
    """`str(data, "latin1").encode()`, but quicker on weights, and with the GIL released.

    Python's encoder branches on each byte's top bit, which in floats is a coin toss. This makes
    both bytes of the long form for every byte, and drops the first where it is not needed.
    """
    values = np.frombuffer(data, np.uint8).astype("<u2")
    is_high = values >> 7
    pairs = values & ~(is_high << 6)
    pairs <<= 8
    values >>= 6
    pairs |= values
    pairs |= 0xC0
    is_high |= 0x100
    both, wanted = pairs.view(np.uint8), is_high.view(bool)
    text, size = np.empty(len(both), np.uint8), 0
    for start in range(0, len(both), _STEP):
        places = wanted[start : start + _STEP].nonzero()[0]
        both[start:].take(places, mode="clip", out=text[size : size + len(places)])
        size += len(places)
    return text[:size]
