"""Replacing a result folder. A failed one has no manifest, so its report says what is ours."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tensormill.core.atomic import remove
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST
from tensormill.core.records import read_json
from tensormill.core.verify import files_in, refuse_to_replace
from tensormill.ocr.settings import CHARACTERS, FIXED, LINES, OUTSIDE, REPORT_JSON, SUMMARY
from tensormill.sources.litter import is_litter

_NAMES = (MANIFEST, SUMMARY, LINES, CHARACTERS, OUTSIDE, FIXED, REPORT_JSON)


def require_replaceable(out: Path, inputs: Iterable[Path]) -> None:
    for path in inputs:
        if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(out / FIXED)):
            raise UserError(
                f"{path} is an input, and this preflight would replace its folder. "
                "Give the result another name or folder."
            )
    present = {name for name in _NAMES if name != FIXED and os.path.lexists(out / name)}
    present |= {f"{FIXED}/{name}" for name in files_in(out / FIXED) if not is_litter(name)}
    present |= {FIXED} if (out / FIXED).is_file() else set()
    ours: set[str] = set()
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        ours = {REPORT_JSON, MANIFEST, *read_json(out / REPORT_JSON)["files"]}
    refuse_to_replace(out, present - ours)


def move_into_place(built: Path, out: Path) -> None:
    """At every moment the report that stands lists all that is there, and the manifest is last."""
    if (out / REPORT_JSON).exists():
        say(f"{out} holds an earlier preflight, which this one replaces.")
    remove(*(out / name for name in _NAMES if name != REPORT_JSON))
    for name in reversed(_NAMES):
        if (built / name).exists():
            (built / name).replace(out / name)
