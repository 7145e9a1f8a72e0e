"""Converting checkpoints to the files that other frameworks load. See docs/weights.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensormill.weights.api import (
        load_pickled_tf_checkpoint,
        load_tf_checkpoint,
        save_pickled_tf_checkpoint,
    )

__all__ = ["load_pickled_tf_checkpoint", "load_tf_checkpoint", "save_pickled_tf_checkpoint"]


def __getattr__(name: str) -> Any:
    # Planning imports this package where there may be no NumPy.
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
