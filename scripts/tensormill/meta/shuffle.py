"""Seeded three-way splits that no machine or library version changes."""

import hashlib
import math
from dataclasses import dataclass
from fractions import Fraction

from tensormill.core.errors import UserError
from tensormill.meta.names import Parts


@dataclass(frozen=True)
class Shares:
    """The rest is for training."""

    valid: float = 0.15
    test: float = 0.15
    seed: int = 0


def split(count: int, shares: Shares, what: str, min_train: int = 1) -> Parts:
    """Deal out 0..count-1. `what` starts the message for too few, as in "x.pt has 3 records"."""
    # Exact decimals: 0.29 of 100 is 29, where floats give 28.
    valid_share = Fraction(str(shares.valid))
    test_share = Fraction(str(shares.test))
    if min(valid_share, test_share) < 0 or valid_share + test_share >= 1:
        raise UserError("valid and test must be at least 0, and together below 1. Lower them.")
    valid = math.floor(valid_share * count)
    test = math.floor(test_share * count)
    train = count - valid - test
    if (test_share and not test) or (valid_share and not valid) or train < min_train:
        raise UserError(
            f"{what}, too few to split: that gives {train} train, {valid} valid "
            f"and {test} test. Add more, or change the shares `valid` and `test`."
        )

    def random_key(index: int) -> bytes:
        return hashlib.sha256(b"%d %d" % (shares.seed, index)).digest()

    order = sorted(range(count), key=random_key)
    return {
        "train": order[test + valid :],
        "valid": order[test : test + valid],
        "test": order[:test],
    }


def split_classes(sizes: list[int], shares: Shares, origin: str) -> Parts:
    """The classes that have images, each in exactly one part, in rising order."""
    labels = [label for label, size in enumerate(sizes) if size]
    parts = split(len(labels), shares, f"{origin} has {len(labels)} classes")
    return {part: sorted(labels[index] for index in indexes) for part, indexes in parts.items()}
