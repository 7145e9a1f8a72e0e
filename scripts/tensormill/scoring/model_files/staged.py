"""Finding a model's file in a location that has been staged."""

from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.phrases import examples
from tensormill.sources.staged import Staged, data_root


def model_path(staged: Path, inside: str | None, suffix: str) -> Path:
    """The location itself, or the one file with that suffix in its folder or archive."""
    record = Staged.read(staged)
    root = data_root(staged, inside)
    if root.is_file():
        return root
    paths = root.iterdir() if record.kind == "file" else root.glob(f"*{suffix}")
    found = sorted(path for path in paths if not is_junk(path.name))
    if len(found) != 1:
        holds = examples([path.name for path in found]) or f"no {suffix} file"
        raise UserError(f"{record.origin} holds {holds}. Choose the model with `inside`.")
    return found[0]
