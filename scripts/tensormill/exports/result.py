"""The one reader of an export's result. It needs only the documented files."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.tables import path_of_cell, read_table
from tensormill.exports.ledger import tensor_path
from tensormill.exports.lists import BIN, SAMPLES_TABLE


class Sample(NamedTuple):
    stem: str
    source: str
    label: int | None
    source_sha256: str
    notes: str
    shapes: tuple[tuple[int, ...], ...]  # one for each input


class Export:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder)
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
            )
            for row in self.rows()
        ]

    def rows(self) -> Iterator[dict[str, str]]:
        """Of samples.tsv, for the columns that a kind of sample adds."""
        self._checked(SAMPLES_TABLE)
        return read_table(self.folder / SAMPLES_TABLE)

    @cached_property
    def identity(self) -> str:
        """Of the tensors and their labels, so that a proof can say which it is about."""
        return value_digest([self.manifest.outputs[SAMPLES_TABLE], *self._digests()])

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

    def _digests(self) -> Iterator[str]:
        outputs = self.manifest.outputs
        return (outputs[self.file(one, name)] for one in self.samples for name in self.dtypes)

    def _shapes(self, row: dict[str, str]) -> tuple[tuple[int, ...], ...]:
        return tuple(map(tuple, json.loads(row["shapes"]).values()))

    def _checked(self, name: str) -> bytes:
        data = (self.folder / name).read_bytes()
        if hashlib.sha256(data).hexdigest() != self.manifest.outputs[name]:
            raise UserError(
                f"{self.folder / name} has changed since the export. Delete it and export again."
            )
        return data


def seeded(samples: Sequence[Sample], count: int | None, seed: int = 0) -> list[Sample]:
    """The same choice on every machine, in the samples' own order. None takes them all."""
    ranks = sorted(range(len(samples)), key=lambda i: value_digest([seed, samples[i].source]))
    return [samples[place] for place in sorted(ranks[:count])]
