"""Fingerprints of a step's code and of a user's files."""

import ast
import hashlib
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.file_states import state_of
from tensormill.sources.overlap import OutputFolders
from tensormill.sources.walk import is_folder, walk

_MAX_MODEL_FILES = 100_000
_IMPORT = re.compile(rb"(?m)^ *((?:from [\w.]+ )?import (?:\([^)]*\)|[\w., ]+(?=$|#)))")


def code_fingerprint(root: Path, script: str, package: str = "", is_ours: bool = True) -> str:
    """Covers a file in `root`, and the modules in `root` that it imports, directly or not.

    With `package`, only its modules count. In site-packages, NumPy's and the rest would be read.
    """
    top = os.path.join(root, "")  # paths are text here, as a plan goes through thousands
    scope = os.path.join(top, package, "")
    digests = {}
    waiting = [top + script]
    found = set(waiting)
    while waiting:
        file = waiting.pop()
        state = _state(file)
        digests[file.removeprefix(top)] = _digest(file, state)
        template = file.removesuffix(".py") + ".j2"
        if os.path.exists(template):
            digests[template.removeprefix(top)] = _digest(template, _state(template))
        for imported in _imported_files(file, top, state, is_ours):
            if imported.startswith(scope) and imported not in found:
                found.add(imported)
                waiting.append(imported)
    return value_digest(digests)


def users_fingerprint(path: Path) -> str:
    """A script's covers the files beside it that it imports."""
    if path.suffix != ".py":
        return data_fingerprint(path, _MAX_MODEL_FILES) if path.is_dir() else file_digest(path)
    try:
        return code_fingerprint(path.parent, path.name, is_ours=False)
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path}, or a file that it imports: {error}. Correct it.") from None


def _state(path: str) -> str:
    """For the caches' keys, as a user's script may be edited while we run."""
    return state_of(os.stat(path))


@cache
def _digest(path: str, state: str) -> str:
    return file_digest(Path(path))


@cache
def _imported_files(path: str, top: str, state: str, is_ours: bool) -> set[str]:
    """`top` is the folder that absolute imports start from, and ends in a slash."""
    with open(path, "rb") as file:
        source = file.read()
    if is_ours:  # each import starts a line, so the rest need not be parsed at every run
        source = b"\n".join(_IMPORT.findall(source))
    folders = path.removeprefix(top).split("/")[:-1]
    files = set()
    for module in _imported_names(ast.parse(source)):
        name = module.lstrip(".")
        level = len(module) - len(name)  # of a relative import
        start = folders[: len(folders) + 1 - level] if 0 < level <= len(folders) + 1 else []
        parts = name.split(".")
        for length in range(1, len(parts) + 1):
            stem = top + "/".join(start + parts[:length])
            files |= {f"{stem}.py", f"{stem}/__init__.py"}
    return set(filter(_is_our_file if is_ours else os.path.isfile, files))


_is_our_file = cache(os.path.isfile)


def _imported_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):  # with a dot for each level of a relative import
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (start + alias.name for alias in node.names)
        elif not isinstance(node, ast.expr):  # most of a tree, and no import is in one
            yield from _imported_names(node)


def data_fingerprint(path: Path, max_entries: int, outputs: OutputFolders | None = None) -> str:
    """Changes when any file under `path` is added, removed, renamed, edited or replaced.

    A link that leads to one of `outputs` is refused.
    """
    if not path.is_dir():
        return state_of(path.stat())
    digest = hashlib.sha256()
    for name, entry in walk(path, max_entries):
        if outputs:
            outputs.require_no_link(entry)
        try:
            state = "folder" if is_folder(entry) else state_of(entry.stat())
        except OSError:
            state = "broken link"
        digest.update(os.fsencode(f"{name}\0{state}\0"))
    return digest.hexdigest()
