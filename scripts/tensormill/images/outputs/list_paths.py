"""How the runners' lists name a result's files. The lists have no quoting."""

import os
import posixpath
from pathlib import Path

from tensormill.core.console import say
from tensormill.images.result_files import BIN


class ListPaths:
    def __init__(self, result: Path, bin_prefix: str | None) -> None:
        self._bin_prefix = bin_prefix
        if bin_prefix is not None:  # other folders are taken to lie beside it on the board
            self._top = posixpath.dirname(bin_prefix.rstrip("/"))
            return
        # A space would shift the columns, and the relative path may have none.
        self._top = next(filter(fits_a_column, (str(result), os.path.relpath(result))), "")
        if not self._top:
            say(
                f"{result}: an .info file cannot hold a path with spaces, so its paths start from "
                "this folder. Start the runner there, or give an `info_prefix`."
            )

    def of(self, folder: str, name: str) -> str:
        if folder == BIN and self._bin_prefix is not None:
            return posixpath.join(self._bin_prefix, name)
        return posixpath.join(self._top, folder, name)


def fits_a_column(path: str) -> bool:
    return path.isprintable() and " " not in path
