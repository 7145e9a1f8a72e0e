"""The one reader of an export's result. It needs only the documented files."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from heapq import nsmallest
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.tables import path_of_cell, read_table
from tensormill.exports.ledger import tensor_path
from tensormill.exports.lists import BIN, SAMPLES_TABLE, TEXTS, TOKENS


class Sample(NamedTuple):
    stem: str
    source: str
    label: int | None
    source_sha256: str
    notes: str
    shapes: tuple[tuple[int, ...], ...]  # one for each input
    labels: tuple[int, ...] = ()  # all that are right, of which `label` is the first


class Original(NamedTuple):
    """An image, a text or a clip."""

    source: str
    label: int | None
    rows: range  # its places in `samples`: one, or one for each window


class Export:
    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        self.folder = folder
        self.manifest = manifest or Manifest.read(folder)
        if SAMPLES_TABLE not in self.manifest.outputs:
            raise UserError(f"{folder} is a result of `{self.manifest.stage}`. Name an export.")

    @cached_property
    def dtypes(self) -> dict[str, str]:
        """By the names of the inputs."""
        summary = self.manifest.summary
        return dict(summary.get("tensors") or {"input": summary["tensor"]["dtype"]})

    @cached_property
    def samples(self) -> list[Sample]:
        return [
            Sample(
                stem=row["bin"].removesuffix(".bin"),
                source=path_of_cell(row["source"]),
                label=int(row["label"]) if row["label"] else None,
                source_sha256=row["source_sha256"],
                notes=row["notes"],
                shapes=self._shapes(row),
                labels=tuple(map(int, (row.get("labels") or row["label"]).split())),
            )
            for row in self.rows()
        ]

    @cached_property
    def originals(self) -> list[Original]:
        found, start = [], 0
        for (source, label), rows in groupby(self.samples, lambda one: (one.source, one.label)):
            found.append(Original(source, label, range(start, start := start + len([*rows]))))
        return found

    @cached_property
    def texts(self) -> list[dict[str, Any]]:
        """For each of `originals`, if it has words or a transcript. Else empty."""
        return list(map(json.loads, self._lines(TEXTS)))

    @cached_property
    def tokens(self) -> list[dict[str, Any]]:
        """For each of `samples`: where its tokens lie in its text, if a task needs that."""
        return list(map(json.loads, self._lines(TOKENS)))

    def __str__(self) -> str:
        shapes = zip(*(one.shapes for one in self.samples), strict=True)
        return tensors_in_words(self.dtypes, dict(zip(self.dtypes, map(set, shapes), strict=True)))

    def rows(self, table: str = SAMPLES_TABLE) -> Iterator[dict[str, str]]:
        """Of samples.tsv, for the columns that a kind of sample adds, or of another table."""
        self._checked(table)
        return read_table(self.folder / table)

    @cached_property
    def identity(self) -> str:
        """Of the tensors and their labels, so that a proof can say which it is about."""
        outputs = self.manifest.outputs
        tables = [outputs[name] for name in (SAMPLES_TABLE, TEXTS) if name in outputs]
        return value_digest([*tables, *self._digests()])

    @cached_property
    def tensors_digest(self) -> str:
        """Of the tensors alone, in their order."""
        return value_digest(list(self._digests()))

    def tensors(self, sample: Sample) -> dict[str, NDArray[Any]]:
        """By the names of the inputs. Each is checked against the manifest."""
        return {
            name: np.frombuffer(self._checked(self.file(sample, name)), dtype).reshape(shape)
            for (name, dtype), shape in zip(self.dtypes.items(), sample.shapes, strict=True)
        }

    def file(self, sample: Sample, name: str = "") -> str:
        """The path, inside the result, of the input `name` or of the only one."""
        return f"{BIN}/{tensor_path(sample.stem, name, len(self.dtypes))}"

    def _lines(self, name: str) -> list[bytes]:
        return self._checked(name).splitlines() if name in self.manifest.outputs else []

    def _digests(self) -> Iterator[str]:
        outputs = self.manifest.outputs
        return (outputs[self.file(one, name)] for one in self.samples for name in self.dtypes)

    def _shapes(self, row: dict[str, str]) -> tuple[tuple[int, ...], ...]:
        return _parsed_shapes(row["shapes"])

    def _checked(self, name: str) -> bytes:
        data = (self.folder / name).read_bytes()
        if hashlib.sha256(data).hexdigest() != self.manifest.outputs[name]:
            raise UserError(
                f"{self.folder / name} has changed since the export. Delete it and export again."
            )
        return data


@lru_cache(1024)
def _parsed_shapes(cell: str) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, json.loads(cell).values()))


def tensors_in_words(dtypes: Mapping[str, str], shapes: Mapping[str, set[tuple[int, ...]]]) -> str:
    """Such as "input_ids int64 128, attention_mask int64 128". N is a side that varies."""

    def described(name: str) -> str:
        sides = (set(one) for one in zip_longest(*shapes[name]))
        shape = "x".join(str(*one) if len(one) == 1 else "N" for one in sides)
        return f"{name} {dtypes[name]} {shape}".strip()

    return ", ".join(map(described, dtypes))


def seeded(samples: Sequence[Sample], count: int | None, seed: int = 0) -> list[Sample]:
    """The same choice on every machine, in the samples' own order. None takes them all."""
    if count is None:
        return list(samples)
    first = nsmallest(count, range(len(samples)), lambda i: value_digest([seed, samples[i].source]))
    return [samples[place] for place in sorted(first)]
