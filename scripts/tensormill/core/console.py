"""Messages for the user, on the terminal and in a job's log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import printable

ERROR_PREFIX = "error: "
_ITEMS_ON_TERMINAL = 50

_log: Path | None = None
_is_silent = False


def copy_to(log: Path) -> None:
    """From now on, write every message to `log` too."""
    global _log
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(b"")
    _log = log


def say(*lines: str) -> None:
    if not _is_silent:
        to_terminal(*lines)
        to_log(*lines)


@contextmanager
def silenced() -> Iterator[None]:
    """For a trial that repeats work which has already been reported."""
    global _is_silent
    _is_silent = True
    try:
        yield
    finally:
        _is_silent = False


def to_terminal(*lines: str) -> None:
    # One write, so that parallel jobs do not mix their lines.
    sys.stderr.write(_joined(lines))
    sys.stderr.flush()


def to_log(*lines: str) -> None:
    if _log is not None:
        with _log.open("a", encoding="utf-8") as log:
            log.write(_joined(lines))


def show_error(lines: list[str], log: Path | None) -> None:
    """Print an error's lines, leaving the end of a long list to the log that holds all of it."""
    left_out = len(lines) - 1 - _ITEMS_ON_TERMINAL
    if log is not None and left_out > 0:
        lines = [*lines[:-left_out], f"  and {left_out:,} more, all listed in {log}"]
    to_terminal(*lines)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn the errors that users can mend into a short message and a non-zero exit."""
    try:
        yield
    except (UserError, OSError, UnicodeEncodeError) as cause:
        error = _as_user_error(cause)
        lines = [ERROR_PREFIX + error.message, *(f"  {item}" for item in error.items)]
        show_error(lines, _log)
        try:
            to_log(*lines)
        finally:  # the log may be on the disk that just filled up
            raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _as_user_error(cause: UserError | OSError | UnicodeEncodeError) -> UserError:
    if isinstance(cause, UnicodeEncodeError):
        return UserError(
            f"{cause.object[:200]!a} cannot be written in {cause.encoding}. "
            "Use a UTF-8 locale, or set PYTHONUTF8=1."
        )
    return cause if isinstance(cause, UserError) else UserError.from_os_error(cause)


def _joined(lines: tuple[str, ...]) -> str:
    return "".join(printable(line) + "\n" for line in lines)
