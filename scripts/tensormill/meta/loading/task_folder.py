"""Finding a role's tasks in a result folder, or in a data folder of MetaD2A's own."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.meta.names import (
    NB201_PREFIX,
    NB201_TASK_LIST,
    PARTS,
    order_file,
    processed_folder,
    split_file,
)
from tensormill.meta.shuffle import Shares, split
from tensormill.meta.tasks.table import Tasks, read_database, read_order
from tensormill.torchfile.reader import load


@dataclass(frozen=True)
class TaskPart:
    origin: str
    tasks: Tasks  # a split file's fields are checked as they are used, so that it opens quickly
    mean: float
    std: float


class TaskFolder:
    """Never writes: a database with no split files is split in memory."""

    def __init__(self, folder: Path, role: str, database: str | None) -> None:
        self._folder = folder
        self._role = role
        self._parts: dict[str, TaskPart] = {}
        processed = folder / processed_folder(role)
        stems = sorted(path.stem for path in processed.glob("[!.]*.pt"))
        names = [stem.removesuffix("_train") for stem in stems if stem.endswith("_train")]
        whole = [stem for stem in stems if stem.rpartition("_")[2] not in PARTS]
        choices = names or whole
        if database:
            choices = [database]
        if len(choices) > 1 and not (names and _are_alike(folder, role, names)):
            raise UserError(f"{processed} holds {examples(choices)}. Choose one with database=.")
        self._name = choices[0] if choices else f"{NB201_PREFIX}{role}"
        if self._name in names:
            return
        for path in (processed / f"{self._name}.pt", folder / f"{self._name}.pt"):
            if path.is_file():
                self._split_in_memory(path)
                return
        raise UserError(
            f"{folder} has no {split_file(role, database or '*', 'train')}. Give the config a "
            f"`{role}` database, or check is_pred: the predictor's tasks need is_pred=True."
        )

    def part(self, part: str) -> TaskPart:
        if part not in PARTS:
            raise UserError(f"there is no mode '{part}'. Use train, valid or test.")
        if part not in self._parts:
            path = self._folder / split_file(self._role, self._name, part)
            if not path.is_file():
                raise UserError(f"{path} does not exist. The meta target writes all three parts.")
            self._parts[part] = _read_split_file(path)
        return self._parts[part]

    def _split_in_memory(self, path: Path) -> None:
        tasks = read_database(path, str(path), self._folder / NB201_TASK_LIST).tasks
        parts: dict[Any, list[int]]
        order = path.with_name(order_file(path.stem))
        if order.is_file():
            parts = read_order(order, str(order), path.name, len(tasks))
        else:
            what = f"{path} has {counted(len(tasks), 'record')}"
            parts = split(len(tasks), Shares(), what, min_train=2)
            say(f"{path} has no split files, so it is split 70/15/15 in memory, with seed 0.")
        mean, std = tasks.rows(parts["train"]).spread(str(path))
        self._parts = {
            part: TaskPart(str(path), tasks.rows(rows), mean, std) for part, rows in parts.items()
        }


def _are_alike(folder: Path, role: str, databases: list[str]) -> bool:
    """A result has one split under several names. The zips' checksums tell so without reading."""
    checksums = set()
    for name in databases:
        try:
            with zipfile.ZipFile(folder / split_file(role, name, "train")) as archive:
                checksums.add(tuple((entry.CRC, entry.file_size) for entry in archive.infolist()))
        except zipfile.BadZipFile:
            return False
    return len(checksums) == 1


def _read_split_file(path: Path) -> TaskPart:
    content = load(path)
    try:
        acc = content["acc"]
        classes = content["class"]
        net = content["net"]
        tasks = Tasks(acc, classes, net, content.get("flops", [None] * len(acc)))
        if len(acc) == len(classes) == len(net) and content["std"] > 0:
            return TaskPart(str(path), tasks, float(content["mean"]), float(content["std"]))
    except (LookupError, TypeError):
        pass
    raise UserError(
        f"{path} is not a split file: that has equally long lists acc, class and net, a mean, "
        "and a std above 0. Split the database again."
    )
