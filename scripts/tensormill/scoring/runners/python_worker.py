"""Loads and calls a score's `python` function, in the user's env.

That may have only Python 3.7 and NumPy. Messages have the form of exports/function_worker.py.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from importlib import util
from typing import Any, BinaryIO

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class WrongReturnError(Exception):
    """Its text completes "it returned ..."."""


def texts_in(value: Any) -> list[str] | None:
    """A text, or one for each sample of a batch."""
    if isinstance(value, Mapping) and len(value) == 1:
        [value] = value.values()
    texts = list(value) if isinstance(value, (list, tuple)) else [value]
    return texts if texts and all(isinstance(text, str) for text in texts) else None


def as_bytes(texts: list[str]) -> Any:
    """A row of UTF-8 for each, filled up with zeros."""
    import numpy as np

    rows = np.array([text.encode(errors="replace") for text in texts], bytes)
    return rows.view(np.uint8).reshape(len(texts), -1)


def named_outputs(value: Any) -> dict[str, Any]:
    """Those of a list are numbered. So are those of OpenVINO's result, whose keys are objects."""
    import numpy as np

    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        named = dict(value)
    else:
        parts = list(value.values()) if isinstance(value, Mapping) else value
        parts = parts if isinstance(parts, (list, tuple)) else [parts]
        named = {str(number): part for number, part in enumerate(parts)}
    if not named:
        raise WrongReturnError(f"an empty {type(value).__name__}")
    arrays = {}
    for name, part in named.items():
        which = "" if part is value else f" as the output {name}"
        try:
            arrays[name] = np.asarray(part)
        except Exception as error:  # as for a tensor that is still on its device
            raise WrongReturnError(f"a {type(part).__name__}{which} ({error!s:.200})") from None
        is_plain_number = isinstance(part, (int, float))
        if is_plain_number or arrays[name].dtype.kind not in "fiub":
            raise WrongReturnError(f"{part!r:.60}{which}")
    return arrays


class Model:
    def __init__(self, load: Callable[[], Any], takes_texts: bool) -> None:
        self._load = load
        self._takes_texts = takes_texts
        self._function: Any = None

    def answer(self, inputs: Mapping[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The reply and its arrays. With no inputs, it loads the model."""
        if inputs is None:
            self._function = self._load()
            if not callable(self._function):
                raise WrongReturnError(f"{self._function!r:.60}")
            return {}, {}
        copies = {name: array.copy() for name, array in inputs.items()}  # which it may write to
        start = time.perf_counter()
        value = self._function(copies)
        seconds = time.perf_counter() - start
        texts = texts_in(value) if self._takes_texts else None
        if texts:
            return {"seconds": seconds, "texts": len(texts)}, {"text": as_bytes(texts)}
        return {"seconds": seconds}, named_outputs(value)


def serve(
    path: str,
    name: str,
    model_path: str | None,
    takes_texts: bool,
    calls: BinaryIO,
    replies: BinaryIO,
) -> None:
    link = import_function_worker()
    code_watcher = link.enter_folder_of(path)
    watcher = code_watcher.Watcher(path)

    def load() -> Any:
        import numpy  # noqa: F401  # so that an env without it is told so

        return getattr(code_watcher.import_file(path), name)(model_path)

    model = Model(load, takes_texts)
    inputs = None
    while True:
        arrays: dict[str, Any] = {}
        try:
            with watcher.watching():
                reply, arrays = model.answer(inputs)
        except WrongReturnError as error:
            reply = {"returned": str(error)}
        except (Exception, SystemExit) as error:
            cause = code_watcher.explain(error, path)
            reply = {"error": cause, "traceback": traceback.format_exc()}
        link.send_or_end(replies, {**reply, "read": watcher.take_findings()}, arrays)
        try:
            _, inputs = link.receive(calls)
        except EOFError:
            return


def import_function_worker() -> Any:
    """By its path, as the function's env has no tensormill."""
    path = os.path.join(_PACKAGE, "exports", "function_worker.py")
    spec: Any = util.spec_from_file_location("tensormill_function_worker", path)
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it with no traceback
    given = json.loads(sys.argv[1])
    for key, mode in (("calls", "rb"), ("replies", "wb")):
        os.set_inheritable(given[key], False)  # or a child of the function would hide a crash
        given[key] = os.fdopen(given[key], mode)
    serve(**given)
