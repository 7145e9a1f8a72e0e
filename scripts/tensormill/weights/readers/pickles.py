"""Loading a pickled `{name: array}` that someone else may have written."""

from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import numpy_allow_list, plain
from tensormill.core.unpickle import AllowListUnpickler
from tensormill.weights.tensor import EXTENDED_FLOATS, numpy_type

_PLAIN_VALUES = (bytes, str, int, float, complex, np.generic)


def read_pickle(path: Path) -> dict[str, Any]:
    size = path.stat().st_size
    allowed = numpy_allow_list(size, ml_dtypes=EXTENDED_FLOATS, type_named=numpy_type)
    with path.open("rb") as file:
        loaded = AllowListUnpickler(file, str(path), allowed).load()
    if not isinstance(loaded, dict):
        raise UserError(f"{path} does not hold a dict of arrays. Check that it is the right file.")
    arrays = {name: plain(value) for name, value in loaded.items()}
    for name, value in arrays.items():
        if not isinstance(name, str) or not isinstance(value, (np.ndarray, *_PLAIN_VALUES)):
            shown = name[:200] if isinstance(name, str) else "a key that is not text"
            raise UserError(f"{path} holds no array under {shown}. Save a flat dict of arrays.")
    return arrays
