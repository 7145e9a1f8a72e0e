"""From keys, which may be any text, to paths inside one folder."""

import os
from collections.abc import Iterable

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.sources.limits import MAX_FOLDER_DEPTH
from tensormill.sources.remote.objects import Contents, RemoteObject

_HADOOP_MARKER = "_$folder$"
_LONGEST_NAME = 255  # in bytes, on nearly every file system


def as_file(name: str, found: RemoteObject) -> Contents:
    name = name.replace("\\", "/").rpartition("/")[2]
    return Contents(False, {name if _parts(name) and not _flaw([name]) else "data": found}, set())


def as_folder(address: str, listed: Iterable[tuple[str, RemoteObject]], most: int) -> Contents:
    """`listed` pairs each object with the part of its key that follows the prefix."""
    files: dict[str, RemoteObject] = {}
    folders: set[str] = set()
    problems = []
    progress = Progress(f"list {address}", "objects")
    for count, (name, one) in enumerate(listed, 1):
        if count > most:
            raise too_many(address, most)
        progress.advance()
        is_marker = one.size == 0 and (not name or name.endswith(("/", _HADOOP_MARKER)))
        parts = _parts(name.removesuffix(_HADOOP_MARKER) if is_marker else name)
        path = "/".join(parts)
        if flaw := _flaw(parts):
            problems.append(f"{name}: {flaw}")
        elif is_marker:
            _add_with_parents(folders, path)
        elif not path or name.endswith("/"):
            problems.append(f"{name or '/'}: is named as a folder, but holds data")
        elif path in files:
            problems.append(f"{name}: another key would be the file {path} too")
        else:
            files[path] = one
            _add_with_parents(folders, path.rpartition("/")[0])
    for path in sorted(folders & files.keys()):
        if files.pop(path).size != 0:  # an empty one is some tools' marker
            problems.append(f"{path}: is both a file and a folder")
    if problems:
        raise UserError(
            f"{address} has {counted(len(problems), 'key')} that no file can be named after. "
            "Rename them, or name a narrower prefix:",
            problems,
        )
    return Contents(True, files, folders)


def too_many(address: str, most: int) -> UserError:
    return UserError(
        f"{address} holds more than {most:,} objects. If that is as it should be, "
        "raise limits.entries."
    )


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _flaw(parts: list[str]) -> str | None:
    if ".." in parts:
        return "leads out of its folder"
    if len(parts) > MAX_FOLDER_DEPTH:
        return f"is more than {MAX_FOLDER_DEPTH} folders deep"
    if any("\0" in part or len(os.fsencode(part)) > _LONGEST_NAME for part in parts):
        return f"has a NUL, or a name of more than {_LONGEST_NAME} bytes"
    return None


def _add_with_parents(folders: set[str], path: str) -> None:
    while path and path not in folders:
        folders.add(path)
        path = path.rpartition("/")[0]
