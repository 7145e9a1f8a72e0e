"""One vector for a sample that was exported as several windows."""

from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.real_positions import RealPositions
from tensormill.scoring.tasks.base import Decoded, joined_vector


class WindowJoiner:
    def __init__(self, export: Export) -> None:
        self._export = export
        self._positions = RealPositions(export)

    def __call__(self, index: int, decoded: Decoded) -> Array:
        """The mean. A clip's window counts by its length, as the last may be nearly all padding."""
        if len(decoded) == 1 or not self._positions.is_audio:
            return joined_vector(decoded)
        extents = map(self._positions.extent, self._export.originals[index].rows)
        weights = [extent.real if extent else 1 for extent in extents]
        mean: Array = np.average([vector for vector, _ in decoded], axis=0, weights=weights)
        return mean
