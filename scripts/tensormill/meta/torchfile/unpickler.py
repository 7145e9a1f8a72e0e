"""The pickle inside a .pt file, with stand-ins for everything that could run code."""

import gc
from typing import IO, Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.plain_pickle import PLAIN_DATA
from tensormill.core.unpickle import Allowed, AllowListUnpickler
from tensormill.meta.torchfile.values import STORAGE_TYPES, Graph, Inert, Storage, Tensor

# Task databases hold transforms; training checkpoints hold their command line.
_INERT_MODULES = ("torchvision.transforms.", "PIL.Image.", "argparse.")


def _tensor(storage: Storage, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
    if type(storage) is not Storage:
        raise TypeError(storage)
    return Tensor(storage, offset, shape, strides)


_ALLOWED: Allowed = {
    **PLAIN_DATA,
    **{("torch", name): name for name in STORAGE_TYPES},
    ("torch", "Size"): tuple,
    ("torch", "device"): Inert,
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    ("igraph", "Graph"): Graph,
    # Some Pythons pickle an enum, such as an interpolation mode, as a call of getattr.
    ("builtins", "getattr"): Inert,
    ("__builtin__", "getattr"): Inert,
}


class TorchUnpickler(AllowListUnpickler):
    """`storages` collects what the tensors refer to. The caller then says where each one lies."""

    def __init__(self, file: IO[bytes], origin: str) -> None:
        super().__init__(file, origin, _ALLOWED)
        self.storages: dict[str, Storage] = {}

    def load(self) -> Any:
        # Nothing here is garbage, and looking for it takes longer than the loading.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().load()
        finally:
            if was_enabled:
                gc.enable()

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.".startswith(_INERT_MODULES):
            return Inert
        if (module, name) == ("torch", "BFloat16Storage"):
            raise UserError(f"{self._origin} holds bfloat16 tensors. Save them as float32.")
        return super().find_class(module, name)

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # the old format keeps a layer's source code beside its class
            return Inert
        _, kind, key, _device, count, *view = saved
        if (storage := self.storages.get(key)) is None:
            if any(view) or type(count) is not int or count < 0:
                raise ValueError(saved)
            storage = self.storages[key] = Storage(np.dtype(STORAGE_TYPES[kind]), count)
        return storage
