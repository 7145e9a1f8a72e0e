"""NAS-Bench-201's files as MetaD2A publishes them, and as its code and DiffusionNAG's open them."""

from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.meta.names import NB201_PREFIX, NB201_TASK_LIST, Part, order_file
from tensormill.meta.tasks.database import Database
from tensormill.meta.tasks.fields import plain
from tensormill.torchfile.reader import load
from tensormill.torchfile.writer import can_save, save

VALID = 400  # their loaders validate on the first so many of the order, and train on the rest

Parts = dict[Part, list[int]]


def read_order(path: Path, origin: str, database: str, count: int) -> Parts:
    """The split in an `_idx.pt` file. It has no test part."""
    order = plain(load(path, origin))
    if not isinstance(order, list) or not all(type(i) is int and 0 <= i < count for i in order):
        raise UserError(f"{origin} is not an order of {database}. Download both again.")
    return {"train": order[VALID:], "valid": order[:VALID]}


def write_published(
    folder: Path, role: str, database: Database, parts: Parts
) -> tuple[dict[str, str], list[str]]:
    """Returns what each file holds, and the lines to show."""
    name, lines = f"{NB201_PREFIX}{role}", []
    content = {key: value for key, value in database.columns.items() if can_save(value)}
    if others := [str(key) for key in database.columns if key not in content]:
        lines.append(
            f"  fields that are not plain data, left out of {name}.pt: {', '.join(others)}"
        )
    tasks, task_list = _numbered(database)
    graphs = database.tasks.net  # MetaD2A reads `graph`, and DiffusionNAG `g`
    content = {"graph": graphs, "g": graphs} | content | {"acc": database.tasks.acc, "task": tasks}
    save(folder / f"{name}.pt", content)
    save(folder / NB201_TASK_LIST, task_list)
    order = [*parts["valid"][:VALID], *parts["train"]]
    save(folder / order_file(name), np.array(order, np.int64))
    if len(parts["valid"]) != VALID:
        lines.append(
            f"  MetaD2A's own loader always validates on {VALID} records, so it will see "
            f"{max(len(order) - VALID, 0):,} train and {min(len(order), VALID)} valid, and no test"
        )
    files = {
        f"{name}.pt": f"{counted(len(tasks), 'task')}, for MetaD2A's and DiffusionNAG's loaders",
        order_file(name): f"their order: {VALID} to validate on, then those to train on",
        NB201_TASK_LIST: "each task's classes, counted from 1",
    }
    return files, lines


def _numbered(database: Database) -> tuple[list[int], list[Any]]:
    """Each record's place in the task list, and that list. It gains any classes given in place."""
    task_list = [plain(classes) for classes in database.task_list]
    tasks = []
    for task, ids in zip(database.columns["task"], database.tasks.classes, strict=True):
        if type(task := plain(task)) is not int:
            task = len(task_list)
            task_list.append((ids + 1).tolist())
        tasks.append(task)
    return tasks, task_list
