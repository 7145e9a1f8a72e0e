"""A user's function: loading it, calling it, and knowing later whether what it read has changed.

`UserFunction` runs it in this process. A recipe's function runs in a child instead, as it may have
an env of its own: see exports/function.py. Both load and watch it with core/code_watcher.py.
"""

import inspect
import os
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from tensormill.core import code_watcher
from tensormill.core.code_watcher import content_digest, file_state, folder_digest, variable_digest
from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.core.records import read_json, write_json

_AMBIGUOUS = "read in two versions"  # in place of a digest, so that no file matches it


class FileVersion(NamedTuple):
    state: str  # while a file keeps it, the file need not be read
    digest: str
    is_guess: bool = False  # the code only names the file, and may be what writes it


@dataclass
class Dependencies:
    """What a function has read. It holds only digests, as a variable may be a secret.

    The paths of a project's own files are relative to the working folder.
    """

    files: dict[str, FileVersion] = field(default_factory=dict)  # modules too
    folders: dict[str, str] = field(default_factory=dict)  # listed ones, and those of packages
    variables: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)  # files that turned out to be its own output
    caches: dict[str, FileVersion] = field(default_factory=dict)  # those that it then read

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            files={path: FileVersion(**keys) for path, keys in document.get("files", {}).items()},
            folders=dict(document.get("folders", {})),
            variables=dict(document.get("variables", {})),
            written=set(document.get("written", ())),
            caches={path: FileVersion(**keys) for path, keys in document.get("caches", {}).items()},
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "files": {path: version._asdict() for path, version in self.files.items()},
            "folders": self.folders,
            "variables": self.variables,
            "written": sorted(self.written),
            "caches": {path: version._asdict() for path, version in self.caches.items()},
        }

    def add(self, other: "Dependencies") -> None:
        """Take in what another process, or a later call, has read."""
        self.written |= other.written
        _add_versions(self.files, other.files)
        _add_versions(self.caches, other.caches)
        for ours, theirs in ((self.folders, other.folders), (self.variables, other.variables)):
            for name, digest in theirs.items():
                ours[name] = digest if ours.get(name, digest) == digest else _AMBIGUOUS

    def changes(self) -> dict[str, str]:
        """What differs now, by a name for messages, each with its new digest."""
        changed = self._changed_files(with_guesses=True)
        # One that the function keeps rewriting has no version to compare with.
        caches = {path: kept for path, kept in self.caches.items() if kept.digest != _AMBIGUOUS}
        changed |= Dependencies(files=caches)._changed_files(with_guesses=True)
        for path, digest in self.folders.items():
            now = folder_digest(path)
            if now != digest:
                changed[f"the list of files in {path}"] = now
        for name, digest in self.variables.items():
            now = variable_digest(name, os.environ.get(name))
            if now != digest:
                changed[f"${name}"] = now
        return changed

    def require_unchanged(self, function: str) -> None:
        """For the end of a run, whose results must not come from two versions of a file."""
        changed = list(self._changed_files(with_guesses=False))
        if changed:
            raise UserError(
                f"{examples(changed)} changed while {function} was in use, so the results would "
                "mix two versions. Run the same command again."
            )

    def _changed_files(self, with_guesses: bool) -> dict[str, str]:
        changed = {}
        for path, version in self.files.items():
            if path in self.written or (version.is_guess and not with_guesses):
                continue
            if not version.state or file_state(path) != version.state:
                now = content_digest(path)
                if now != version.digest:
                    changed[path] = now
        return changed


def _add_versions(ours: dict[str, FileVersion], theirs: Mapping[str, FileVersion]) -> None:
    for path, version in theirs.items():
        known = ours.get(path, version)
        digest = version.digest if version.digest == known.digest else _AMBIGUOUS
        state = version.state if digest != _AMBIGUOUS else ""
        ours[path] = FileVersion(state, digest, known.is_guess and version.is_guess)


@dataclass(frozen=True)
class DependencyRecord:
    """Kept in a result's private folder, for the next plan.

    A plan cannot know what a function will read, so it puts a `revision` in the job's fingerprint
    instead. The job stores that here. The next plan takes the same revision if nothing has changed.
    """

    dependencies: Dependencies
    revision: str = ""

    @classmethod
    def read(cls, path: Path) -> Self | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            document = read_json(path)
            return cls(Dependencies.from_json(document["dependencies"]), document["revision"])
        return None

    def write(self, path: Path, durable: bool = True) -> None:
        revision = self.revision
        earlier = self.read(path)
        if earlier and earlier.revision == revision and earlier.dependencies.changes():
            # The change came after the plan, so later steps do not know of it yet.
            revision = secrets.token_hex()
        document = {"revision": revision, "dependencies": self.dependencies.as_json()}
        write_json(path, document, durable)


def planned_revision(record_path: Path) -> str:
    """It differs from every earlier revision unless the record shows that nothing has changed."""
    record = DependencyRecord.read(record_path)
    if record is None:
        return secrets.token_hex()
    changes = record.dependencies.changes()
    return value_digest([record.revision, changes]) if changes else record.revision


def split_address(address: str) -> tuple[Path, str]:
    """The file and the function's name in FILE:FUNCTION, with `~` and Windows paths understood."""
    file, _, name = address.rpartition(":")
    path = Path(os.path.expanduser(file))
    if not os.path.lexists(path):
        path = Path(os.path.expanduser(file.replace("\\", "/")))
    return path, name


class UserFunction:
    """A function that runs in this process, and so only in a job or a command, never in the API.

    `role` is what messages call it, such as "head". Its exceptions become UserErrors.
    """

    def __init__(self, address: str, role: str) -> None:
        self.address = address
        self._path, name = split_address(address)
        self._role = role
        if not self._path.is_file():
            raise UserError(f"{self._path} does not exist. Check the path of the {role}.")
        for module in _users_modules:  # another function's, which this one must be seen to import
            sys.modules.pop(module, None)
        _users_modules.clear()
        self._watcher = code_watcher.Watcher(str(self._path))
        self._dependencies = Dependencies()
        with self.running():
            names = vars(code_watcher.import_file(str(self._path)))
        if not callable(names.get(name)):
            remedy = did_you_mean(name, names) or " Define it there."
            raise UserError(f"{self._path} has no function `{name}`.{remedy}")
        self._function: Callable[..., Any] = names[name]
        self.parameter_count = len(inspect.signature(self._function).parameters)

    def __call__(self, *arguments: Any) -> Any:
        with self.running():
            return self._function(*arguments)

    def dependencies(self) -> Dependencies:
        """All that it has read so far. It refuses if a file has been edited since it was read."""
        self._dependencies.add(Dependencies.from_json(self._watcher.take_findings()))
        self._dependencies.require_unchanged(self.address)
        return self._dependencies

    @contextmanager
    def running(self) -> Iterator[None]:
        """Also for the user's code that runs later, such as a generator that it has returned.

        It may import its neighbours, and leaves no __pycache__ among the user's files.
        """
        folder = str(self._path.absolute().parent)
        wrote_no_bytecode = sys.dont_write_bytecode
        modules_before = set(sys.modules)
        sys.path.insert(0, folder)
        sys.dont_write_bytecode = True
        try:
            with self._watcher.watching():
                yield
        except (Exception, SystemExit) as error:
            cause = code_watcher.explain(error, str(self._path))
            raise UserError(f"{cause}. Correct the {self._role}.") from None
        finally:
            with suppress(ValueError):
                sys.path.remove(folder)
            sys.dont_write_bytecode = wrote_no_bytecode
            if len(sys.modules) != len(modules_before):
                _remember_users_modules(modules_before)


_users_modules: set[str] = set()


def _remember_users_modules(imported_before: set[str]) -> None:
    for name, path in code_watcher.module_files().items():
        is_source = path.endswith(".py") and not name.startswith("tensormill.")
        if name not in imported_before and is_source and not code_watcher.is_installed(path):
            _users_modules.add(name)
