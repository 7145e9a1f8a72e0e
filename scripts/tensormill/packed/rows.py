"""Files whose rows are samples: each row becomes a file, and a line in a table of labels."""

import io
import os
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.core.records import write_records
from tensormill.packed.formats import ARRAY_FORMATS, RawFormat
from tensormill.packed.parquet import ParquetRows, split_and_shard
from tensormill.packed.raw_set import Choices, FileRow, RawSet
from tensormill.sources.sniff import is_parquet_name
from tensormill.sources.source_files import File, SourceFiles
from tensormill.sources.unpack import Budget, blaming


@dataclass(frozen=True)
class _RowRange:
    """The rows that go into one folder."""

    split: str
    shard: str
    files: list[File]
    rows: Iterable[FileRow]
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by column


def has_rows(found: SourceFiles) -> bool:
    is_known = any(known.is_in(found) for known in ARRAY_FORMATS.values())
    return is_known or any(is_parquet_name(file.name) for file in found.files)


def open_rows(
    found: SourceFiles, out: Path, table: Path, budget: Budget, parquet: type[ParquetRows]
) -> tuple[list[File], list[str]]:
    """Returns the files that were read, and the splits, each of which is a folder in `out`.

    The table has a record {"names": ...} for each file, and then {"file": ..., "values": ...}
    for each of its rows.
    """
    used: list[File] = []
    splits: dict[str, None] = {}
    progress = Progress(f"unpack {found.origin}", f"{parquet.noun}s")

    def records(piece: _RowRange) -> Iterator[dict[str, Any]]:
        used.extend(piece.files)
        splits[piece.split] = None
        folder = out / piece.split / piece.shard
        if folder.exists():
            raise UserError(f"{found.origin} has two files called {piece.files[0].name}. Drop one.")
        folder.mkdir(FOLDER_MODE, parents=True)
        yield {"names": piece.class_names}
        for row in piece.rows:
            budget.spend(len(row.data))
            (folder / row.name).write_bytes(row.data)
            progress.advance()
            yield {"file": posixpath.join(piece.split, piece.shard, row.name), "values": row.values}

    before = budget.entries
    with blaming(found.origin):
        pieces = _pieces(found, budget, parquet)
        write_records(table, chain.from_iterable(map(records, pieces)))
    say(f"{found.origin}: unpacked {counted(budget.entries - before, parquet.noun)}")
    return used, list(splits)


def _pieces(found: SourceFiles, budget: Budget, parquet: type[ParquetRows]) -> Iterator[_RowRange]:
    if files := [file for file in found.files if is_parquet_name(file.name)]:
        splits_and_shards = list(map(split_and_shard, files))
        shared = os.path.commonpath([posixpath.dirname(split) for split, _ in splits_and_shards])
        for file, (split, shard) in zip(files, splits_and_shards, strict=True):
            rows = parquet(file, budget)
            split = split.removeprefix(shared).strip("/") or "rows"
            yield _RowRange(split, shard or "0", [file], rows, rows.class_names)
        return
    present = [name for name, known in ARRAY_FORMATS.items() if known.is_in(found)]
    if len(present) > 1:
        raise UserError(
            f"{found.origin} holds several datasets: {examples(present, 5)}. "
            "Name the folder or the archive of one."
        )
    yield from _array_pieces(found, ARRAY_FORMATS[present[0]])


def _array_pieces(found: SourceFiles, known: RawFormat) -> Iterator[_RowRange]:
    for part, pattern in known.parts.items():
        if files := found.named(pattern):
            raw = known.read(found, Choices(part))
            levels = {"label": raw}
            if raw.level:
                levels["coarse"] = known.read(found, Choices(part, "coarse"))
            for note in raw.notes:
                say(f"{found.origin}: {part} is {note}")
            names = {column: list(level.class_names) for column, level in levels.items()}
            files += found.named("meta") + found.named("batches.meta")
            yield _RowRange(part, "", files, _as_pngs(levels), names)


def _as_pngs(levels: dict[str, RawSet]) -> Iterator[FileRow]:
    from PIL import Image

    numbers = count()
    for batches in zip(*(level.batches for level in levels.values()), strict=True):
        for index, planes in enumerate(batches[0].pixels):
            image = Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
            data = io.BytesIO()
            image.save(data, "PNG", compress_level=1)
            labels = (int(batch.labels[index]) for batch in batches)
            values = dict(zip(levels, labels, strict=True))
            yield FileRow(f"{next(numbers):06}.png", data.getvalue(), values)
