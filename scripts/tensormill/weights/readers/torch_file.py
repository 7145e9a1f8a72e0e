"""What `torch.save` wrote: a state dict, or a training checkpoint with several."""

from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import plain
from tensormill.torchfile import values
from tensormill.torchfile.reader import load
from tensormill.weights.readers.nested import flattened
from tensormill.weights.tensor import Contents, numpy_type


def read_torch(path: Path) -> Contents:
    loaded = load(path, check=True, type_named=numpy_type)
    try:
        return flattened(path, loaded, _as_array)
    except ValueError:
        raise UserError(
            f"{path} holds a tensor that is larger than its storage. If it was made by `expand`, "
            "save it again after `contiguous()`. If not, copy the file again."
        ) from None


def _as_array(value: Any) -> Any:
    return value.array() if isinstance(value, values.Tensor) else plain(value)
