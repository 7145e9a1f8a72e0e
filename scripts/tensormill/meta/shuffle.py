"""Seeded three-way splits that no machine or library version changes."""

import hashlib
import math
from dataclasses import dataclass
from fractions import Fraction

from tensormill.core.errors import UserError
from tensormill.meta.names import Part


@dataclass(frozen=True)
class Shares:
    """The rest is for training."""

    valid: float = 0.15
    test: float = 0.15
    seed: int = 0


def split(count: int, shares: Shares, what: str, least_train: int = 1) -> dict[Part, list[int]]:
    """Deal out 0..count-1. `what` starts the message for too few, as in "x.pt has 3 records"."""
    # Exact decimals: 0.29 of 100 is 29, where floats give 28.
    valid, test = (Fraction(str(share)) for share in (shares.valid, shares.test))
    if min(valid, test) < 0 or valid + test >= 1:
        raise UserError("valid and test must be at least 0, and together below 1. Lower them.")
    order = sorted(range(count), key=lambda i: hashlib.sha256(b"%d %d" % (shares.seed, i)).digest())
    tests, valids = math.floor(test * count), math.floor(valid * count)
    if (test and not tests) or (valid and not valids) or count - tests - valids < least_train:
        raise UserError(
            f"{what}, too few to split: that gives {count - tests - valids} train, {valids} valid "
            f"and {tests} test. Add more, or change the shares `valid` and `test`."
        )
    return {
        "train": order[tests + valids :],
        "valid": order[tests : tests + valids],
        "test": order[:tests],
    }


def split_classes(sizes: list[int], shares: Shares, origin: str) -> dict[Part, list[int]]:
    """The classes that have images, each in exactly one part, in rising order."""
    labels = [label for label, size in enumerate(sizes) if size]
    parts = split(len(labels), shares, f"{origin} has {len(labels)} classes")
    return {part: sorted(labels[place] for place in places) for part, places in parts.items()}
