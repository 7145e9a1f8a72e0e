"""Parquet files with a column of samples, as Hugging Face publishes datasets."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.image_io.formats import image_suffix
from tensormill.packed.features import class_names
from tensormill.packed.raw_set import FileRow, malformed
from tensormill.sources.clip_formats import format_of_bytes
from tensormill.sources.sniff import HEAD_BYTES, failed_download
from tensormill.sources.source_files import File
from tensormill.sources.unpack import Budget

_MAX_NAME_BYTES = 200
_SHARD = re.compile(r"(.*?)[-_.]?(\d+(?:-of-\d+)?(?:-[0-9a-f]{8,}.*)?)?")
_WITHHELD = -1  # the label of every row of a test set


def split_and_shard(file: File) -> tuple[str, str]:
    """data/validation-00001-of-00014.parquet gives data/validation and 00001-of-00014."""
    folder, stem = posixpath.split(posixpath.splitext(file.inside)[0])
    split, shard = _SHARD.fullmatch(stem).groups("")  # type: ignore[union-attr]
    return posixpath.join(folder, split).strip("/"), shard


class ParquetRows(ABC):
    """Each row holds a sample's file in one column, and perhaps its labels in others."""

    content: ClassVar[str]  # of that column, in messages
    noun: ClassVar[str]
    usual_columns: ClassVar[tuple[str, ...]]
    rows_at_once: ClassVar[int]

    def __init__(self, file: File, budget: Budget) -> None:
        import pyarrow
        import pyarrow.parquet

        self._file = file
        self._errors = (pyarrow.ArrowException, OSError, UnicodeError)
        with file.path.open("rb") as stream:
            if cause := failed_download(stream.read(HEAD_BYTES)):
                raise UserError(f"{file.origin} {cause}")
        try:
            self._parquet = pyarrow.parquet.ParquetFile(file.path, page_checksum_verification=True)
            schema = self._parquet.schema_arrow
            metadata = self._parquet.metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
        except self._errors:
            raise malformed(file, "it is cut short, or is no Parquet file") from None
        budget.check(metadata.num_rows, size)
        self._column = self._sample_column(schema)
        self._others = [field.name for field in schema if _may_be_label(field.type)]
        self.class_names = class_names(schema.metadata or {})

    @abstractmethod
    def file_name(self, given: str, row: int, data: bytes) -> str:
        """The sample's own name where it has one, since label files go by that."""

    def holds_samples(self, kind: Any) -> bool:
        return holds_bytes(kind)

    def file_bytes(self, cell: Mapping[str, Any]) -> bytes:
        return cell.get("bytes") or b""  # an empty file is rejected aloud

    def malformed(self, cause: str) -> UserError:
        return malformed(self._file, cause)

    def _sample_column(self, schema: Any) -> str:
        columns: list[str] = [field.name for field in schema if self.holds_samples(field.type)]
        if not columns:
            raise UserError(
                f"{self._file.origin} has no column of {self.content}, only "
                f"{examples(schema.names, 8)}. If it holds sentences, list it under `texts`."
            )
        columns.sort(key=lambda name: name.lower() not in self.usual_columns)
        if len(columns) > 1:
            others = examples(columns[1:])
            say(f"{self._file.origin}: took the {self.noun}s in {columns[0]}, not {others}")
        return columns[0]

    def __iter__(self) -> Iterator[FileRow]:
        names: set[str] = set()
        try:
            batches = self._parquet.iter_batches(
                self.rows_at_once, columns=[self._column, *self._others], use_threads=False
            )
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                cell = row.pop(self._column)
                cell = cell if isinstance(cell, dict) else {"bytes": cell}
                data = self.file_bytes(cell)
                name = self.file_name(_base_name(cell.get("path")), number, data)
                while name in names:
                    name = f"{number:06}_{name}"
                names.add(name)
                withheld = {key: None for key in self.class_names if row.get(key) == _WITHHELD}
                yield FileRow(name, data, row | withheld)
        except self._errors as error:
            raise self.malformed(f"it is damaged ({str(error).strip()[:80]})") from None


class ParquetImages(ParquetRows):
    content = "image bytes"
    noun = "image"
    usual_columns = ("image", "img", "jpg", "pixel_values")
    rows_at_once = 64

    def file_name(self, given: str, row: int, data: bytes) -> str:
        if format_of_bytes(data):
            raise UserError(
                f"{self._file.origin} holds clips. Use the `audio` section, or `--kind audio`."
            )
        if image_suffix(given):
            return given
        return f"{row:06}.png" if data.startswith(b"\x89PNG") else f"{row:06}.jpg"


def _base_name(path: object) -> str:
    """Empty if it is no name for a file."""
    name = re.split(r"[/\\]|::", path)[-1] if isinstance(path, str) else ""
    is_usable = name.isprintable() and len(name.encode()) < _MAX_NAME_BYTES
    return name if is_usable and not name.startswith(".") else ""


def holds_bytes(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return bool(types.is_binary(kind) or types.is_large_binary(kind))


def _may_be_label(kind: Any) -> bool:
    from pyarrow import types

    if types.is_list(kind) or types.is_large_list(kind) or types.is_dictionary(kind):
        kind = kind.value_type
    tests = (types.is_integer, types.is_boolean, types.is_string, types.is_large_string)
    return any(test(kind) for test in tests)
