"""From a task database to its three split files, and the other files that go with it."""

import pickle
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.ownership import work_folder
from tensormill.core.phrases import counted
from tensormill.core.tables import write_table
from tensormill.meta.names import (
    NB201_ARCHITECTURES,
    NB201_PREFIX,
    NB201_TABLES,
    NB201_TASK_LIST,
    NB201_VALID,
    NB201_VARIANT,
    Parts,
    order_file,
    split_file,
)
from tensormill.meta.records import FILES, Piece, read_sizes
from tensormill.meta.requests import SplitTasksRequest
from tensormill.meta.shuffle import Shares, split
from tensormill.meta.tasks.table import TaskDatabase, Tasks, plain, read_database, read_order
from tensormill.sources.sniff import HEAD_BYTES, failed_download
from tensormill.sources.source_files import File, SourceFiles, find, only
from tensormill.torchfile.writer import can_save, save


def split_tasks(request: SplitTasksRequest) -> None:
    with work_folder(request.out, request.fingerprint) as out:
        _split(request, out / FILES).write(out)


def _split(request: SplitTasksRequest, folder: Path) -> Piece:
    file = _database_file(
        find([request.database], [request.inside], request.max_entries), request.role
    )
    name = Path(file.name).stem
    task_list = _neighbour(request, file, NB201_TASK_LIST)
    order = _neighbour(request, file, order_file(name))
    database = read_database(file.path, file.origin, task_list.path if task_list else None)
    tasks = database.tasks
    parts, which_split = _parts(file, len(tasks), order, request.split)
    mean, std = tasks.rows(parts["train"]).spread(file.origin)
    if request.classes:
        _require_features(tasks, read_sizes(request.classes), file.origin)

    counts = {str(part): len(indexes) for part, indexes in parts.items()}
    dealt = ", ".join(f"{count:,} {part}" for part, count in counts.items())
    headline = f"{split_file(request.role, name, '*')}: {dealt}; accuracy {mean:.2f}, std {std:.2f}"
    piece = Piece(
        name=request.role,
        kind="tasks",
        files={},
        lines=[headline, *which_split],
        summary={"database": name, "variant": database.variant, **counts, "mean": mean, "std": std},
        inputs={"path": file.origin, "sha256": file_digest(file.path)},
    )
    try:
        _write_parts(piece, folder, name, tasks, parts)
        if database.variant == NB201_VARIANT:
            _write_published(piece, folder, database, parts)
            tables = [_neighbour(request, file, table) for table in NB201_TABLES]
            _copy_tables(piece, folder, filter(None, tables))
    except pickle.PicklingError:
        raise UserError(
            f"{file.origin}: a record's network is nested too deeply, or is not made of dicts, "
            "lists, numbers, text, tensors and igraph graphs. Save it as those."
        ) from None
    piece.lines.extend(_remarks(request, database))

    if database.variant == NB201_VARIANT and task_list:
        piece.inputs["task_list_sha256"] = file_digest(task_list.path)
    if order and not request.split:
        piece.inputs["order_sha256"] = file_digest(order.path)
        piece.summary["split"] = order.name
    else:
        piece.summary["split"] = asdict(request.split or Shares())
    return piece


def _neighbour(request: SplitTasksRequest, database: File, name: str) -> File | None:
    if name not in request.neighbours:
        return database.neighbour(name)
    inside = request.task_list_inside if name == NB201_TASK_LIST else None
    return find([request.neighbours[name]], [inside], request.max_entries).one(name, "*")


def _remarks(request: SplitTasksRequest, database: TaskDatabase) -> Iterator[str]:
    if database.left_out:
        yield f"  fields that split files do not hold: {', '.join(database.left_out)}"
    if request.classes is None:
        yield "  class ids not checked: `features` has no imgnet32"
    if NB201_TASK_LIST in request.neighbours and not database.task_list:
        yield "  the task list is not used, as the records hold their own classes"
    if max(database.tasks.acc) <= 1:
        yield "  no accuracy is above 1, though the loaders take them as percentages"


def _parts(
    file: File, count: int, order: File | None, shares: Shares | None
) -> tuple[Parts, list[str]]:
    """The published split unless `shares` are given, and lines that say which it is."""
    if shares or not order:
        used = shares or Shares()
        parts = split(count, used, f"{file.origin} has {counted(count, 'record')}", min_train=2)
        line = f"  a new split, with seed {used.seed}"
        if order:
            line += f"; the published one in {order.origin} is not used, as `split` is given"
        elif file.name.startswith(NB201_PREFIX) and not shares:
            line += f", as no {order_file(Path(file.name).stem)} was found beside the database"
        return parts, [line]
    parts = read_order(order.path, order.origin, file.origin, count) | {"test": []}
    listed = [*parts["valid"], *parts["train"]]
    if len(parts["train"]) < 2:
        raise UserError(
            f"{order.origin} lists {counted(len(listed), 'record')}, and its first {NB201_VALID} "
            "are for validation, so too few are left to train on. Remove it, or set `split` for a "
            "new split."
        )
    lines = [f"  the published split is kept, from {order.origin}; set `split` for a new one"]
    if len(listed) < count:
        lines.append(f"  it leaves out {counted(count - len(listed), 'record')}")
    return parts, lines


def _write_parts(piece: Piece, folder: Path, name: str, tasks: Tasks, parts: Parts) -> None:
    """As the two functions below, it notes its files and remarks in `piece`."""
    role = piece.name
    mean, std = tasks.rows(parts["train"]).spread(name)
    rows = []
    for part, records in parts.items():
        path = split_file(role, name, part)
        save(folder / path, tasks.rows(records).as_split_file(mean, std))
        piece.files[path] = counted(len(records), "task")
        rows += [(record, part, row) for row, record in enumerate(records)]
    write_table(folder / role / "split.tsv", ("record", "part", "row"), sorted(rows))
    piece.files[f"{role}/split.tsv"] = "where each record of the database went"


def _copy_tables(piece: Piece, folder: Path, tables: Iterable[File]) -> None:
    """As they are: nothing here reads them."""
    for table in tables:
        with table.path.open("rb") as source:
            cause = failed_download(source.read(HEAD_BYTES))
        if cause:
            piece.lines.append(f"  not copied: {table.origin} {cause}")
            continue
        require_room(folder, table.path.stat().st_size, f"Copying {table.origin}")
        shutil.copyfile(table.path, folder / table.name)
        piece.files[table.name] = "a copy of the file beside the database"
    if NB201_ARCHITECTURES not in piece.files:
        piece.lines.append(
            f"  MetaD2A's predictor and generator need {NB201_ARCHITECTURES} too: put it beside "
            "the database, and it is copied here"
        )


def _database_file(found: SourceFiles, role: str) -> File:
    if len(found.files) == 1:
        return found.files[0]
    nb201 = f"{NB201_PREFIX}{role}.pt"
    if found.named(nb201):
        return found.one(nb201)
    companions = {NB201_TASK_LIST, *NB201_TABLES}
    companions.update(order_file(file.path.stem) for file in found.files)
    candidates = [file for file in found.named("*.pt") if file.name not in companions]
    if not candidates:
        raise UserError(f"{found.origin} holds no .pt file. Name the task database.")
    return only(candidates, found.origin)


def _require_features(tasks: Tasks, class_sizes: list[int], origin: str) -> None:
    present = np.array([*class_sizes, 0]) > 0  # the last stands for all ids past the end
    for index, ids in enumerate(tasks.classes):
        missing = ids[~present[np.minimum(ids, len(class_sizes))]]
        if len(missing):
            raise UserError(
                f"{origin}: record {index} uses class {missing[0]} (counting from 0), which has "
                f"no features: imgnet32 has images in {present.sum():,} of {len(class_sizes):,} "
                "classes. Give it the whole dataset, or remove the record."
            )


def _write_published(piece: Piece, folder: Path, database: TaskDatabase, parts: Parts) -> None:
    """NAS-Bench-201's files as MetaD2A publishes them, which its code and DiffusionNAG's open."""
    name = f"{NB201_PREFIX}{piece.name}"
    columns = {key: value for key, value in database.columns.items() if can_save(value)}
    others = [str(key) for key in database.columns if key not in columns]
    if others:
        piece.lines.append(
            f"  fields that are not plain data, left out of {name}.pt: {', '.join(others)}"
        )
    tasks, task_list = _numbered(database)
    graphs = database.tasks.net  # MetaD2A reads `graph`, and DiffusionNAG `g`
    content = {"graph": graphs, "g": graphs} | columns | {"acc": database.tasks.acc, "task": tasks}
    save(folder / f"{name}.pt", content)
    save(folder / NB201_TASK_LIST, task_list)
    order = parts["valid"][:NB201_VALID] + parts["train"]
    save(folder / order_file(name), np.array(order, np.int64))
    if len(parts["valid"]) != NB201_VALID:
        valid = min(len(order), NB201_VALID)
        piece.lines.append(
            f"  MetaD2A's own loader always validates on {NB201_VALID} records, so it will "
            f"see {len(order) - valid:,} train and {valid} valid, and no test"
        )
    count = counted(len(tasks), "task")
    piece.files[f"{name}.pt"] = f"{count}, for MetaD2A's and DiffusionNAG's loaders"
    piece.files[order_file(name)] = (
        f"their order: {NB201_VALID} to validate on, then those to train on"
    )
    piece.files[NB201_TASK_LIST] = "each task's classes, counted from 1"


def _numbered(database: TaskDatabase) -> tuple[list[int], list[Any]]:
    """Each record's index in the task list, and that list, which gains records' own classes."""
    task_list = [plain(classes) for classes in database.task_list]
    tasks = []
    for task, ids in zip(database.columns["task"], database.tasks.classes, strict=True):
        task = plain(task)
        if type(task) is not int:
            task = len(task_list)
            task_list.append((ids + 1).tolist())
        tasks.append(task)
    return tasks, task_list
