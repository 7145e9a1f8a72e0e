"""What a run's outputs are like as a whole, so that nothing is decided from one sample's values."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import TypeVar

from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named, Outputs
from tensormill.scoring.real_positions import RealPositions

Read = TypeVar("Read")
_SAMPLES = 32
_MAX_BYTES = 256 * 10**6


class Survey:
    """Some samples, spread evenly through the export."""

    def __init__(
        self, outputs: Outputs, frames: Sequence[Frame], positions: RealPositions | None = None
    ) -> None:
        self._positions = positions
        self._outputs = outputs
        self._frames = frames
        rows = [row for row in range(len(frames)) if outputs.has(row)]
        self._rows = rows[:: len(rows) // _SAMPLES + 1]
        self._function: Callable[[Named, Frame], Named] | None = None

    def through(self, function: Callable[[Named, Frame], Named]) -> "Survey | None":
        """Of what the function makes of each sample. None if it refuses the first."""
        try:
            function(*next(self.samples()))
        except (BadResultError, StopIteration):
            return None
        survey = copy(self)
        survey._function = function
        return survey

    def samples(self) -> Iterator[tuple[Named, Frame]]:
        """Read again at each call. Bad results are passed over, since the run lists them later."""
        for row, named in self._read():
            yield named, self._frames[row]

    def texts(self) -> Iterator[tuple[Named, Frame, Array]]:
        """As `samples`, each with whether each of its tokens is real, or else padding."""
        for row, named in self._read():
            _, length = self._frames[row].size
            is_real = (
                self._positions.mask(row, length) if self._positions else np.ones(length, bool)
            )
            yield named, self._frames[row], is_real

    def _read(self) -> Iterator[tuple[int, Named]]:
        bytes_read = 0
        for row in self._rows:
            try:
                named = self._outputs.read(row)
                if self._function:
                    named = self._function(named, self._frames[row])
            except BadResultError:
                continue
            yield row, named
            bytes_read += sum(array.nbytes for array in named.values())
            if bytes_read > _MAX_BYTES:
                return

    def readable(self, read: Callable[[Named, Frame], Read | None]) -> Iterator[tuple[Read, Frame]]:
        """What `read` makes of each sample. Misfits are passed over, since the run lists them."""
        for outputs, frame in self.samples():
            try:
                found = read(outputs, frame)
            except BadResultError:
                continue
            if found is not None:
                yield found, frame
