"""Bytes as protocol 2 holds them: each one a character, in UTF-8."""

from collections.abc import Iterator

import numpy as np

from tensormill.weights.tensor import Array

_STEP = 1 << 16  # small enough for the work to stay in the processor's cache


def latin1_as_utf8(data: memoryview) -> Iterator[Array]:
    """The pieces of `str(data, "latin1").encode()`, at over twice its speed on weights.

    Python's encoder branches on each byte's top bit, which in floats is a coin toss. This makes
    both bytes of the long form for every byte, and drops the first where it is not needed.
    """
    everything = np.frombuffer(data, np.uint8)
    for start in range(0, len(everything), _STEP):
        values = everything[start : start + _STEP].astype("<u2")
        is_high = values >> 7
        pairs = values & ~(is_high << 6)
        pairs <<= 8
        values >>= 6
        pairs |= values
        pairs |= 0xC0
        is_high |= 0x100
        yield pairs.view(np.uint8).take(is_high.view(bool).nonzero()[0], mode="wrap")
