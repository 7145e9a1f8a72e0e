"""Tasks as parallel lists, and reading them from a database of either kind."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.meta.names import MAX_CLASSES, NB201_TASK_LIST, NB201_VALID, NB201_VARIANT, Parts
from tensormill.torchfile.reader import load
from tensormill.torchfile.values import Tensor


@dataclass(frozen=True)
class Tasks:
    acc: list[float]  # in percent
    classes: Sequence[NDArray[np.int64]]  # ids from 0
    net: list[Any]
    flops: list[Any]

    def __len__(self) -> int:
        return len(self.acc)

    def rows(self, indexes: Sequence[int]) -> "Tasks":
        return Tasks(
            acc=[self.acc[index] for index in indexes],
            classes=[self.classes[index] for index in indexes],
            net=[self.net[index] for index in indexes],
            flops=[self.flops[index] for index in indexes],
        )

    def spread(self, origin: str) -> tuple[float, float]:
        """The accuracies' mean, and their standard deviation with the n-1 divisor."""
        if len(set(self.acc)) < 2:
            raise UserError(
                f"{origin}: every training record has the same accuracy, so targets cannot be "
                "standardised. Check how the accuracies were recorded, or add records."
            )
        return statistics.mean(self.acc), statistics.stdev(self.acc)

    def as_split_file(self, mean: float, std: float) -> dict[str, Any]:
        # One storage for all: an entry a task would make the file many times slower to open.
        ids = Tensor.of(np.concatenate([np.empty(0, np.int64), *self.classes])).storage
        classes = []
        offset = 0
        for task_ids in self.classes:
            classes.append(Tensor(ids, offset, shape=(len(task_ids),), strides=(1,)))
            offset += len(task_ids)
        return {
            "acc": self.acc,
            "class": classes,
            "net": self.net,
            "flops": self.flops,
            "mean": mean,
            "std": std,
        }


# A record's fields, in the forms that databases hold them. Each raises ValueError with a cause.


def plain(value: Any) -> Any:
    """A tensor or an array as Python's lists and numbers."""
    if isinstance(value, Tensor):
        value = value.array()
    return value.tolist() if isinstance(value, np.ndarray) else value


def number(value: Any) -> float:
    value = plain(value)
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    if type(value) not in (int, float):
        raise ValueError("is not a number")
    if not -1e300 < value < 1e300 or math.isnan(value):
        raise ValueError("is not finite")
    return float(value)


def accuracy(value: Any) -> float:
    percent = number(value)
    if not 0 <= percent <= 100:
        raise ValueError(f"is {percent:g}, outside 0 to 100 percent")
    return percent


def class_ids(value: Any, first: int = 0) -> NDArray[np.int64]:
    """Counted from 0, where the database counts from `first`."""
    if isinstance(value, Tensor):
        value = value.array()
    elif isinstance(value, list | tuple | set) and len(value) <= MAX_CLASSES:
        items = [plain(item) if isinstance(item, Tensor) else item for item in value]
        if all(type(item) is int and abs(item) < 2**62 for item in items):
            value = np.array(sorted(items) if isinstance(value, set) else items, np.int64)
    is_ids = isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.ndim == 1
    if not is_ids or not 0 < len(value) <= MAX_CLASSES:
        raise ValueError(f"is not a list of 1 to {MAX_CLASSES:,} whole class ids")
    ids: NDArray[np.int64] = np.asarray(value, np.int64) - first
    if ids.min() < 0:
        raise ValueError(f"has the id {ids.min() + first}, but ids count from {first}")
    return ids


T = TypeVar("T")
_MAX_CLASS_IDS = 200_000_000  # over all records; MetaD2A's database has about 7 million
_RECORD_FIELDS = ("top1", "class", "net", "flops")


@dataclass(frozen=True)
class TaskDatabase:
    tasks: Tasks
    variant: str  # records or nas-bench-201
    left_out: list[str]  # fields that a split file has no index for
    columns: Mapping[Any, Any]  # NAS-Bench-201's, as they were loaded
    task_list: Sequence[Any] = ()


def read_database(path: Path, origin: str, task_list: Path | None = None) -> TaskDatabase:
    content = load(path, origin, check=True)
    if isinstance(content, list | tuple):
        return _from_records(content, _FieldReader(origin))
    if isinstance(content, dict) and {"mean", "std"} <= content.keys():
        raise UserError(f"{origin} is one part of a split. Name the whole database instead.")
    if isinstance(content, dict) and content.keys() & {"acc", "task", "graph", "g"}:
        return _from_columns(content, _FieldReader(origin), task_list)
    raise UserError(
        f"{origin} is not a task database: that is a list of records with "
        f"{', '.join(_RECORD_FIELDS)}, or a dict of acc, task and graph. Name the right file."
    )


class _FieldReader:
    """Converts a database's fields, and says which record is at fault."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self._ids = 0

    def column(self, field: str, values: Any, convert: Callable[[Any], T]) -> list[T]:
        converted = []
        for index, value in enumerate(values):
            try:
                converted.append(convert(value))
            except ValueError as error:
                raise UserError(
                    f"{self.origin}: `{field}` of record {index} {error}. Correct or remove it."
                ) from None
        return converted

    def ids(self, value: Any, first: int = 0) -> Any:
        ids = class_ids(value, first)
        self._ids += len(ids)
        if self._ids > _MAX_CLASS_IDS:
            raise UserError(f"{self.origin} has over {_MAX_CLASS_IDS:,} class ids. Divide it.")
        return ids

    def lacks(self, what: str, field: str, present: Any) -> UserError:
        others = ""
        if isinstance(present, dict) and present:
            others = f", only {examples([str(key) for key in present], 10)}"
        return UserError(f"{self.origin}: {what} has no `{field}`{others}. Add that field.")


def _from_records(records: Any, reader: _FieldReader) -> TaskDatabase:
    for index, record in enumerate(records):
        for field in _RECORD_FIELDS:
            if not isinstance(record, dict) or record.get(field) is None:
                raise reader.lacks(f"record {index}", field, record)
    columns = {field: [record[field] for record in records] for field in _RECORD_FIELDS}
    tasks = Tasks(
        acc=reader.column("top1", columns["top1"], accuracy),
        classes=reader.column("class", columns["class"], reader.ids),
        net=columns["net"],
        flops=reader.column("flops", columns["flops"], number),
    )
    others = {key for record in records for key in record} - set(_RECORD_FIELDS)
    return TaskDatabase(tasks, variant="records", left_out=sorted(map(str, others)), columns={})


def _from_columns(
    content: dict[Any, Any], reader: _FieldReader, task_list: Path | None
) -> TaskDatabase:
    graph = "g" if "g" in content and "graph" not in content else "graph"  # DiffusionNAG's is `g`
    fields = ["acc", "task", graph]
    if "flops" in content:
        fields.append("flops")
    columns = {}
    for field in fields:
        if field not in content:
            raise reader.lacks("it", field, content)
        [column] = reader.column(field, [content[field]], plain)
        columns[field] = column
        if not isinstance(column, list | tuple) or len(column) != len(columns["acc"]):
            raise UserError(f"{reader.origin}: `{field}` is not a list as long as `acc`. Mend it.")

    @cache
    def class_lists() -> Any:
        return _read_task_list(task_list, reader.origin)

    def ids(task: Any) -> Any:
        """A task is an index in the task list, or else the classes themselves."""
        task = plain(task)
        if type(task) is int:
            if not 0 <= task < len(class_lists()):
                raise ValueError(f"is {task}, but the task list has {len(class_lists()):,} tasks")
            task = class_lists()[task]
        return reader.ids(task, first=1)

    acc = reader.column("acc", columns["acc"], accuracy)
    flops: list[Any] = [None] * len(acc)
    if "flops" in columns:
        flops = reader.column("flops", columns["flops"], number)
    classes = reader.column("task", columns["task"], ids)
    is_numbered = any(type(plain(task)) is int for task in columns["task"])
    return TaskDatabase(
        Tasks(acc, classes, list(columns[graph]), flops),
        variant=NB201_VARIANT,
        left_out=sorted(map(str, content.keys() - set(fields) - {"g"})),
        columns={**content, **columns},
        task_list=class_lists() if is_numbered else (),
    )


def _read_task_list(path: Path | None, database: str) -> Sequence[Any]:
    if path is None or not path.is_file():
        raise UserError(
            f"{database} numbers its tasks, and their classes are in {NB201_TASK_LIST}. "
            "Put that file beside it, or name it as `task_list`."
        )
    lists = plain(load(path, check=True))
    if not isinstance(lists, list | tuple):
        raise UserError(f"{path} is not a list of class lists. Name {NB201_TASK_LIST}.")
    return lists


def read_order(path: Path, origin: str, database: str, count: int) -> Parts:
    """The split in an `_idx.pt` file. It has no test part."""
    order = plain(load(path, origin, check=True))
    if not isinstance(order, list) or not all(
        type(index) is int and 0 <= index < count for index in order
    ):
        raise UserError(f"{origin} is not an order of {database}. Download both again.")
    if len(set(order)) < len(order):
        raise UserError(
            f"{origin} lists a record twice. Remove the file, or set `split`, for a new split."
        )
    return {"train": order[NB201_VALID:], "valid": order[:NB201_VALID]}
