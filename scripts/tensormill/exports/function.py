"""A converter that calls the user's own function, in a process and an env of its own."""

import json
import math
import os
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from tensormill.core.errors import UnusableSampleError, UserError
from tensormill.exports import function_worker
from tensormill.exports.kind import Converted, Converter, Target
from tensormill.exports.maker import FOLDER_NAME
from tensormill.sources.location import local_path

NOTES = {
    "unstable": "gave other tensors when the function was called again, so it is random",
    "nan": "with NaN or infinite values",
}
_CALLED_TWICE = 50  # one sample in this many, and the first


class FunctionConverter(Converter):
    """`argument` takes a sample's name and bytes to what the function is given."""

    def __init__(self, targets: Sequence[Target], argument: Callable[[str, bytes], Any]) -> None:
        self._argument = argument
        self._workers = {target.name: _Worker(target) for target in targets}

    def decode(self, source: str, data: bytes, targets: Sequence[str]) -> Any:
        return self._argument(source, data)

    def convert(self, sample: Any, target: str) -> Converted:
        worker = self._workers[target]
        arrays, notes = worker.call(sample), []
        if odd := [name for name in arrays if not FOLDER_NAME.fullmatch(name)]:
            raise UnusableSampleError(f"the input '{odd[0]}' cannot name a folder")
        if next(worker.turns) % _CALLED_TWICE == 0 and _bytes(worker.call(sample)) != _bytes(
            arrays
        ):
            notes.append("unstable")
        notes += ["nan"] * (not all(np.isfinite(one).all() for one in arrays.values()))
        return Converted(arrays, notes=notes)


def _bytes(arrays: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    return [(name, one.dtype, one.shape, one.tobytes()) for name, one in arrays.items()]


class _Worker:
    def __init__(self, target: Target) -> None:
        file, _, self._name = target.steps["python"]["function"].rpartition(":")
        self._file, self._python = str(local_path(file)), target.path
        self._process: subprocess.Popen[bytes] | None = None
        self.turns = count()

    def call(self, argument: Any) -> dict[str, Any]:
        process = self._process = self._process or self._start()
        questions, answers = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        with suppress(BrokenPipeError):  # the missing answer shows it
            questions.write(json.dumps(argument).encode() + b"\n")
            questions.flush()
        if not (line := answers.readline()):
            self._process = None
            raise UnusableSampleError(f"{self._file} ended its Python, status {process.wait()}")
        if "error" in (head := json.loads(line)):
            raise UnusableSampleError(head["error"])
        return {
            name: np.frombuffer(
                answers.read(math.prod(shape) * np.dtype(dtype).itemsize), dtype
            ).reshape(shape)
            for name, dtype, shape in head["arrays"]
        }

    def _start(self) -> subprocess.Popen[bytes]:
        environment = dict(os.environ)
        if self._python:  # the function may start its env's programs, such as ffmpeg
            programs = Path(self._python).absolute().parent
            environment["PATH"] = f"{programs}{os.pathsep}{environment.get('PATH', '')}"
        command = [self._python or sys.executable, "-B", function_worker.__file__]
        process = subprocess.Popen(
            [*command, self._file, self._name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        weakref.finalize(self, _stop, process)
        line = cast(IO[bytes], process.stdout).readline()
        if error := json.loads(line).get("error") if line else f"{self._file} ended its Python":
            remedy = "Correct it"
            if "ModuleNotFoundError" in error:
                remedy = "Give the recipe an `env` that has it"
            elif "SystemExit" in error:
                remedy = 'Put what runs it under `if __name__ == "__main__":`'
            raise UserError(f"{error}. {remedy}.")
        return process


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()  # every answer has been read, and its threads might never end
