"""What the one-off commands share: an output folder that may be the user's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.locks import locked
from tensormill.core.manifest import MANIFEST
from tensormill.core.ownership import OwnedFolder, discard


@contextmanager
def output_folder(out: Path, stage: str, announce: bool = True) -> Iterator[Path]:
    """Keep other commands out of `out`, and yield a scratch folder on the same disk."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Name a folder for the result.")
    result = OwnedFolder(out, stage)
    is_new = not out.exists()
    result.make_private()
    with locked(
        result.private / "lock", f"another tensormill is writing to {out}. Wait for it to end."
    ):
        try:
            result.require_free([MANIFEST])
            if announce and (out / MANIFEST).exists():
                say(f"{out} holds an earlier result, which this one will replace.")
            with result.scratch("command") as scratch:
                yield scratch
        finally:
            discard(result.private / "lock")
            result.prune(with_folder=is_new)


@contextmanager
def kept_downloads(folder: Path, name: str = "") -> Iterator[Path]:
    """A hidden place in `folder`, which a failure leaves for the next try and success removes."""
    downloads = folder / PRIVATE / f"downloads{name}"
    try:
        yield downloads
    except BaseException:
        if downloads.exists():
            say(f"What was fetched stays in {downloads}, for the next try.")
        raise
    discard(downloads)
