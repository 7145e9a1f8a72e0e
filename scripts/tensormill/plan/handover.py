"""Facts that the Snakemake that plans a run settles for the jobs that it sends to a cluster.

Each such job reads the Snakefile again. Left to itself it would walk a million files, ask a bucket
that its node cannot reach, and take its node's hardware for the one that was planned with.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from tensormill.core.digests import value_digest
from tensormill.core.records import read_json, write_json

T = TypeVar("T")


class Handover:
    def __init__(self, folder: Path, is_job: bool) -> None:
        """`folder` belongs to this run alone, and its jobs can read it."""
        self._folder = folder
        self._is_job = is_job
        self._facts: dict[str, Any] = {}

    def settled(self, question: str, find_out: Callable[[], T]) -> T:
        """The run's one answer to `question`, which must be something that JSON can hold."""
        if question not in self._facts:
            self._facts[question] = self._answer(question, find_out)
        return cast(T, self._facts[question])

    def _answer(self, question: str, find_out: Callable[[], object]) -> object:
        path = self._folder / f"{value_digest(question)}.json"
        if self._is_job:
            with suppress(FileNotFoundError):  # the planning Snakemake has ended
                return read_json(path)["answer"]
            return find_out()
        answer = find_out()
        write_json(path, {"answer": answer})
        return answer
