"""The JSON that steps hand to one another. Long lists go a record a line, and are streamed."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

from tensormill.core.atomic import atomic_text

_PARSED_AT_ONCE = 100  # most of the cost of one line is in the call


def write_json(path: Path, document: Mapping[str, Any], durable: bool = True) -> None:
    with atomic_text(path, durable) as file:
        json.dump(document, file, indent=2)
        file.write("\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


class Record:
    """For a dataclass that one step leaves in its folder, as `file_name`, for others to read."""

    file_name: ClassVar[str]

    def write(self, folder: Path) -> None:
        write_json(folder / self.file_name, vars(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**read_json(folder / cls.file_name))


def write_records(path: Path, records: Iterable[Mapping[str, Any]], durable: bool = True) -> int:
    """Returns how many there were."""
    count = 0
    with atomic_text(path, durable) as file:
        for record in records:
            file.write(json.dumps(record) + "\n")
            count += 1
    return count


def read_records(path: Path, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    with path.open("rb") as file:
        lines = islice(file, start, stop)
        while batch := list(islice(lines, _PARSED_AT_ONCE)):
            yield from json.loads(b"[%b]" % b",".join(batch))
