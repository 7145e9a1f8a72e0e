"""Reading a task database: a list of records, or NAS-Bench-201's parallel lists."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.meta.names import NB201_TASK_LIST, NB201_VARIANT
from tensormill.meta.tasks.fields import accuracy, class_ids, number, plain
from tensormill.meta.tasks.table import Tasks
from tensormill.torchfile.reader import load

T = TypeVar("T")
MOST_CLASS_IDS = 200_000_000  # over all records; MetaD2A's database has about 7 million
_RECORD_FIELDS = ("top1", "class", "net", "flops")


@dataclass(frozen=True)
class Database:
    tasks: Tasks
    variant: str  # records or nas-bench-201
    left_out: list[str]  # fields that a split file has no place for
    columns: Mapping[Any, Any]  # NAS-Bench-201's, as they were loaded
    task_list: Sequence[Any] = ()


def read_database(path: Path, origin: str, task_list: Path | None = None) -> Database:
    content = load(path, origin, check=True)
    if isinstance(content, list | tuple):
        return _from_records(content, _Reader(origin))
    if isinstance(content, dict) and {"mean", "std"} <= content.keys():
        raise UserError(f"{origin} is one part of a split. Name the whole database instead.")
    if isinstance(content, dict) and content.keys() & {"acc", "task", "graph", "g"}:
        return _from_columns(content, _Reader(origin), task_list)
    raise UserError(
        f"{origin} is not a task database: that is a list of records with "
        f"{', '.join(_RECORD_FIELDS)}, or a dict of acc, task and graph. Name the right file."
    )


class _Reader:
    def __init__(self, origin: str) -> None:
        self.origin = origin
        self._ids = 0

    def column(self, field: str, values: Any, convert: Callable[[Any], T]) -> list[T]:
        converted = []
        for place, value in enumerate(values):
            try:
                converted.append(convert(value))
            except ValueError as error:
                raise UserError(
                    f"{self.origin}: `{field}` of record {place} {error}. Correct or remove it."
                ) from None
        return converted

    def ids(self, value: Any, first: int = 0) -> Any:
        ids = class_ids(value, first)
        self._ids += len(ids)
        if self._ids > MOST_CLASS_IDS:
            raise UserError(f"{self.origin} has over {MOST_CLASS_IDS:,} class ids. Divide it.")
        return ids

    def lacks(self, what: str, field: str, present: Any) -> UserError:
        keys = examples([str(key) for key in present], 10) if isinstance(present, dict) else ""
        return UserError(
            f"{self.origin}: {what} has no `{field}`{keys and f', only {keys}'}. Add that field."
        )


def _from_records(records: Any, reader: _Reader) -> Database:
    for place, record in enumerate(records):
        for field in _RECORD_FIELDS:
            if not isinstance(record, dict) or record.get(field) is None:
                raise reader.lacks(f"record {place}", field, record)
    top1, classes, net, flops = ([record[key] for record in records] for key in _RECORD_FIELDS)
    tasks = Tasks(
        reader.column("top1", top1, accuracy),
        reader.column("class", classes, reader.ids),
        net,
        reader.column("flops", flops, number),
    )
    others = {key for record in records for key in record} - set(_RECORD_FIELDS)
    return Database(tasks, "records", sorted(map(str, others)), {})


def _from_columns(content: dict[Any, Any], reader: _Reader, task_list: Path | None) -> Database:
    graph = "g" if "g" in content and "graph" not in content else "graph"  # DiffusionNAG's is `g`
    fields = ["acc", "task", graph, *(["flops"] if "flops" in content else [])]
    columns = {}
    for field in fields:
        if field not in content:
            raise reader.lacks("it", field, content)
        [columns[field]] = reader.column(field, [content[field]], plain)
        if not isinstance(columns[field], list | tuple) or len(columns[field]) != len(
            columns["acc"]
        ):
            raise UserError(f"{reader.origin}: `{field}` is not a list as long as `acc`. Mend it.")

    @cache
    def listed() -> Any:
        if task_list is None or not task_list.is_file():
            raise UserError(
                f"{reader.origin} numbers its tasks, and their classes are in {NB201_TASK_LIST}. "
                "Put that file beside it, or name it as `task_list`."
            )
        if not isinstance(lists := plain(load(task_list, check=True)), list | tuple):
            raise UserError(f"{task_list} is not a list of class lists. Name {NB201_TASK_LIST}.")
        return lists

    def ids(task: Any) -> Any:
        if type(task := plain(task)) is int:
            if not 0 <= task < len(listed()):
                raise ValueError(f"is {task}, but the task list has {len(listed()):,} tasks")
            task = listed()[task]
        return reader.ids(task, first=1)

    acc = reader.column("acc", columns["acc"], accuracy)
    flops = reader.column("flops", columns["flops"], number) if "flops" in columns else None
    classes = reader.column("task", columns["task"], ids)
    tasks = Tasks(acc, classes, list(columns[graph]), flops or [None] * len(acc))
    others = sorted(map(str, content.keys() - set(fields) - {"g"}))
    is_numbered = any(type(plain(task)) is int for task in columns["task"])
    return Database(
        tasks, NB201_VARIANT, others, {**content, **columns}, listed() if is_numbered else ()
    )
