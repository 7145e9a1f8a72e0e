"""Feeding an export to a model in batches, which are read while the model works."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, TypeVar

from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.outputs import Spec
from tensormill.scoring.real_positions import RealPositions

if TYPE_CHECKING:
    from tensormill.exports.result import Sample
    from tensormill.scoring.runners.condensing import Condenser
    from tensormill.scoring.runners.predict import Batch, LoadedModel

T = TypeVar("T")
_BATCHES_AHEAD = 4
_BYTES_AHEAD = 1 << 28  # unless one batch is larger


class Prediction:
    """A model's run over an export. A sample is in the same batch whichever rows are asked for."""

    def __init__(
        self,
        model: "LoadedModel",
        export: Export,
        size: int,
        threads: int,
        condenser: "Condenser | None" = None,
    ) -> None:
        self.model = model
        self._condenser = condenser
        self._positions = RealPositions(export)
        self._export = export
        self._size = size
        self._readers = min(threads, _BATCHES_AHEAD)
        self._edges = _batch_edges(export.samples, size)

    def share(self, shard: int, shards: int) -> range:
        """The rows of one shard, counted from 1."""
        batches = len(self._edges) - 1
        start = self._edges[batches * (shard - 1) // shards]
        return range(start, self._edges[batches * shard // shards])

    def progress(self, count: int, title: str) -> Progress:
        return Progress(title, f"{self._export.noun}s", count)

    def outputs(self, rows: range, progress: Progress) -> Iterator[list[Sequence[Array]]]:
        """For each batch, each sample's outputs. `rows` must start and end between batches."""
        edges = self._edges[self._edges.index(rows.start) : self._edges.index(rows.stop) + 1]
        batches = (range(start, stop) for start, stop in pairwise(edges))
        if self.model.at_once > 1:
            done = self._ahead(self._read_and_run, batches, self.model.at_once)
            results = (outputs for _, outputs in done)
        else:
            read = self._ahead(self._read, batches, self._readers)
            results = (self._run(batch_rows, batch) for batch_rows, batch in read)
        for outputs in results:
            yield outputs
            progress.advance(len(outputs))

    def _ahead(
        self, work: Callable[[range], T], batches: Iterable[range], threads: int
    ) -> Iterator[tuple[range, T]]:
        """Other threads work on the next few batches while the caller has one."""
        waiting: deque[tuple[range, Future[T]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for rows in batches:
                waiting.append((rows, pool.submit(work, rows)))
                fitting = _BYTES_AHEAD // max(self._bytes_of(rows), 1)
                while len(waiting) > max(min(_BATCHES_AHEAD, fitting), 1):
                    oldest, future = waiting.popleft()
                    yield oldest, future.result()
            for rows, future in waiting:
                yield rows, future.result()

    def _read_and_run(self, rows: range) -> list[Sequence[Array]]:
        return self._run(rows, self._read(rows))

    def _run(self, rows: range, batch: "Batch") -> list[Sequence[Array]]:
        name = self.model.record.origin
        count = self._size if self.model.fixed_batch else len(rows)
        outputs = [split_batch(name, output, count) for output in self.model.run(batch)]
        return [self._kept(row, arrays) for row, *arrays in zip(rows, *outputs, strict=False)]

    def _kept(self, row: int, arrays: Sequence[Array]) -> Sequence[Array]:
        if self._condenser:
            return self._condenser(row, arrays)
        for array in arrays:
            if not np.isfinite(array).all() and not self._may_be_padding(row, array):
                source = self._export.samples[row].source
                raise UserError(
                    f"{self.model.record.origin} gives NaN or infinity for {source}. Check it."
                )
        return arrays

    def _may_be_padding(self, row: int, array: Array) -> bool:
        """Attention gives NaN where all is masked. The score checks the real positions."""
        extent = self._positions.extent(row)
        return bool(extent and extent.is_padded and np.isfinite(array).any())

    def _bytes_of(self, rows: range) -> int:
        specs = map(Spec, self._export.dtypes.values(), self._export.samples[rows[0]].shapes)
        return len(rows) * sum(spec.nbytes for spec in specs)

    def _read(self, rows: range) -> "Batch":
        tensors = [self._export.tensors(self._export.samples[row]) for row in rows]
        if self.model.fixed_batch:  # a short batch is filled up, and the filling's outputs dropped
            tensors += tensors[-1:] * (self._size - len(tensors))
        return {key: np.stack([named[key] for named in tensors]) for key in self._export.dtypes}


def _batch_edges(samples: Sequence["Sample"], size: int) -> list[int]:
    """The row at which each batch starts, and the end. Tensors of several shapes make no batch."""
    edges: list[int] = []
    start = 0
    for _, alike in groupby(samples, lambda sample: sample.shapes):
        stop = start + len(list(alike))
        edges += range(start, stop, size)
        start = stop
    return [*edges, start]


def split_batch(model: str, output: Array, count: int) -> list[Array]:
    """Along the batch axis, which comes second in outputs that put time first."""
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub":
        raise UserError(f"{model} has an output that is no numbers. Choose with `output`.")
    if count == 1:
        return [output]
    if output.shape.count(count) != 1 and output.shape[:1] != (count,):
        raise UserError(
            f"{model} gives {list(output.shape)} for {count} samples, which cannot be split "
            "among them. Use a batch of 1."
        )
    return np.split(output, count, output.shape.index(count))
