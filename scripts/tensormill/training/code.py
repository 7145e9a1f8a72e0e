"""The user's code, by content: touching, copying or checking it out again changes nothing."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.phrases import byte_size
from tensormill.sources.location import require_existing

MOST_FILES, MOST_BYTES = 20_000, 10**9
Digests = Mapping[str, str]  # a file's name -> SHA-256


def code_digests(roots: Mapping[str, Path], avoid: Collection[Path]) -> dict[str, str]:
    """Every file of `roots`, named by its root's label and its path inside."""
    avoided = {os.path.realpath(path) for path in avoid}
    files: dict[str, Path] = {}
    size = 0
    for label, root in roots.items():
        require_existing(root)
        for path in _files(root, avoided):
            files[Path(label, path.relative_to(root)).as_posix()] = path
            size += path.stat().st_size
            if len(files) > MOST_FILES or size > MOST_BYTES:
                raise UserError(
                    f"with {root}, the code is over {MOST_FILES:,} files or "
                    f"{byte_size(MOST_BYTES)}. List only the files and folders that hold code."
                )
    return {name: file_digest(path) for name, path in files.items()}


def edits(now: Digests, at_start: Digests, written: Digests) -> list[str]:
    """The files that differ from what a run started with, except as its own command left them."""
    names = now.keys() | (at_start.keys() - written.keys())
    return sorted(
        name
        for name in names
        if name not in now or now[name] not in (at_start.get(name), written.get(name))
    )


def written_by_command(at_start: Digests, at_end: Digests, earlier: Collection[str]) -> Digests:
    """New files, and those that earlier runs wrote. Any other change is somebody's edit."""
    return {name: at_end[name] for name in at_end if name not in at_start or name in earlier}


def _files(root: Path, avoided: Collection[str]) -> Iterator[Path]:
    if root.is_file():
        yield root
        return
    for parent, folders, names in os.walk(root):
        real = os.path.realpath(parent)

        def is_code(name: str, real: str = real) -> bool:
            generated = name.startswith(".") or name == "__pycache__" or is_junk(name)
            return not generated and os.path.join(real, name) not in avoided

        folders[:] = sorted(
            name
            for name in filter(is_code, folders)
            if not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
        )
        yield from filter(Path.is_file, (Path(parent, n) for n in sorted(filter(is_code, names))))
