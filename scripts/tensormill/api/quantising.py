"""Feeding ONNX Runtime's quantiser, which takes any object that has `get_next`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from os import PathLike

import numpy as np

from tensormill.api.tensors import Arrays
from tensormill.core.errors import UserError
from tensormill.exports.result import Sample
from tensormill.scoring.export import ScoredExport


class CalibrationReader(ABC):
    """The methods of ONNX Runtime's `CalibrationDataReader`."""

    _next: int = 0
    _stop: int | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _feed(self, index: int) -> Arrays: ...

    def get_next(self) -> Arrays | None:
        """The next inputs by name, each with a batch axis. None after the last."""
        if self._next >= len(range(len(self))[: self._stop]):
            return None
        self._next += 1
        return self._feed(self._next - 1)

    def rewind(self) -> None:
        """Let `get_next` start again."""
        self._next, self._stop = 0, None

    def set_range(self, start_index: int, end_index: int) -> None:
        """The quantiser's `CalibStridedMinMax` reads one part at a time."""
        self._next, self._stop = start_index, end_index


class ModelFeed(CalibrationReader):
    """Samples under the names of a model's inputs, in batches of the size that it takes."""

    def __init__(
        self, result: ScoredExport, samples: Sequence[Sample], model: str | PathLike[str]
    ) -> None:
        from tensormill.scoring.runners.predict import misfit, paired_inputs

        self._result, self._samples = result, samples
        batches = _batch_sizes(model)
        self._names = paired_inputs(list(batches), result)
        if not batches or len(self._names) < len(batches):
            raise misfit(str(model), ", ".join(batches) or "no inputs", result)
        self._size = max(1, *batches.values())

    def __len__(self) -> int:
        return len(range(0, len(self._samples), self._size))

    def __iter__(self) -> Iterator[Arrays]:
        return map(self._feed, range(len(self)))

    def _feed(self, index: int) -> Arrays:
        places = range(index * self._size, (index + 1) * self._size)
        # A short last batch is filled up from the start.
        samples = [self._samples[place % len(self._samples)] for place in places]
        if len({one.shapes for one in samples}) > 1:
            raise UserError(
                f"{self._result.folder} holds {self._result}, which makes no batch of "
                f"{self._size}. Export with a recipe of one size."
            )
        rows = list(map(self._result.tensors, samples))
        return {
            theirs: np.stack([row[ours] for row in rows]) for theirs, ours in self._names.items()
        }


def _batch_sizes(model: str | PathLike[str]) -> dict[str, int]:
    """Of each input, by its name. It is 0 where the model takes any."""
    import onnx

    try:
        graph = onnx.load(model, load_external_data=False).graph
    except OSError:
        raise
    except Exception:  # protobuf's, which differ with the file's extension
        raise UserError(f"{model} is not an ONNX model. Name its .onnx file.") from None
    weights = {one.name for one in graph.initializer}  # older models list them as inputs too
    sides = {one.name: one.type.tensor_type.shape.dim for one in graph.input}
    return {
        name: one[0].dim_value if one else 0 for name, one in sides.items() if name not in weights
    }
