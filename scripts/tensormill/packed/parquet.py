"""Parquet files with a column of image bytes, as Hugging Face publishes datasets."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.image_io.formats import image_suffix
from tensormill.packed.features import class_names
from tensormill.packed.raw_set import ImageRow, malformed
from tensormill.sources.sniff import HEAD_BYTES, failed_download
from tensormill.sources.source_files import File
from tensormill.sources.unpack import Budget

_ROWS_AT_ONCE = 64
_MAX_NAME_BYTES = 200
_SHARD = re.compile(r"(.*?)[-_.]?(\d+(?:-of-\d+)?(?:-[0-9a-f]{8,}.*)?)?")
_WITHHELD = -1  # the label of every row of a test set


def split_and_shard(file: File) -> tuple[str, str]:
    """data/validation-00001-of-00014.parquet gives data/validation and 00001-of-00014."""
    folder, stem = posixpath.split(posixpath.splitext(file.inside)[0])
    split, shard = _SHARD.fullmatch(stem).groups("")  # type: ignore[union-attr]
    return posixpath.join(folder, split).strip("/"), shard


class ParquetImages:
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
        self._image = self._image_column(schema)
        self._others = [field.name for field in schema if _may_be_label(field.type)]
        self.class_names = class_names(schema.metadata or {})

    def _image_column(self, schema: Any) -> str:
        columns: list[str] = [field.name for field in schema if _holds_bytes(field.type)]
        if not columns:
            raise UserError(
                f"{self._file.origin} has no column of image bytes, only "
                f"{examples(schema.names, 8)}. If it holds sentences, list it under `texts`."
            )
        columns.sort(key=lambda name: name.lower() not in ("image", "img", "jpg", "pixel_values"))
        if len(columns) > 1:
            say(
                f"{self._file.origin}: took the images in {columns[0]}, not {examples(columns[1:])}"
            )
        return columns[0]

    def __iter__(self) -> Iterator[ImageRow]:
        names: set[str] = set()
        try:
            batches = self._parquet.iter_batches(
                _ROWS_AT_ONCE, columns=[self._image, *self._others], use_threads=False
            )
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                image = row.pop(self._image)
                image = image if isinstance(image, dict) else {"bytes": image}
                data = image["bytes"] or b""  # an empty file is rejected aloud
                name = _file_name(image.get("path"), number, data, names)
                names.add(name)
                withheld = {key: None for key in self.class_names if row.get(key) == _WITHHELD}
                yield ImageRow(name, data, row | withheld)
        except self._errors as error:
            raise malformed(self._file, f"it is damaged ({str(error).strip()[:80]})") from None


def _file_name(path: object, row: int, data: bytes, taken: set[str]) -> str:
    """The image's own name where it has one, since label files go by that."""
    name = re.split(r"[/\\]|::", path)[-1] if isinstance(path, str) else ""
    is_usable = name.isprintable() and len(name.encode()) < _MAX_NAME_BYTES
    if not (is_usable and image_suffix(name)) or name.startswith("."):
        name = f"{row:06}.png" if data.startswith(b"\x89PNG") else f"{row:06}.jpg"
    while name in taken:
        name = f"{row:06}_{name}"
    return name


def _holds_bytes(kind: Any) -> bool:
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
