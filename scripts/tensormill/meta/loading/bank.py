"""A bylabel.pt as a memory map, from which an episode is one gather."""

import hashlib
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.meta.bylabel import read_bylabel
from tensormill.meta.names import features_file
from tensormill.sources.location import require_existing
from tensormill.torchfile.values import Tensor

_FLOAT = np.dtype("<f4")


class FeatureBank:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._absolute = path.absolute()
        classes, self.width = read_bylabel(path, str(path))
        self.sizes = np.array([tensor.shape[0] if tensor else 0 for tensor in classes], np.int64)
        self._row_bytes = self.width * _FLOAT.itemsize
        tensors = [tensor for tensor in classes if tensor]
        if all(map(_is_plain, tensors)):
            data = tensors[0].storage.file
            starts = [_first_byte(tensor) if tensor else 0 for tensor in classes]
            self._starts = np.array(starts, np.int64)
        else:
            rows = np.concatenate([tensor.array() for tensor in tensors], dtype=_FLOAT)
            data = rows.ravel().view(np.uint8)
            self._starts = (np.cumsum(self.sizes) - self.sizes) * self._row_bytes
        assert data is not None
        # A "row" starts at every byte, so the classes may lie anywhere in the file, aligned or not.
        count = len(data) - self._row_bytes + 1
        self._row_at = np.ndarray(count, f"V{self._row_bytes}", data, strides=(1,))

    @classmethod
    def find(cls, data_path: str | os.PathLike[str], *names: str) -> "FeatureBank":
        """The first of these sets that the folder has."""
        folder = Path(data_path)
        require_existing(folder)
        for name in names:
            if (folder / features_file(name)).is_file():
                return cls(folder / features_file(name))
        present = sorted(path.name for path in folder.glob(features_file("*")))
        others = f", only {examples(present, 8)}" if present else ""
        raise UserError(
            f"{folder} has no {features_file(names[0])}{others}. "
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
        self, classes: NDArray[np.int64], count: int, rng: np.random.Generator
    ) -> NDArray[np.float32]:
        """[classes * count, features], grouped by class."""
        indexes = draw(rng, self.require(classes, count), count)
        offsets = indexes * self._row_bytes + self._starts.take(classes)[:, None]
        rows: NDArray[np.float32] = self._row_at[offsets.ravel()].view(_FLOAT)
        return rows.reshape(-1, self.width)


def _first_byte(tensor: Tensor) -> int:
    return tensor.storage.position + tensor.offset * _FLOAT.itemsize


def _is_plain(tensor: Tensor) -> bool:
    return tensor.storage.dtype == _FLOAT and tensor.array().flags.c_contiguous


_of_thread = threading.local()


def reseeded(*key: int) -> np.random.Generator:
    """This thread's generator, started afresh from `key`. Use it up before the next call.

    Making a generator for each episode would take a tenth of a small episode's time.
    """
    if not hasattr(_of_thread, "rng"):
        _of_thread.rng = np.random.Generator(np.random.PCG64())
    rng: np.random.Generator = _of_thread.rng
    digest = hashlib.sha256(repr(key).encode()).digest()
    state = {"state": int.from_bytes(digest[:16]), "inc": int.from_bytes(digest[16:]) | 1}
    rng.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": state,
        "has_uint32": 0,
        "uinteger": 0,
    }
    return rng


def draw(rng: np.random.Generator, sizes: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """For each size, `count` different numbers below it, in random order.

    The first different values of a draw with replacement are a uniform draw without. So all
    classes draw together, with a few spares, and only those with a repeat need more work.
    """
    drawn = (rng.random((len(sizes), count + count // 4 + 2)) * sizes[:, None]).astype(np.int64)
    picks = drawn[:, :count]
    ordered = picks.copy()
    ordered.sort()
    rows_with_repeats, _ = (ordered[:, 1:] == ordered[:, :-1]).nonzero()
    for row in dict.fromkeys(rows_with_repeats.tolist()):
        different = list(dict.fromkeys(drawn[row].tolist()))
        if len(different) >= count:
            picks[row] = different[:count]
        else:
            picks[row] = rng.choice(sizes[row], count, replace=False)
    return picks
