"""Finding the files that a config names, also where training would not."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.ocr.findings import Area, Findings
from tensormill.ocr.settings import absolute

_ADDRESS = re.compile(r"(?i)\s*([a-z][a-z0-9+.-]+://)(?:[^/@\s]*@)?([^?#\s]*)")


def is_address(text: str) -> bool:
    return "://" in text and _ADDRESS.match(text) is not None


def without_secrets(text: str) -> str:
    """An address loses its password and its query, which may hold a signature."""
    match = _ADDRESS.match(text) if "://" in text else None
    return match[1] + match[2] if match else text


def parts_of(written: str) -> list[str]:
    """Of a path from any system, as people paste it."""
    parts = written.strip().strip('"').replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".")]


class Locator:
    """Every named input passes through here, so it also knows what the preflight has read."""

    def __init__(self, root: Path, checkout: Path | None, findings: Findings) -> None:
        self.root = root
        self._starts = [root, *([checkout] if checkout else [])]
        self._findings = findings
        self.found: dict[Path, None] = {}

    def find(
        self,
        area: Area,
        key: str,
        written: str,
        is_it: Callable[[str], bool] = os.path.isfile,
        hints_end_in: str = "",
    ) -> Path:
        """Where `written` leads. If only a guess finds it, that is an error with a repair."""
        if is_it(str(self.root / written)):
            return self.note(self.root / written)
        for guess in self._guesses(written):
            if is_it(str(guess)):
                cause = " A backslash separates folders only on Windows." * ("\\" in written)
                self._findings.error(
                    area,
                    f"{key}: training will not find {written}, which is at {guess}.{cause}",
                    f"{key} leads to {guess}",
                )
                return self.note(guess)
        raise UserError(f"{key}: {self._missing(written, hints_end_in)}")

    def note(self, path: Path) -> Path:
        path = absolute(path)
        self.found[path] = None
        return path

    def digests(self) -> dict[str, str]:
        return {self.shown(path): file_digest(path) for path in self.found if path.is_file()}

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def _guesses(self, written: str) -> Iterator[Path]:
        yield self.root / os.path.expanduser(written.strip().replace("\\", "/"))
        parts = parts_of(written)
        for dropped in range(len(parts)):
            yield from (start.joinpath(*parts[dropped:]) for start in self._starts)

    def _missing(self, written: str, hints_end_in: str) -> str:
        path = self.root.joinpath(written.replace("\\", "/"))
        neighbours = os.listdir(path.parent) if os.path.isdir(path.parent) else []
        others = [name for name in neighbours if name != path.name]
        start = "" if os.path.isabs(written) else f" Relative paths start from {self.root}."
        hints = [name for name in others if name.endswith(hints_end_in)]
        remedy = did_you_mean(path.name, hints) or start or " Check the path."
        problem = "does not exist" if others == neighbours else "is the wrong kind of file"
        return f"{written} {problem}.{remedy}"
