"""The loops over pixels and bytes, as machine code."""

from collections.abc import Callable, Mapping
from functools import cache

from tensormill.core.console import say

# How many pixels each filter spans when enlarging. A kernel knows a filter by its index here.
FILTERS = {"box": 1, "bilinear": 2, "hamming": 2, "bicubic": 4, "lanczos": 6}
STRIP = 64  # rows that are transposed at once
PRECISION_BITS = 22  # of a fixed-point weight

Kernel = Callable[..., int]  # the result means nothing if the kernel returns none


@cache
def load_kernels() -> Mapping[str, Kernel]:
    """Empty where they cannot be had. Callers then use Pillow and NumPy."""
    try:
        from tensormill.native.machine_code import load

        return load()
    except Exception as error:  # Numba and LLVM raise all kinds
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        say(
            f"The compiled kernels cannot be used here ({cause}). "
            "Using Pillow and NumPy, which are slower."
        )
        return {}
