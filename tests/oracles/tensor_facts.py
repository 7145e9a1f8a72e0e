"""An array as tensors.tsv describes it. Oracles and tests share this, and tensormill does not."""

import hashlib

import numpy as np


def facts(value):
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    if array.dtype != object:
        dtype, data = array.dtype.name, array.tobytes()
    elif array.ndim:
        dtype, data = "string", b"".join(len(s).to_bytes(8, "little") + s for s in array.flat)
    else:
        dtype, data = "string", array[()]
    return [dtype, str(list(array.shape)), hashlib.sha256(data).hexdigest()]
