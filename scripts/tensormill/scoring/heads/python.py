"""Heads that know nothing of the outputs: the user's own function, and none at all."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.base import Guess, Head
from tensormill.scoring.runners.outputs import Named, Spec
from tensormill.sources.location import local_path, require_existing


class Unchanged(Head):
    takes_several = is_ragged = True

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        for dtype in self.dtypes():
            counts = (dict(self.counts(size))[dtype] for size in sizes)
            yield Guess(tuple(Spec(dtype, (count,)) for count in counts))

    def expects(self, frame: Frame) -> str:
        return " or ".join(self.dtypes())

    def decode(self, outputs: Named, frame: Frame) -> Any:
        return outputs


class Python(Unchanged):
    def __init__(self, address: str, then: Head) -> None:
        """`address` is FILE:FUNCTION, and `then` takes what the function returns."""
        super().__init__(then.settings, then.expected)
        file, _, name = address.rpartition(":")
        self._path, self.then = local_path(file), then
        require_existing(self._path)
        with self._users_code():
            names = runpy.run_path(str(self._path))
        if not callable(names.get(name)):
            remedy = did_you_mean(name, names) or " Define it there."
            raise UserError(f"{file} has no function `{name}`.{remedy}")
        self._function: Callable[..., Any] = names[name]
        self._takes_frame = len(inspect.signature(self._function).parameters) > 1

    def decode(self, outputs: Named, frame: Frame) -> Any:
        copies = {name: values.copy() for name, values in outputs.items()}  # it may change them
        with self._users_code():
            value = self._function(copies, *[frame] * self._takes_frame)
        return self.then.from_python(value, frame)

    @contextmanager
    def _users_code(self) -> Iterator[None]:
        """It may import its neighbours, and leaves no __pycache__ among the user's files."""
        folder, was_off = self._path.absolute().parent, sys.dont_write_bytecode
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True
        try:
            yield
        except Exception as error:
            calls = traceback.extract_tb(error.__traceback__)
            lines = [one.lineno for one in calls if Path(one.filename) == self._path]
            where = f"{self._path}, line {lines[-1]}" if lines else self._path
            raise UserError(
                f"{where}: {type(error).__name__}: {error}. Correct the head."
            ) from None
        finally:
            sys.path.remove(str(folder))
            sys.dont_write_bytecode = was_off
