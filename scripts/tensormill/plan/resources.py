"""What a job asks a cluster for."""

from collections.abc import Callable
from typing import Any


def needs(memory_mb: int, minutes: int) -> dict[str, Callable[[Any, int], int]]:
    """For `resources: **needs(...)`. Each retry asks for twice as much as the try before."""
    return {"mem_mb": _doubling(memory_mb), "runtime": _doubling(minutes)}


def _doubling(first: int) -> Callable[[Any, int], int]:
    return lambda wildcards, attempt: first << (attempt - 1)
