"""An allow-list for pickles of plain data and NumPy arrays."""

from tensormill.core.numpy_pickle import numpy_allow_list
from tensormill.core.unpickle import Allowed

PLAIN_DATA: Allowed = {
    **numpy_allow_list(python_scalars=True),
    ("collections", "defaultdict"): lambda *_: {},
    **{
        (builtins, container.__name__): container
        for builtins in ("builtins", "__builtin__")
        for container in (set, list, dict)
    },
}
