"""What jobs ask a cluster for. docs/clusters.md has the measurements behind the figures.

Snakemake asks again when it submits a job, by which time the inputs exist. Until then, as under
-n, what is missing counts as nothing.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensormill.core.records import read_json

Resource = Callable[[Any, Any], float]  # of a job's wildcards and inputs
_LIGHT_BACKENDS = ("pillow", "opencv")  # the others load a framework, or run a user's code
_BYTES_A_SAMPLE = 100  # its line in a manifest, which at full size is too slow to parse here


def doubling(first: float | Resource) -> Callable[[Any, Any, int], int]:
    """Each retry asks for twice as much as the try before."""

    def amount(wildcards: Any, input: Any, attempt: int) -> int:  # noqa: A002 - Snakemake's name
        needed = first(wildcards, input) if callable(first) else first
        return math.ceil(needed) << (attempt - 1)

    return amount


def shard_megabytes(backend: str) -> int:
    return 1000 if backend in _LIGHT_BACKENDS else 4000


def shard_mem_mb(wildcards: Any, _: Any) -> float:
    return shard_megabytes(wildcards.backend)


def shard_runtime(wildcards: Any, inputs: Any) -> float:
    minutes_a_million = 600 if wildcards.backend in _LIGHT_BACKENDS else 6000
    tasks = millions(inputs["tasks"], record="tasks.json", key="tasks")
    return 10 + minutes_a_million * tasks / int(wildcards.shards)


def describe_mem_mb(_: Any, inputs: Any) -> float:
    return 600 + 2000 * millions(inputs["listing"])


def describe_runtime(_: Any, inputs: Any) -> float:
    return 10 + 120 * millions(inputs["listing"])


def pack_mem_mb(_: Any, inputs: Any) -> float:
    return 1000 + 4000 * millions(inputs["listing"])


def pack_runtime(_: Any, inputs: Any) -> float:
    return 10 + 5 * millions(inputs["listing"])


def assemble_mem_mb(_: Any, inputs: Any) -> float:
    return 1000 + 1000 * _gigabytes(inputs["pieces"])


def assemble_runtime(_: Any, inputs: Any) -> float:
    return 10 + 2 * _gigabytes(inputs["pieces"])


def millions(receipt: str, record: str = "listing.json", key: str = "count") -> float:
    """Of samples, as a small JSON file beside `receipt` counts them."""
    with suppress(FileNotFoundError):
        return float(read_json(Path(receipt).with_name(record))[key]) / 1e6
    return 0


def millions_exported(*manifests: str) -> float:
    sizes = (path.stat().st_size for path in map(Path, manifests) if path.exists())
    return sum(sizes) / _BYTES_A_SAMPLE / 1e6


def _gigabytes(receipts: list[str]) -> float:
    paths = (path for receipt in receipts for path in Path(receipt).parent.rglob("*"))
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e9
