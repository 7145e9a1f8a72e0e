"""The JSON that steps hand to one another. Long lists go a record a line, and are streamed."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from tensormill.core.atomic import atomic_text

_PARSED_AT_ONCE = 100  # most of the cost of one line is in the call


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    with atomic_text(path) as file:
        json.dump(document, file, indent=2)
        file.write("\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_records(path: Path, records: Iterable[Mapping[str, Any]]) -> int:
    """Returns how many there were."""
    count = 0
    with atomic_text(path) as file:
        for record in records:
            file.write(json.dumps(record) + "\n")
            count += 1
    return count


def read_records(path: Path, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    with path.open("rb") as file:
        lines = islice(file, start, stop)
        while batch := list(islice(lines, _PARSED_AT_ONCE)):
            yield from json.loads(b"[%b]" % b",".join(batch))
