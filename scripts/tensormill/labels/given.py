"""What a user gives for a dataset's labels: settings, and files such as a label file, a class
list, a selection or ImageNet's devkit."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from math import prod
from pathlib import Path
from typing import Any

from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.phrases import examples
from tensormill.core.text import is_utf8, read_text
from tensormill.core.verify import files_in
from tensormill.exports.labels import Row
from tensormill.labels.classes import ClassList, read_class_list
from tensormill.labels.documents import is_bracketed
from tensormill.sources.staged import Staged, data_root
from tensormill.tables.cells import as_index
from tensormill.tables.dialects import MAX_FILE_BYTES, TextFile
from tensormill.tables.table import read_json

META = "meta.mat"
TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_MAX_META_BYTES = 10**7  # the real one has 0.1 MB
_SPREADSHEET_PARTS = {"xl/workbook.xml", "content.xml"}
_MATLAB = b"MATLAB "
_BARE_LIST = re.compile(r"\s*\[[\s\[\]]*[0-9]*\s*[\],]")
_SET_ENCODING = (
    "set the location's `encoding`, or pass --labels-encoding or --classes-encoding to `bin`"
)


@dataclass(frozen=True)
class LabelOptions:
    """Those of a dataset's settings that say how its labels are to be read."""

    label_column: str | None = None
    unlabelled: str = "fail"
    missing: str = "fail"
    select_where: str | None = None
    first_label: int | None = None
    no_label: str | None = None
    multi_label: bool = False
    class_order: str | None = None
    labels: str | None = None  # `none`, `folders` or `cls`, if the setting is such a word
    noun: str = "image"  # one sample, in messages

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "LabelOptions":
        own = {field.name: settings[field.name] for field in fields(cls) if field.name in settings}
        if not isinstance(own.get("labels"), str):
            own["labels"] = None
        return cls(**own)


@dataclass(frozen=True)
class Devkit:
    """ImageNet's ILSVRC2012 devkit. Its ids are not class indexes: only meta.mat relates them."""

    origin: str
    folder: Path

    @classmethod
    def find(cls, origin: str, root: Path) -> "Devkit | None":
        if root.is_dir():
            for folder in [root, root / "data"] + sorted(root.glob("*/data")):
                if (folder / META).is_file():
                    return cls(origin, folder)
        return None

    def classes(self) -> ClassList:
        return ClassList(self.origin, sorted(self._leaves().values()))

    def rows(self) -> list[Row]:
        """Line N is about validation image N."""
        if not (self.folder / TRUTH).is_file():
            raise UserError(f"{self.origin} has no {TRUTH}. Use ILSVRC2012_devkit_t12.tar.gz.")
        leaves = self._leaves()
        rows = []
        lines = read_text(self.folder / TRUTH, MAX_FILE_BYTES).split()
        for number, line in enumerate(lines, 1):
            entry = leaves.get(as_index(line) or 0)
            if entry is None:
                raise self._damaged(f"entry {number} of {TRUTH} is no id in {META}")
            rows.append(
                Row(line=number, image=f"ILSVRC2012_val_{number:08}", label=entry.split()[0])
            )
        return rows

    def _leaves(self) -> dict[int, str]:
        """Devkit id -> wnid and words. The other synsets are the classes' ancestors."""
        from scipy.io import loadmat

        if (self.folder / META).stat().st_size > _MAX_META_BYTES:
            raise self._damaged(f"{META} is too large")
        try:
            synsets = loadmat(self.folder / META, squeeze_me=True, variable_names=["synsets"])
            return {
                int(synset["ILSVRC2012_ID"]): f"{synset['WNID']} {synset['words']}"
                for synset in synsets["synsets"]
                if synset["num_children"] == 0
            }
        except Exception:  # SciPy raises all kinds on damaged files
            raise self._damaged(f"{META} has no table of ILSVRC2012 synsets") from None

    def _damaged(self, cause: str) -> UserError:
        return UserError(f"{self.origin}: {cause}. Download ILSVRC2012_devkit_t12.tar.gz again.")


@dataclass(frozen=True)
class Given:
    """A staged label file, class list, selection or devkit."""

    origin: str
    content: Devkit | str
    sha256: str
    is_matlab: bool = False  # then `content` is its variables as JSON

    @classmethod
    def read(cls, staged: Path, inside: str | None, encoding: str | None) -> "Given":
        record = Staged.read(staged)
        root = data_root(staged, inside)
        origin = _origin(record, inside)
        if devkit := Devkit.find(origin, root):
            parts = [devkit.folder / name for name in (META, TRUTH)]
            digests = [file_digest(part) for part in parts if part.is_file()]
            return cls(origin, devkit, record.sha256 or value_digest(digests))
        file = _only_file(origin, root, "neither one file nor ImageNet's devkit")
        with file.open("rb") as stream:
            if stream.read(len(_MATLAB)) == _MATLAB:
                return cls(origin, _matlab_as_json(origin, file), file_digest(file), is_matlab=True)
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

    @property
    def file(self) -> TextFile:
        return TextFile.of_text(self.origin, self.text)

    def document(self) -> Any:
        """What it holds if it is JSON, JSON Lines or MATLAB's. None for lines of text."""
        is_json = is_bracketed(self.text) or _BARE_LIST.match(self.text)
        return read_json(self.file) if is_json else None

    def class_list(self, first_label: int | None) -> ClassList:
        if isinstance(self.content, Devkit):
            return self.content.classes()
        return read_class_list(self.origin, self.text, first_label or 0)

    def for_manifest(self) -> dict[str, str]:
        return {"path": self.origin, "sha256": self.sha256}


def read_given(key: str, staged: Mapping[str, Path], settings: Mapping[str, Any]) -> Given:
    """The file of the setting `key`."""
    return Given.read(staged[key], settings[key]["inside"], settings[key]["encoding"])


def _matlab_as_json(origin: str, file: Path) -> str:
    from scipy.io import loadmat, whosmat

    try:
        if file.stat().st_size + sum(prod(shape) for _, shape, _ in whosmat(file)) > MAX_FILE_BYTES:
            raise UserError(
                f"{origin} is too large for a label file. Check that it is the right one."
            )
        variables = loadmat(file, simplify_cells=True)
        own = {name: value for name, value in variables.items() if not name.startswith("__")}
        document = next(iter(own.values())) if len(own) == 1 else own
        return json.dumps(document, default=lambda array: array.tolist())
    except UserError:
        raise
    except Exception:  # SciPy raises all kinds on damaged files
        raise UserError(
            f"{origin} is a MATLAB file that is damaged, or of version 7.3. "
            "Save it with -v7, or as CSV."
        ) from None


def only_file(staged: Path, inside: str | None) -> tuple[str, Path]:
    """A staged location that must be one file, and what messages call it."""
    origin = _origin(Staged.read(staged), inside)
    return origin, _only_file(origin, data_root(staged, inside), "not one file")


def _origin(record: Staged, inside: str | None) -> str:
    return f"{inside} in {record.origin}" if inside else record.origin


def _only_file(origin: str, root: Path, what: str) -> Path:
    if root.is_file():
        return root
    names = sorted(name for name in files_in(root) if not is_junk(name))
    if _SPREADSHEET_PARTS.intersection(names):
        raise UserError(f"{origin} is a workbook. Save the sheet as CSV, and name that.")
    if len(names) != 1:
        texts = [name for name in names if name.lower().endswith((".txt", ".csv", ".tsv"))]
        raise UserError(
            f"{origin} is {what}. Choose a file with `inside`; "
            f"it holds {examples(texts or names, 5) or 'none'}."
        )
    return root / names[0]
