"""A staged label file, class list or devkit."""

from dataclasses import dataclass
from pathlib import Path

from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.litter import is_litter
from tensormill.core.phrases import examples
from tensormill.core.text import is_utf8, read_text
from tensormill.core.verify import files_in
from tensormill.labels.cells import MAX_FILE_BYTES
from tensormill.labels.devkit import META, TRUTH, Devkit
from tensormill.sources.staged import Staged, data_root

_SPREADSHEET_PARTS = {"xl/workbook.xml", "content.xml"}
_SET_ENCODING = (
    "set the location's `encoding`, or pass --labels-encoding or --classes-encoding to `bin`"
)


@dataclass(frozen=True)
class Given:
    origin: str
    content: Devkit | str
    sha256: str

    @classmethod
    def read(cls, staged: Path, inside: str | None, encoding: str | None) -> "Given":
        record, root = Staged.read(staged), data_root(staged, inside)
        origin = f"{inside} in {record.origin}" if inside else record.origin
        if devkit := Devkit.find(origin, root):
            parts = [devkit.folder / name for name in (META, TRUTH)]
            digests = [file_digest(part) for part in parts if part.is_file()]
            return cls(origin, devkit, record.sha256 or value_digest(digests))
        file = root if root.is_file() else root / _only_file(origin, root)
        is_packed = record.kind == "archive" and file.stat().st_size <= MAX_FILE_BYTES
        if encoding and is_packed and is_utf8(file.read_bytes()):
            encoding = None  # it was set for the archive's names
        text = read_text(file, MAX_FILE_BYTES, origin, encoding, _SET_ENCODING)
        return cls(origin, text, file_digest(file))


def only_file(staged: Path, inside: str | None) -> tuple[str, Path]:
    """A staged location that must be one file, and what messages call it."""
    record, root = Staged.read(staged), data_root(staged, inside)
    origin = f"{inside} in {record.origin}" if inside else record.origin
    return origin, root if root.is_file() else root / _only_file(origin, root, "not one file")


def _only_file(
    origin: str, root: Path, what: str = "neither one file nor ImageNet's devkit"
) -> str:
    names = sorted(name for name in files_in(root) if not is_litter(name))
    if _SPREADSHEET_PARTS.intersection(names):
        raise UserError(f"{origin} is a workbook. Save the sheet as CSV, and name that.")
    if len(names) != 1:
        texts = [name for name in names if name.lower().endswith((".txt", ".csv", ".tsv"))]
        raise UserError(
            f"{origin} is {what}. Choose a file with `inside`; "
            f"it holds {examples(texts or names, 5) or 'none'}."
        )
    return names[0]
