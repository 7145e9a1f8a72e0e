"""What all the checks of one preflight share: its settings, its findings and its input files."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.ocr.document import Document
from tensormill.ocr.result import FIXED

Area = Literal["config", "data", "batches", "weights", "model"]

_ADDRESS = re.compile(r"(?i)\s*(?P<scheme>[a-z][a-z0-9+.-]+://)(?:[^/@\s]*@)?(?P<rest>[^?#\s]*)")


@dataclass(frozen=True, kw_only=True)
class PreflightSettings:
    """A request's settings, with absolute paths. The manifest records them."""

    root: Path  # where the PaddleOCR config's relative paths start
    config: Path
    overrides: list[list[str]]  # the KEY=VALUE words of each -o
    ranks: int
    steps: int
    check_model: bool
    checkout: Path | None
    python: Path | None  # of the env that the model check runs in, if that is the user's
    strict: bool
    pretrained_dict: Path | None
    label_encoding: str | None


@dataclass(frozen=True)
class Finding:
    area: Area
    message: str
    repaired: bool  # fixed/ is free of it


@dataclass(frozen=True)
class Gap:
    """Something that was not checked."""

    area: Area
    message: str


@dataclass
class Findings:
    """A `repair` says what fixed/ does about a fault. Without one, fixed/ has the fault too."""

    errors: list[Finding] = field(default_factory=list)  # training would fail or learn nothing
    warnings: list[Finding] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    unmet: list[Finding] = field(default_factory=list)  # checks that were asked for but not done

    def error(self, area: Area, message: str, repair: str = "") -> None:
        self._add(self.errors, area, message, repair)

    def warn(self, area: Area, message: str, repair: str = "") -> None:
        self._add(self.warnings, area, message, repair)

    def repair(self, repair: str) -> None:
        if repair not in self.repairs:
            self.repairs.append(repair)

    def skip(self, area: Area, reason: str) -> None:
        gap = Gap(area, reason)
        if gap not in self.gaps:
            self.gaps.append(gap)

    def cannot_check(self, area: Area, message: str) -> None:
        """Fail the preflight, though training itself might work."""
        self._add(self.unmet, area, message, repair="")

    @contextmanager
    def catching(self, area: Area) -> Iterator[None]:
        """Record a UserError, so that the other checks still run."""
        try:
            yield
        except UserError as error:
            self.error(area, " ".join([error.message, *error.items]))

    def _add(self, findings: list[Finding], area: Area, message: str, repair: str) -> None:
        finding = Finding(area, message, repaired=bool(repair))
        if finding not in findings:
            findings.append(finding)
        if repair:
            self.repair(repair)


class Locator:
    """Finds the files that a config names, also where training would not.

    Every named input passes through here, so it also knows what the preflight has read.
    """

    def __init__(self, root: Path, checkout: Path | None, findings: Findings) -> None:
        self.root = root
        self._starts = [root, checkout] if checkout else [root]
        self._findings = findings
        self.found: dict[Path, None] = {}  # a set that keeps its order
        self.watched: list[str] = []  # other paths that the verdict depends on

    def find(
        self,
        area: Area,
        key: str,
        written: str,
        exists: Callable[[str], bool] = os.path.isfile,
        hint_suffix: str = "",
    ) -> Path:
        """Where `written` leads. If only a guess finds it, that is an error with a repair."""
        if exists(str(self.root / written)):
            return self.note(self.root / written)
        for guess in self._guesses(written):
            if exists(str(guess)):
                shown = without_secrets(written)
                message = f"{key}: training will not find {shown}, which is at {guess}."
                if "\\" in written:
                    message += " A backslash separates folders only on Windows."
                self._findings.error(area, message, f"{key} leads to {guess}")
                return self.note(guess)
        raise UserError(f"{key}: {self._why_missing(without_secrets(written), hint_suffix)}")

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
        parts = path_parts(written)
        for dropped in range(len(parts)):
            for start in self._starts:
                yield start.joinpath(*parts[dropped:])

    def _why_missing(self, written: str, hint_suffix: str) -> str:
        path = self.root / written.replace("\\", "/")
        names = os.listdir(path.parent) if os.path.isdir(path.parent) else []
        problem = "is the wrong kind of file" if path.name in names else "does not exist"
        hints = [name for name in names if name != path.name and name.endswith(hint_suffix)]
        remedy = did_you_mean(path.name, hints)
        if not remedy and os.path.isabs(written):
            remedy = " Check the path."
        elif not remedy:
            remedy = f" Relative paths start from {self.root}."
        return f"{written} {problem}.{remedy}"


@dataclass(frozen=True)
class FixedFolder:
    now: Path  # where it is built
    final: Path  # where it ends up, which is the path that its files use


@dataclass(frozen=True, kw_only=True)
class PreflightContext:
    settings: PreflightSettings
    document: Document
    locator: Locator
    findings: Findings
    built: Path  # the result folder, until it is moved to `out`
    out: Path
    cores: int

    @property
    def fixed(self) -> FixedFolder:
        return FixedFolder(now=self.built / FIXED, final=self.out / FIXED)


def absolute(path: Path) -> Path:
    """Links stay as they are, unless a `..` after one could make that another file."""
    return Path(os.path.realpath(path) if ".." in path.parts else os.path.abspath(path))


def outside_of(root: Path, paths: list[str]) -> list[str]:
    """Those of these absolute paths that may lead out of `root`."""
    prefix = os.path.join(root, "")
    return [path for path in paths if not path.startswith(prefix) or "/../" in path]


def path_parts(written: str) -> list[str]:
    """Of a path from any system, as people paste it."""
    parts = written.strip().strip('"').replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".")]


def is_address(text: str) -> bool:
    return "://" in text and _ADDRESS.match(text) is not None


def without_secrets(text: str) -> str:
    """An address loses its password and its query, which may hold a signature."""
    match = _ADDRESS.match(text) if "://" in text else None
    return match["scheme"] + match["rest"] if match else text
