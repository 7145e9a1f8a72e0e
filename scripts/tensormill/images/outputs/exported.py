"""A finished export, as its outputs are written from it."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tensormill.images.labels.labelling import Labelling
from tensormill.images.listing import Listing
from tensormill.images.outcomes import Tensor, read_outcomes
from tensormill.images.target import read_recipe
from tensormill.recipes.check import TensorKind, check
from tensormill.recipes.steps import Recipe

_PLAIN_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,8}")


class Exported(NamedTuple):
    source: str
    stem: str
    label: int | None
    tensor: Tensor

    @property
    def bin(self) -> str:
        return f"{self.stem}.bin"

    @property
    def listed_name(self) -> str:
        """As label lists name it. Scorers match on the text before the first dot."""
        suffix = posixpath.splitext(self.source)[1]
        return self.stem + (suffix if _PLAIN_SUFFIX.fullmatch(suffix) else ".img")


@dataclass(frozen=True)
class Export:
    staged: Path
    listing: Listing
    labelling: Labelling
    gathered: Path
    result: Path  # where it is written
    home: Path  # where it will be read, which lists and messages name

    @cached_property
    def recipe(self) -> Recipe:
        return read_recipe(self.gathered)

    @cached_property
    def kind(self) -> TensorKind:
        return check(self.recipe)

    def samples(self) -> Iterator[Exported]:
        pairs = zip(read_outcomes(self.gathered), self.labelling.labels(), strict=True)
        for outcome, label in pairs:
            if "tensor" in outcome:
                yield Exported(outcome["source"], outcome["stem"], label, outcome["tensor"])
