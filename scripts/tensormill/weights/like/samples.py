"""A tensor's first values. If the target was trained to the same ones, they tell what is what."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from tensormill.weights.tensor import FLOATS, Array, Tensor

_COUNT = 256


def sample(tensor: Tensor) -> Array | None:
    return first_values(next(tensor.blocks())) if tensor.dtype in FLOATS and tensor.size else None


def first_values(array: Array) -> Array | None:
    """None if they are too alike to tell one tensor from another, as a new bias is."""
    with np.errstate(all="ignore"):
        values = array.flat[:_COUNT].astype(np.float32)
        varies = len(np.unique(values)) >= 8 and np.ptp(values) > np.abs(values).max() / 10
    return values if varies else None


def same(first: Array | None, second: Array | None) -> bool:
    """To within what bfloat16 keeps."""
    if first is None or second is None or len(first) != len(second):
        return False
    return bool(np.allclose(first, second, rtol=0.01, atol=1e-7))


def twins(ours: Mapping[str, Array | None], theirs: Mapping[str, Array | None]) -> dict[str, str]:
    """Our names, each with the only one of theirs that has its values."""
    by_signs = defaultdict(list)
    for name, values in theirs.items():
        if values is not None:
            by_signs[np.signbit(values).tobytes()].append(name)
    found = {}
    for name, values in ours.items():
        alike = [] if values is None else by_signs[np.signbit(values).tobytes()]
        if len(equal := [other for other in alike if same(values, theirs[other])]) == 1:
            found[name] = equal[0]
    return found
