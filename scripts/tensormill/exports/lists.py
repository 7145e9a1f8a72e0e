"""The names of a result's files, and the lists in which device runners find them."""

import os
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensormill.core.atomic import atomic_text
from tensormill.core.console import say

BIN, CALIBRATION, VAL_LABELS, QNN_LIST = "bin", "calibration", "val_label.txt", "input_list.txt"
SAMPLES_TABLE, REJECTS_TABLE, IGNORED_TABLE = "samples.tsv", "rejects.tsv", "ignored.tsv"
CLASSES_TABLE, UNMATCHED_TABLE, INFO = "classes.tsv", "unmatched_labels.tsv", "prep_bin.info"
NPY, NPY_BATCH, VAL_MAP = "npy", "npy_batch", "val_map.txt"
TEXTS, TOKENS, CHECKSUMS = "texts.jsonl", "tokens.jsonl", "SHA256SUMS"


def write_lines(path: Path, lines: Iterable[str]) -> None:
    # The last line ends in a newline too: some readers drop whatever follows the last one.
    with atomic_text(path, durable=False) as file:
        file.writelines(f"{line}\n" for line in lines)


class ListPaths:
    """How a list names a result's files. The lists have no quoting."""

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
        top, _, rest = folder.partition("/")
        if top == BIN and self._bin_prefix is not None:
            return posixpath.join(self._bin_prefix, rest, name)
        return posixpath.join(self._top, folder, name)

    def qnn_line(self, folder: str, files: Mapping[str, str]) -> str:
        """`files` are one sample's, by the names of the inputs."""
        named = len(files) > 1
        return " ".join(f"{name}:=" * named + self.of(folder, path) for name, path in files.items())


def fits_a_column(path: str) -> bool:
    return path.isprintable() and " " not in path
