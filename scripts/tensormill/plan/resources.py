"""What a job asks a cluster for. docs/clusters.md has the measurements behind the figures."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensormill.core.records import read_json

Size = Callable[[Any, Any], float]  # of a job's work, from its wildcards and inputs
Amount = float | Size
_BYTES_A_SAMPLE = 100  # its line in a manifest, which at full size is too slow to parse here


def needs(memory_mb: Amount, minutes: Amount) -> dict[str, Callable[[Any, Any, int], int]]:
    """For `resources: **needs(...)`. Each retry asks for twice as much as the try before."""
    return {"mem_mb": _doubling(memory_mb), "runtime": _doubling(minutes)}


def growing(base: float, each: Amount, size: Size) -> Size:
    """`base`, and `each` for every unit of `size`.

    Snakemake asks again when it submits the job, by which time the inputs exist. Until then, as
    under -n, what is missing counts as nothing.
    """

    def amount(wildcards: Any, inputs: Any) -> float:
        with suppress(FileNotFoundError):
            return base + _value(each, wildcards, inputs) * size(wildcards, inputs)
        return base

    return amount


def millions(name: str, record: str = "listing.json", key: str = "count") -> Size:
    """Of samples, as a small JSON file in the input `name` counts them."""
    return lambda _, inputs: float(read_json(Path(inputs[name], record))[key]) / 1e6


def gigabytes(name: str) -> Size:
    """Of the input `name`. Only for files, and for folders of few files."""

    def size(_: Any, inputs: Any) -> float:
        paths = [inputs[name]] if isinstance(inputs[name], str) else inputs[name]
        return sum(map(_bytes_in, paths)) / 1e9

    return size


def exported(name: str) -> Size:
    """Millions of samples, going by the size of the manifests that the input `name` names."""
    return lambda wildcards, inputs: gigabytes(name)(wildcards, inputs) * 1000 / _BYTES_A_SAMPLE


def a_shard(size: Size) -> Size:
    return lambda wildcards, inputs: size(wildcards, inputs) / int(wildcards.shards)


def planned(function: Callable[..., float]) -> Size:
    """A method of a plan, which takes the job's wildcards by name."""
    return lambda wildcards, _: function(**dict(wildcards.items()))


def _value(amount: Amount, wildcards: Any, inputs: Any) -> float:
    return amount(wildcards, inputs) if callable(amount) else amount


def _bytes_in(path: str) -> int:
    inside = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    return sum(file.stat().st_size for file in (Path(path), *inside))


def _doubling(first: Amount) -> Callable[[Any, Any, int], int]:
    def amount(wildcards: Any, input: Any, attempt: int) -> int:  # noqa: A002 - Snakemake's name
        return math.ceil(_value(first, wildcards, input)) << (attempt - 1)

    return amount
