"""Copying into a run what its command wrote elsewhere."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.file_states import state_of
from tensormill.core.phrases import counted
from tensormill.core.verify import files_in

States = Mapping[str, str]


def states(paths: Sequence[Path]) -> States:
    """Taken before the command, so that an earlier run's samples are not put down to this one."""
    return {str(file): state_of(file.stat()) for path in paths for _, file in _files(path)}


def collect(paths: Sequence[Path], before: States, into: Path) -> None:
    """Each path goes to `into`/<its last name>. The originals stay where they are."""
    for path in paths:
        files = dict(_files(path))
        fresh = {
            name: file
            for name, file in files.items()
            if before.get(str(file)) != state_of(file.stat())
        }
        for name, file in fresh.items():
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, into / name)
        if not fresh:
            say(f"The command wrote nothing to {path}, so nothing is collected from it.")
        elif older := len(files) - len(fresh):
            say(f"{path}: {counted(older, 'file')} from before this run not collected.")


def _files(path: Path) -> Iterator[tuple[str, Path]]:
    found = {f"{path.name}/{name}": path / name for name in sorted(files_in(path))}
    return ((name, file) for name, file in (found or {path.name: path}).items() if file.is_file())
