"""Loading other people's pickles without running their code."""

import pickle
from collections.abc import Mapping
from typing import IO, Any

from tensormill.core.errors import UserError

Allowed = Mapping[tuple[str, str], Any]  # (module, name) -> what stands for it


class AllowListUnpickler(pickle.Unpickler):
    """Imports nothing: a global is either in `allowed` or refused.

    Whatever is allowed gets called with the file's own arguments, so allow only constructors of
    plain data, or inert stand-ins.
    """

    def __init__(self, file: IO[bytes], origin: str, allowed: Allowed) -> None:
        super().__init__(file, encoding="latin1")  # as NumPy needs for Python 2's arrays
        self._origin = origin
        self._allowed = allowed

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self._allowed:
            raise UserError(
                f"{self._origin} asks for {module}.{name}, and loading that could run code. "
                "Save it again with only arrays, numbers, text, lists and dicts."
            )
        return self._allowed[module, name]

    def load(self) -> Any:
        try:
            return super().load()
        except (UserError, OSError):
            raise
        except Exception as error:  # damaged opcodes raise nearly anything
            raise UserError(
                f"{self._origin} is not a whole pickle ({type(error).__name__}). "
                "Check that it is the right file, or copy it again."
            ) from None
