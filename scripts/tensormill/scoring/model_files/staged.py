"""Finding a model's file in a location that has been staged."""

from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.phrases import examples
from tensormill.sources.staged import Staged, data_root


def model_path(staged: Path, inside: str | None, *suffixes: str) -> Path:
    """The location itself, or the one file with such a suffix in its folder or archive."""
    record = Staged.read(staged)
    root = data_root(staged, inside)
    if root.is_file():
        return root
    found = sorted(root.iterdir())
    if record.kind != "file":
        found = [path for path in found if path.suffix in suffixes and not is_junk(path.name)]
    if len(found) != 1:
        holds = examples([path.name for path in found]) or f"no {' or '.join(suffixes)} file"
        raise UserError(f"{record.origin} holds {holds}. Choose the model with `inside`.")
    return found[0]
