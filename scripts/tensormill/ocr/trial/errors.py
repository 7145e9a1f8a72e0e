"""A trial's failure, in one line."""

from __future__ import annotations

import traceback
from pathlib import Path


class TrialError(Exception):
    """Its message needs no more explaining."""


def explained(error: BaseException) -> str:
    if isinstance(error, (TrialError, ModuleNotFoundError)):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    # The checkout's last line says more than one deep inside Paddle.
    frame = ([one for one in frames if "ppocr" in Path(one.filename).parts] or frames)[-1]
    where = f"{Path(frame.filename).name}:{frame.lineno}"
    text = " ".join(str(error).split())[:300] or frame.line
    return f"{type(error).__name__} at {where}: {text}"
