"""A bylabel.pt as a memory map, from which an episode is one gather."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.meta.bylabel import read_bylabel
from tensormill.meta.loading.sampling import draw
from tensormill.meta.names import features_file
from tensormill.sources.location import require_existing
from tensormill.torchfile.values import Tensor

_FLOAT = np.dtype("<f4")


class FeatureBank:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._absolute = path.absolute()
        classes, self.width = read_bylabel(path, str(path))
        self.sizes = np.array([one.shape[0] if one else 0 for one in classes], np.int64)
        self._row_bytes = self.width * _FLOAT.itemsize
        tensors = [one for one in classes if one]
        if all(map(_is_plain, tensors)):
            data = tensors[0].storage.file
            starts = [t.storage.position + t.offset * _FLOAT.itemsize if t else 0 for t in classes]
            self._starts = np.array(starts, np.int64)
        else:
            data = np.concatenate([t.array() for t in tensors], dtype=_FLOAT).ravel().view(np.uint8)
            self._starts = (np.cumsum(self.sizes) - self.sizes) * self._row_bytes
        assert data is not None
        # A "row" starts at every byte, so the classes may lie anywhere in the file, aligned or not.
        count = len(data) - self._row_bytes + 1
        self._row_at = np.ndarray(count, f"V{self._row_bytes}", data, strides=(1,))

    @classmethod
    def find(cls, data_path: str | os.PathLike[str], *names: str) -> "FeatureBank":
        """The first of these sets that the folder has."""
        require_existing(folder := Path(data_path))
        for name in names:
            if (folder / features_file(name)).is_file():
                return cls(folder / features_file(name))
        others = examples(sorted(path.name for path in folder.glob(features_file("*"))), 8)
        raise UserError(
            f"{folder} has no {features_file(names[0])}{others and f', only {others}'}. "
            f"Name a folder such as results/meta/NAME, with {names[0]} among its `features`."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is spawned maps the file again, instead of being sent a copy."""
        return FeatureBank, (self._absolute,)

    def require(self, classes: NDArray[np.int64], count: int) -> NDArray[np.int64]:
        """The sizes of these classes, each of which must have `count` images."""
        try:
            sizes = self.sizes[classes]
        except IndexError:
            raise UserError(
                f"{self.path} has no class {classes.max()}, only 0 to {len(self.sizes) - 1}. "
                "Ask for fewer classes, or use features of the whole dataset."
            ) from None
        if sizes[sizes.argmin()] < count:  # several times quicker than min
            remedy = f"Ask for at most {sizes.min()}." if sizes.min() else "Make the file again."
            raise UserError(
                f"{self.path}: class {classes[sizes.argmin()]} has {sizes.min()} images, too few "
                f"to draw {count}. {remedy}"
            )
        return sizes

    def sample(
        self, classes: NDArray[np.int64], count: int, chance: np.random.Generator
    ) -> NDArray[np.float32]:
        """[classes * count, features], grouped by class."""
        places = draw(chance, self.require(classes, count), count)
        places = places * self._row_bytes + self._starts.take(classes)[:, None]
        rows: NDArray[np.float32] = self._row_at[places.ravel()].view(_FLOAT)
        return rows.reshape(-1, self.width)


def _is_plain(tensor: Tensor) -> bool:
    return tensor.storage.dtype == _FLOAT and tensor.array().flags.c_contiguous
