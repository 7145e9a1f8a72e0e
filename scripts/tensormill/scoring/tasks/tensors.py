"""Any model, with no truth. Its only figures are those that `against` gives every task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.python import Unchanged
from tensormill.scoring.lazy import Export
from tensormill.scoring.options import KINDS
from tensormill.scoring.outputs import Named
from tensormill.scoring.real_positions import is_stream
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import Decoded, Measures, Task, UnitResult


class Tensors(Task):
    name = "tensors"
    metrics = ()
    takes_mirrored = True
    heads = (Unchanged,)
    kinds = KINDS
    model_needs = ModelNeeds(timm_output="logits")
    has_plain_answers = False

    @classmethod
    def scores_windows(cls, export: Export) -> bool:
        return is_stream(export)

    def load_truth(self) -> Expected:
        return Expected(inputs=self.input_kind)

    def add(self, index: int, decoded: Decoded) -> None:
        self.results[index] = UnitResult(index, self.sources[index], truth="", answer="", quality=0)

    def measures(self, units: Sequence[int]) -> Measures:
        return {}

    def chance_test(self, measures: Measures) -> None:
        return None

    def compared(self, outputs: Named, decoded: Any) -> Named:
        """A user's head may pool or cut the outputs first."""
        return dict(decoded)

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        pass
