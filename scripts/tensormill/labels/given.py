"""A staged label file, class list, selection or devkit."""

import json
import re
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.phrases import examples
from tensormill.core.text import is_utf8, read_text
from tensormill.core.verify import files_in
from tensormill.labels.cells import MAX_FILE_BYTES
from tensormill.labels.devkit import META, TRUTH, Devkit
from tensormill.labels.splitting import is_bracketed
from tensormill.labels.table import read_json
from tensormill.sources.staged import Staged, data_root

_SPREADSHEET_PARTS = {"xl/workbook.xml", "content.xml"}
_MATLAB = b"MATLAB "
_BARE_LIST = re.compile(r"\s*\[[\s\[\]]*[0-9]*\s*[\],]")
_SET_ENCODING = (
    "set the location's `encoding`, or pass --labels-encoding or --classes-encoding to `bin`"
)


@dataclass(frozen=True)
class Given:
    origin: str
    content: Devkit | str
    sha256: str
    is_matlab: bool = False  # then `content` is its variables as JSON

    @classmethod
    def read(cls, staged: Path, inside: str | None, encoding: str | None) -> "Given":
        record, root = Staged.read(staged), data_root(staged, inside)
        origin = f"{inside} in {record.origin}" if inside else record.origin
        if devkit := Devkit.find(origin, root):
            parts = [devkit.folder / name for name in (META, TRUTH)]
            digests = [file_digest(part) for part in parts if part.is_file()]
            return cls(origin, devkit, record.sha256 or value_digest(digests))
        file = root if root.is_file() else root / _only_file(origin, root)
        with file.open("rb") as stream:
            if stream.read(len(_MATLAB)) == _MATLAB:
                return cls(origin, _matlab_as_json(origin, file), file_digest(file), True)
        is_packed = record.kind == "archive" and file.stat().st_size <= MAX_FILE_BYTES
        if encoding and is_packed and is_utf8(file.read_bytes()):
            encoding = None  # it was set for the archive's names
        text = read_text(file, MAX_FILE_BYTES, origin, encoding, _SET_ENCODING)
        return cls(origin, text, file_digest(file))

    @property
    def text(self) -> str:
        if isinstance(self.content, Devkit):
            raise UserError(
                f"{self.origin} is ImageNet's devkit, which is for `labels` or `classes`."
            )
        return self.content

    def document(self) -> Any:
        """What it holds if it is JSON, JSON Lines or MATLAB's. None for lines of text."""
        is_json = is_bracketed(self.text) or _BARE_LIST.match(self.text)
        return read_json(self.origin, self.text) if is_json else None


def _matlab_as_json(origin: str, file: Path) -> str:
    from scipy.io import loadmat, whosmat

    try:
        if file.stat().st_size + sum(prod(shape) for _, shape, _ in whosmat(file)) > MAX_FILE_BYTES:
            raise UserError(
                f"{origin} is too large for a label file. Check that it is the right one."
            )
        variables = loadmat(file, simplify_cells=True)
        own = {name: value for name, value in variables.items() if not name.startswith("__")}
        return json.dumps(
            own.popitem()[1] if len(own) == 1 else own, default=lambda array: array.tolist()
        )
    except UserError:
        raise
    except Exception:  # SciPy raises all kinds on damaged files
        raise UserError(
            f"{origin} is a MATLAB file that is damaged, or of version 7.3. "
            "Save it with -v7, or as CSV."
        ) from None


def only_file(staged: Path, inside: str | None) -> tuple[str, Path]:
    """A staged location that must be one file, and what messages call it."""
    record, root = Staged.read(staged), data_root(staged, inside)
    origin = f"{inside} in {record.origin}" if inside else record.origin
    return origin, root if root.is_file() else root / _only_file(origin, root, "not one file")


def _only_file(
    origin: str, root: Path, what: str = "neither one file nor ImageNet's devkit"
) -> str:
    names = sorted(name for name in files_in(root) if not is_junk(name))
    if _SPREADSHEET_PARTS.intersection(names):
        raise UserError(f"{origin} is a workbook. Save the sheet as CSV, and name that.")
    if len(names) != 1:
        texts = [name for name in names if name.lower().endswith((".txt", ".csv", ".tsv"))]
        raise UserError(
            f"{origin} is {what}. Choose a file with `inside`; "
            f"it holds {examples(texts or names, 5) or 'none'}."
        )
    return names[0]
