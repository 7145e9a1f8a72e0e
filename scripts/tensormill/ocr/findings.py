"""What a preflight has to say: errors, warnings, and the repairs in fixed/."""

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


@dataclass
class Findings:
    errors: list[Finding] = field(default_factory=list)  # training would fail or learn nothing
    warnings: list[Finding] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)

    def error(self, area: Area, message: str, repair: str = "") -> None:
        self._add(self.errors, area, message, repair)

    def warn(self, area: Area, message: str, repair: str = "") -> None:
        self._add(self.warnings, area, message, repair)

    def repair(self, repair: str) -> None:
        if repair not in self.repairs:
            self.repairs.append(repair)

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
