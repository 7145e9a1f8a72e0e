"""A command with its placeholders filled in, for this machine or for a board."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tensormill.core import placeholders
from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.process import Ending
from tensormill.exports.lists import BIN, INFO, NPY_BATCH, QNN_LIST, fits_a_column
from tensormill.scoring.lazy import Export
from tensormill.scoring.runners.program_run import ProgramRun

INPUTS = "inputs"
INPUT_LIST = "input_list"
INFO_FILE = "info"
MODEL = "model"
OF_THE_TENSORS = (INPUTS, INPUT_LIST, INFO_FILE)


class DeviceFile(NamedTuple):
    path: Path  # on this machine
    name: str  # its path inside one of the `Places`, or inside the working folder
    digest: str
    size: int

    @classmethod
    def of(cls, path: Path, name: str) -> "DeviceFile":
        return cls(path, name, file_digest(path), path.stat().st_size)


@dataclass(frozen=True, kw_only=True)
class Places:
    """Folders on the machine that runs the command."""

    inputs: str
    model: str
    lists: str
    out: str


@dataclass(frozen=True)
class Invocation:
    command: list[str]
    variables: dict[str, str]
    lists: dict[str, str]  # the text of each file that must be in `Places.lists`


class DeviceJob:
    def __init__(
        self,
        *,
        command: Sequence[str],
        program: ProgramRun,
        export: Export,
        input_names: Sequence[str],
        model_name: str | None,
        model_files: Sequence[DeviceFile],
        scripts: Sequence[DeviceFile],
        result: Path,
        results_root: Path,
        settings: Mapping[str, Any],
    ) -> None:
        self.name = program.name
        self.environment = program.environment
        self.export = export.folder
        self.result = result
        self.model_files = model_files
        self.scripts = scripts
        self.parts: dict[range, Path] = {}  # where the results of those rows are
        # For finished parts. It outlives a killed job, as it lies beside that job's own folder.
        self.kept = results_root.parent.with_name("parts.partial")
        self._settings = settings
        self._command = command
        self._program = program
        self._export = export
        self._input_names = input_names
        self._model_name = model_name
        self._results_root = results_root
        self._used = placeholders.names_in([*command, *program.variables.values()])

    @cached_property
    def tensors_folder(self) -> Path:
        """ais_bench learns a shape that varies only from an .npy file."""
        has_npy = any(name.startswith(f"{NPY_BATCH}/") for name in self._export.manifest.outputs)
        is_dynamic = len({sample.shapes for sample in self._export.samples}) > 1
        is_for_ais_bench = not {INPUT_LIST, INFO_FILE} & set(self._used)
        return self.export / (NPY_BATCH if has_npy and is_dynamic and is_for_ais_bench else BIN)

    @cached_property
    def samples(self) -> list[list[DeviceFile]]:
        """For each row, the file of each input."""
        folder = self.tensors_folder
        digests = self._export.manifest.outputs

        def file(name: str) -> DeviceFile:
            path = folder / name
            return DeviceFile(path, name, digests[f"{folder.name}/{name}"], path.stat().st_size)

        rows = range(len(self._export.samples))
        return [[file(name) for name in self._file_names(row)] for row in rows]

    @cached_property
    def identity(self) -> str:
        """A digest of all that the results depend on."""
        files = [*self.model_files, *self.scripts, *(file for row in self.samples for file in row)]
        variables = self._program.filled_variables({})
        return value_digest([self._settings, variables, [(f.name, f.digest) for f in files]])

    @property
    def seconds_left(self) -> float:
        return self._program.seconds_left

    def invocation(self, rows: range, places: Places) -> Invocation:
        """`places.inputs` holds the files of these rows, and no others."""
        values = {
            placeholders.OUT: places.out,
            INPUT_LIST: posixpath.join(places.lists, QNN_LIST),
            INFO_FILE: posixpath.join(places.lists, INFO),
        }
        if self._model_name:
            values[MODEL] = posixpath.join(places.model, self._model_name)
        values[INPUTS] = self._input_folders(places.inputs)
        lists = {}
        if INPUT_LIST in self._used:
            lists[QNN_LIST] = "".join(self._qnn_lines(rows, _for_a_list(places.inputs)))
        if INFO_FILE in self._used:
            lists[INFO] = "".join(self._info_lines(rows, _for_a_list(places.inputs)))
        command = [placeholders.fill(word, values) for word in self._command]
        self._program.announce(command)
        return Invocation(command, self._program.filled_variables(values), lists)

    def results_folder(self, rows: range) -> Path:
        """A new one, for what the command wrote for these rows."""
        folder = self._results_root
        if len(rows) < len(self._export.samples):
            folder /= f"from_{rows.start}"
        self._results_root.mkdir(FOLDER_MODE, exist_ok=True)
        folder.mkdir(FOLDER_MODE, exist_ok=True)
        self.parts[rows] = folder
        return folder

    def run(self, command: Sequence[str], stdin: bytes | None = None) -> Ending:
        """A process on this machine, whose output is logged and whose time counts."""
        return self._program.run(command, {}, stdin)

    def require_success(self, ending: Ending, where: str = "") -> None:
        if ending.status:
            raise self._program.failure(f"the command{where}", ending)

    def _file_names(self, row: int) -> list[str]:
        sample = self._export.samples[row]
        paths = [self._export.file(sample, name) for name in self._input_names]
        names = [path.removeprefix(f"{BIN}/") for path in paths]
        if self.tensors_folder.name == BIN:
            return names
        return [f"{name.removesuffix('.bin')}.npy" for name in names]

    def _input_folders(self, top: str) -> str:
        if "," in top:  # which separates the folders
            top = os.path.relpath(top)
        if len(self._export.dtypes) == 1:
            return top
        return ",".join(posixpath.join(top, name) for name in self._input_names)

    def _qnn_lines(self, rows: range, top: str) -> Iterator[str]:
        for row in rows:
            paths = [f"{top}/{name}" for name in self._file_names(row)]
            if len(paths) > 1:
                named = zip(self._input_names, paths, strict=True)
                paths = [f"{name}:={path}" for name, path in named]
            yield " ".join(paths) + "\n"

    def _info_lines(self, rows: range, top: str) -> Iterator[str]:
        """The export's own has other paths, and after each perhaps a width and a height."""
        lines = (self.export / INFO).read_bytes().splitlines()
        for index, row in enumerate(rows):
            sizes = lines[row].split()[2:] if len(self._export.dtypes) == 1 else []
            for name in self._file_names(row):
                yield " ".join([str(index), f"{top}/{name}", *map(bytes.decode, sizes)]) + "\n"


def _for_a_list(folder: str) -> str:
    """The lists have no quoting."""
    for path in (folder, os.path.relpath(folder)):
        if fits_a_column(path):
            return path
    raise UserError(f"{folder} has a space, which a list of inputs cannot hold. Rename the folder.")
