"""The user's code, by content: touching, copying or checking it out again changes nothing."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.file_states import state_of
from tensormill.core.junk_files import PRIVATE, is_junk
from tensormill.core.phrases import byte_size
from tensormill.core.records import read_json, write_json
from tensormill.sources.location import require_existing

MAX_FILES = 20_000
MAX_BYTES = 10**9
Digests = Mapping[str, str]  # a file's name -> SHA-256
_WRITTEN_BY_PEOPLE = (".py", ".sh", ".bash", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf")


def code_files(roots: Mapping[str, Path], avoid: Collection[Path]) -> dict[str, Path]:
    """Every file of `roots`, named by its root's label and its path inside."""
    avoided = {os.path.realpath(path) for path in avoid}
    files: dict[str, Path] = {}
    size = 0
    for label, root in roots.items():
        require_existing(root)
        for path in _files_below(root, avoided):
            files[Path(label, path.relative_to(root)).as_posix()] = path
            size += path.stat().st_size
            if len(files) > MAX_FILES or size > MAX_BYTES:
                raise UserError(
                    f"with {root}, the code is over {MAX_FILES:,} files or "
                    f"{byte_size(MAX_BYTES)}. List only the files and folders that hold code."
                )
    return files


def is_source_or_settings(name: str) -> bool:
    """People edit these while a training runs, so a change is not put down to the command."""
    return name.lower().endswith(_WRITTEN_BY_PEOPLE)


def edits(now: Digests, at_start: Digests, written: Digests) -> list[str]:
    """The files that differ from what a run started with, except as its own command left them."""
    removed = at_start.keys() - now.keys() - written.keys()
    changed = {name for name in now if now[name] not in (at_start.get(name), written.get(name))}
    return sorted(removed | changed)


class DigestCache:
    """Spares reading a checkpoint again while its size and its times stay as they were."""

    def __init__(self, home: Path, name: str) -> None:
        """It is kept among the private records of a training's folder `home`."""
        self._home = home
        self._path = home / PRIVATE / f"digests-{name}.json"
        self._entries: dict[str, list[str]] = {}  # a path -> its state and its SHA-256
        self._has_news = False
        with suppress(OSError, ValueError, TypeError):
            self._entries = dict(read_json(self._path))

    def digest(self, path: Path) -> str:
        state = state_of(path.stat())
        known_state, digest = self._entries.get(str(path), ("", ""))
        if known_state != state:
            digest = file_digest(path)
            self._entries[str(path)] = [state, digest]
            self._has_news = True
        return digest

    def save(self) -> None:
        if self._has_news and self._home.is_dir():
            with suppress(OSError):  # it only saves time
                write_json(self._path, self._entries, durable=False)
            self._has_news = False


def _files_below(root: Path, avoided: Collection[str]) -> Iterator[Path]:
    if root.is_file():
        yield root
        return
    for parent, folders, names in os.walk(root):
        real_parent = os.path.realpath(parent)
        folders[:] = [
            name
            for name in sorted(folders)
            if _is_code(real_parent, name, avoided)
            and not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
        ]
        for name in sorted(names):
            path = Path(parent, name)
            if _is_code(real_parent, name, avoided) and path.is_file():
                yield path


def _is_code(real_parent: str, name: str, avoided: Collection[str]) -> bool:
    is_generated = name.startswith(".") or name == "__pycache__" or is_junk(name)
    return not is_generated and os.path.join(real_parent, name) not in avoided
