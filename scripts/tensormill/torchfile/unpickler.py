"""The pickle inside a .pt file, with stand-ins for everything that could run code."""

import gc
from collections import Counter
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import plain_data_allow_list
from tensormill.core.unpickle import Allowed, AllowListUnpickler
from tensormill.torchfile.values import STORAGE_CLASSES, UNTYPED, Graph, Inert, Storage, Tensor

TypeMaker = Callable[[str], np.dtype[Any]]

# Task databases hold transforms; training checkpoints hold their command line and its paths.
_INERT_MODULES = ("torchvision.transforms.", "PIL.Image.", "argparse.", "pathlib.")
_TYPE_NAMES = {
    **{("torch", storage): dtype for dtype, storage in STORAGE_CLASSES.items()},
    **{("torch", dtype): dtype for dtype in (*STORAGE_CLASSES, *UNTYPED)},
    ("torch.storage", "UntypedStorage"): "uint8",
}


def _tensor(storage: Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    if type(storage) is not Storage or any(rest[2:]):  # flags that would negate the values
        raise TypeError(storage)
    return Tensor(storage, offset, shape, strides)


_ALLOWED: Allowed = {
    **_TYPE_NAMES,
    ("collections", "Counter"): Counter,  # a scheduler's milestones
    ("torch", "Size"): tuple,
    ("torch", "device"): Inert,
    ("torch", "Tensor"): Inert,
    ("torch._tensor", "_rebuild_from_type_v2"): lambda build, _, given, *__: build(*given),
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    ("torch._utils", "_rebuild_parameter_with_state"): lambda tensor, *_: tensor,
    ("igraph", "Graph"): Graph,
    # Some Pythons pickle an enum, such as an interpolation mode, as a call of getattr.
    ("builtins", "getattr"): Inert,
    ("__builtin__", "getattr"): Inert,
}


class TorchUnpickler(AllowListUnpickler):
    """`storages` collects what the tensors refer to. The caller then says where each one lies."""

    def __init__(
        self, file: IO[bytes], origin: str, size: int, type_named: TypeMaker | None = None
    ) -> None:
        def type_of(name: str) -> np.dtype[Any]:
            if name not in _TYPE_NAMES.values():
                raise TypeError(name)
            if type_named is None and name.startswith(("bfloat", "float8")):
                raise UserError(f"{origin} holds {name} tensors. Save them as float32.")
            return (type_named or np.dtype)(name)

        def untyped(*given: Any) -> Tensor:
            tensor = _tensor(*given[:6], *given[7:])
            tensor.dtype = type_of(given[6])
            return tensor

        rebuild = {("torch._utils", "_rebuild_tensor_v3"): untyped}
        super().__init__(file, origin, {**plain_data_allow_list(size), **_ALLOWED, **rebuild})
        self._type_of = type_of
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
        if module.startswith(("torch.nn.modules.", "torchvision.models.")):
            raise UserError(
                f"{self._origin} holds a whole model ({module}.{name}), and loading that could "
                "run code. Save its `state_dict()` instead."
            )
        return super().find_class(module, name)

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # the old format keeps a layer's source code beside its class
            return Inert
        _, kind, key, _device, count, *view = saved
        if (storage := self.storages.get(key)) is None:
            if any(view) or type(count) is not int or count < 0:
                raise ValueError(saved)
            storage = self.storages[key] = Storage(self._type_of(kind), count)
        return storage
