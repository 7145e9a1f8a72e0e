"""Any model, with no truth. Its only figures are those that `against` gives every task."""

from collections.abc import Sequence
from pathlib import Path

from tensormill.scoring.heads.base import Expected
from tensormill.scoring.tasks.base import Measures, Parts, Result, Task


class Tensors(Task):
    def load_truth(self) -> Expected:
        return Expected(self.export.kind)

    def add(self, place: int, parts: Parts) -> None:
        self.results[place] = Result(place, self.sources[place], "", "", 0)

    def finish(self) -> None:
        pass

    def measures(self, units: Sequence[int]) -> Measures:
        return {}

    def is_at_chance(self, measures: Measures) -> bool:
        return False

    def write_files(self, folder: Path, partial: bool) -> None:
        pass
