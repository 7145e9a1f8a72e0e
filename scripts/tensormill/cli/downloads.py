"""Where a one-off command keeps what it fetches."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensormill.core.atomic import partial_path, remove
from tensormill.core.console import say


@contextmanager
def kept_downloads(folder: Path, name: str = "tensormill") -> Iterator[Path]:
    """A hidden place in `folder`, which a failure leaves for the next try and success removes."""
    downloads = partial_path(folder / f"{name}.downloads")
    try:
        yield downloads
    except BaseException:
        if downloads.exists():
            say(f"What was fetched stays in {downloads}, for the next try.")
        raise
    remove(downloads)
