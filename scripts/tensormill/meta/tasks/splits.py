"""From a task database to its three split files, and the other files that go with it."""

import pickle
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np

from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import write_table
from tensormill.meta.names import (
    NB201_PREFIX,
    NB201_TABLES,
    NB201_TASK_LIST,
    NB201_VARIANT,
    order_file,
    split_file,
)
from tensormill.meta.piece import FILES, Piece
from tensormill.meta.shuffle import Shares, split
from tensormill.meta.tasks.database import Database, read_database
from tensormill.meta.tasks.published import VALID, Parts, read_order, write_published
from tensormill.meta.tasks.table import Tasks
from tensormill.sources.sniff import HEAD_BYTES, failed_download
from tensormill.sources.source_files import File, SourceFiles, only
from tensormill.torchfile.writer import save


def split_database(
    found: SourceFiles,
    beside: Mapping[str, File],
    out: Path,
    role: str,
    shares: Shares | None,
    class_sizes: list[int] | None,
) -> None:
    """`beside` holds, by name, the database's neighbours that were staged apart from it.

    `class_sizes` are those of the set that the class ids count in, if it is configured.
    """
    file = _database_file(found, role)
    name = Path(file.name).stem

    def neighbour(name: str) -> File | None:
        return beside.get(name) or file.neighbour(name)

    listed, order = neighbour(NB201_TASK_LIST), neighbour(order_file(name))
    database = read_database(file.path, file.origin, listed.path if listed else None)
    tasks = database.tasks
    parts, how = _parts(file, len(tasks), order, shares)
    mean, std = tasks.rows(parts["train"]).spread(file.origin)
    if class_sizes is not None:
        _require_features(tasks, class_sizes, file.origin)

    counts = {str(part): len(places) for part, places in parts.items()}
    dealt = ", ".join(f"{count:,} {part}" for part, count in counts.items())
    lines = [f"{split_file(role, name, '*')}: {dealt}; accuracy {mean:.2f}, std {std:.2f}", *how]
    try:
        files = _write_parts(out / FILES, role, name, database, parts)
        if database.variant == NB201_VARIANT:
            published, remarks = write_published(out / FILES, role, database, parts)
            tables, notes = _copy_tables(map(neighbour, NB201_TABLES), out / FILES)
            files, lines = files | published | tables, lines + remarks + notes
    except pickle.PicklingError:
        raise UserError(
            f"{file.origin}: a record's network is nested too deeply, or is not made of dicts, "
            "lists, numbers, text, tensors and igraph graphs. Save it as those."
        ) from None
    if database.left_out:
        lines.append(f"  fields that split files do not hold: {', '.join(database.left_out)}")
    if class_sizes is None:
        lines.append("  class ids not checked: `features` has no imgnet32")
    if max(tasks.acc) <= 1:
        lines.append("  no accuracy is above 1, though the loaders take them as percentages")

    inputs = {"path": file.origin, "sha256": file_digest(file.path)}
    if database.variant == NB201_VARIANT and listed:
        inputs["task_list_sha256"] = file_digest(listed.path)
    summary = {"database": name, "variant": database.variant, **counts, "mean": mean, "std": std}
    if order and not shares:
        inputs["order_sha256"], summary["split"] = file_digest(order.path), order.name
    else:
        summary["split"] = asdict(shares or Shares())
    Piece(name=role, kind="tasks", files=files, lines=lines, summary=summary, inputs=inputs).write(
        out
    )


def _parts(
    file: File, count: int, order: File | None, shares: Shares | None
) -> tuple[Parts, list[str]]:
    """The published split unless `shares` are given, and lines that say which it is."""
    if shares or not order:
        used = shares or Shares()
        parts = split(count, used, f"{file.origin} has {counted(count, 'record')}", 2)
        line = f"  a new split, with seed {used.seed}"
        if order:
            line += f"; the published one in {order.origin} is not used, as `split` is given"
        elif file.name.startswith(NB201_PREFIX) and not shares:
            line += f", as no {order_file(Path(file.name).stem)} was found beside the database"
        return parts, [line]
    remedy = "Remove it, or set `split` for a new split."
    parts = read_order(order.path, order.origin, file.origin, count) | {"test": []}
    listed = [*parts["valid"], *parts["train"]]
    if len(set(listed)) < len(listed):
        raise UserError(f"{order.origin} lists a record twice. {remedy}")
    if len(parts["train"]) < 2:
        raise UserError(
            f"{order.origin} lists {counted(len(listed), 'record')}, and its first {VALID} are for "
            f"validation, so too few are left to train on. {remedy}"
        )
    lines = [f"  the published split is kept, from {order.origin}; set `split` for a new one"]
    if len(listed) < count:
        lines.append(f"  it leaves out {counted(count - len(listed), 'record')}")
    return parts, lines


def _write_parts(
    folder: Path, role: str, name: str, database: Database, parts: Parts
) -> dict[str, str]:
    spread = database.tasks.rows(parts["train"]).spread(name)
    files = {}
    for part, places in parts.items():
        files[path := split_file(role, name, part)] = counted(len(places), "task")
        save(folder / path, database.tasks.rows(places).as_split_file(*spread))
    rows = sorted((i, part, row) for part, places in parts.items() for row, i in enumerate(places))
    write_table(folder / role / "split.tsv", ("record", "part", "row"), rows)
    return files | {f"{role}/split.tsv": "where each record of the database went"}


def _copy_tables(tables: Iterable[File | None], folder: Path) -> tuple[dict[str, str], list[str]]:
    """As they are: nothing here reads them."""
    files, lines = {}, []
    for table in filter(None, tables):
        with table.path.open("rb") as source:
            if cause := failed_download(source.read(HEAD_BYTES)):
                lines.append(f"  not copied: {table.origin} {cause}")
                continue
        require_room(folder, table.path.stat().st_size, f"Copying {table.origin}")
        shutil.copyfile(table.path, folder / table.name)
        files[table.name] = "a copy of the file beside the database"
    if NB201_TABLES[0] not in files:
        lines.append(
            f"  MetaD2A's predictor and generator need {NB201_TABLES[0]} too: put it beside the "
            "database, and it is copied here"
        )
    return files, lines


def _database_file(found: SourceFiles, role: str) -> File:
    if len(found.files) == 1:
        return found.files[0]
    if found.named(nb201 := f"{NB201_PREFIX}{role}.pt"):
        return found.one(nb201)
    companions = (NB201_TASK_LIST, *NB201_TABLES, *(order_file(f.path.stem) for f in found.files))
    candidates = [file for file in found.named("*.pt") if file.name not in companions]
    if not candidates:
        raise UserError(f"{found.origin} holds no .pt file. Name the task database.")
    return only(candidates, found.origin)


def _require_features(tasks: Tasks, class_sizes: list[int], origin: str) -> None:
    present = np.array([*class_sizes, 0]) > 0
    for place, ids in enumerate(tasks.classes):
        if len(missing := ids[~present[np.minimum(ids, len(class_sizes))]]):
            raise UserError(
                f"{origin}: record {place} uses class {missing[0]} (counting from 0), which has "
                f"no features: imgnet32 has images in {present.sum():,} of {len(class_sizes):,} "
                "classes. Give it the whole dataset, or remove the record."
            )
