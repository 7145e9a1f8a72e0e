"""Calls the user's function, in their env. It may have only Python 3.7 and NumPy.

A question is a line of JSON. An answer is one too, followed by the bytes of each array.
"""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Mapping
from importlib import util
from typing import Any, BinaryIO

NAME = "input"  # of an array that has none


def serve(path: str, name: str) -> None:
    # The function may print, and must not read our questions.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[0], sys.argv = os.path.dirname(os.path.abspath(path)), [path]
    try:
        __import__("numpy")
        function = getattr(_imported(path), name)
    except (Exception, SystemExit) as error:
        _send(answers, {"error": _explained(error, path)})
        return
    _send(answers, {})
    for line in questions:
        try:
            arrays = _as_arrays(function(json.loads(line)))
        except (Exception, SystemExit) as error:
            _send(answers, {"error": _explained(error, path)})
        else:
            forms = [[key, one.dtype.str, one.shape] for key, one in arrays.items()]
            _send(answers, {"arrays": forms}, *(one.tobytes() for one in arrays.values()))


def _imported(path: str) -> Any:
    name = os.path.splitext(os.path.basename(path))[0]
    spec: Any = util.spec_from_file_location(name, os.path.abspath(path))
    module = util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def _as_arrays(value: Any) -> dict[str, Any]:
    import numpy as np

    named = value if isinstance(value, Mapping) else {NAME: value}
    arrays = {str(key): np.asarray(one) for key, one in named.items()}
    if not arrays or any(one.dtype.kind not in "fiub" or not one.size for one in arrays.values()):
        raise TypeError(f"it returned {value!r:.60}, not an array of numbers or a dict of them")
    return arrays


def _explained(error: BaseException, path: str) -> str:
    calls = traceback.extract_tb(error.__traceback__)
    own = [one for one in calls if one.filename == os.path.abspath(path)]
    where = f"{path}, line {own[-1].lineno}, `{own[-1].line}`" if own else path
    return f"{where}: {type(error).__name__}: {error!s:.300}"


def _send(answers: BinaryIO, head: dict[str, Any], *data: bytes) -> None:
    answers.writelines([json.dumps(head).encode(), b"\n", *data])
    answers.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
