"""What a preflight has to say: errors, warnings, the repairs in fixed/, and what it left out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from tensormill.core.errors import UserError

Area = Literal["config", "data", "batches", "weights", "model"]


@dataclass(frozen=True)
class Finding:
    area: Area
    message: str
    repaired: bool  # fixed/ is free of it


@dataclass(frozen=True)
class Gap:
    """Something that was not checked."""

    area: Area
    message: str


@dataclass
class Findings:
    errors: list[Finding] = field(default_factory=list)  # training would fail or learn nothing
    warnings: list[Finding] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    shortfalls: list[Finding] = field(default_factory=list)  # checks that were asked for in vain

    def error(self, area: Area, message: str, repair: str = "") -> None:
        self._add(self.errors, area, message, repair)

    def warn(self, area: Area, message: str, repair: str = "") -> None:
        self._add(self.warnings, area, message, repair)

    def repair(self, repair: str) -> None:
        if repair not in self.repairs:
            self.repairs.append(repair)

    def skip(self, area: Area, reason: str) -> None:
        if (gap := Gap(area, reason)) not in self.gaps:
            self.gaps.append(gap)

    def fall_short(self, area: Area, message: str) -> None:
        """Fail the preflight, though training itself might work."""
        self._add(self.shortfalls, area, message, "")

    @contextmanager
    def catching(self, area: Area) -> Iterator[None]:
        """Record a UserError, so that the other checks still run."""
        try:
            yield
        except UserError as error:
            self.error(area, " ".join((error.message, *error.items)))

    def _add(self, to: list[Finding], area: Area, message: str, repair: str) -> None:
        if (finding := Finding(area, message, bool(repair))) not in to:
            to.append(finding)
        if repair:
            self.repair(repair)
