"""The runner `outputs`: finding each sample's results among what a device's own runner wrote."""

import hashlib
import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import TypeAdapter

from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples
from tensormill.core.progress import Progress
from tensormill.fields import AnyLocation, LongLocation
from tensormill.scoring.options import one_of, validated_by
from tensormill.scoring.outputs import Outputs, OutputsRecord
from tensormill.scoring.runners.base import (
    ChosenOutputs,
    OutputsSource,
    Runner,
    RunnerInputs,
    several_outputs,
    signature_for,
)
from tensormill.scoring.runners.device_outputs import MAX_RESULT_BYTES, DeviceOutputs, ResultFiles
from tensormill.scoring.runners.device_signature import (
    matched_outputs,
    with_shapes,
    with_signature_file,
)
from tensormill.scoring.runners.history import SeenFile, require_same_tensors
from tensormill.scoring.runners.predict import HEADS_IN_METADATA
from tensormill.scoring.runners.results_file import (
    RESULTS_HEAD,
    ResultsFile,
    is_results_file,
    store_results,
)
from tensormill.scoring.signature import TYPES, OutputSignature, Stated, plain_name, typed_signature
from tensormill.sources.staged import Staged, data_root
from tensormill.sources.walk import is_folder, walk

_SHAPE = re.compile(rf"(?:(?:{'|'.join(TYPES)}) )?(?:-1|[1-9]\d*)(?:x(?:-1|[1-9]\d*))*")
_RESULT = re.compile(r"(?is)(?P<base>.+)\.(?P<extension>bin|txt|npy|raw)")
_SUMMARY = re.compile(r"(?i)summ?ary|^perf_")
# ais_bench and benchmark write STEM_K, and msame STEM_output_K.
_NUMBERED = re.compile(r"(?s)(?P<stem>.+)_(?P<number>\d+)")
# SNPE makes folders of the slashes in a tensor's name.
_QNN = re.compile(r"(?s)(?:(?P<folder>.*?)/)??Result_(?P<row>\d+)/(?P<file>.+)")
_ONE_DEVICE = re.compile(r"(?s)(?:(?P<folder>.*)/)?device\d+(?:_\d+)?(?:/.*)?")


def _dtype(value: Any) -> str | None:
    return None if value is None else one_of(value, TYPES, "type")


def _shape(value: Any) -> str:
    text = "x".join(map(str, value)) if isinstance(value, list) else " ".join(str(value).split())
    if not _SHAPE.fullmatch(text) or text.count("-1") > 1:
        raise ValueError(f"'{text}' is no shape; write 100x92, 'int64 100', or -1x6")
    return text


def _shapes(value: Any) -> list[str] | dict[str, str]:
    if isinstance(value, dict):
        return {str(name): _shape(shape) for name, shape in value.items()}
    if isinstance(value, list) and not all(type(side) is int for side in value):
        return [_shape(shape) for shape in value]
    return [_shape(value)]


def _signature(value: Any) -> LongLocation | tuple[OutputSignature, ...]:
    is_long_form = isinstance(value, dict) and isinstance(value.get("url"), str)
    if is_long_form or isinstance(value, str | LongLocation):
        location: LongLocation = TypeAdapter(AnyLocation).validate_python(value)
        return location
    return typed_signature(value)


class DeviceResults(Runner):
    name = "outputs"
    env = "scores"  # which can read a model as the `signature`
    runs_model = False
    known_heads = HEADS_IN_METADATA

    class Options(Runner.Options):
        outputs: AnyLocation
        """What a device runner wrote, or a .json file of finished detections in COCO's form."""
        output: ChosenOutputs = ()
        signature: Annotated[
            Any, validated_by(_signature, str | LongLocation | dict[str, OutputSignature])
        ] = ()
        """What the outputs are: an .onnx or .tflite file, a vendor's JSON, or {NAME: {...}}."""
        dtype: Annotated[Any, validated_by(_dtype, Literal[*TYPES])] = None
        """Short for a `signature` that gives each output this type."""
        shapes: Annotated[Any, validated_by(_shapes, str | list[Any] | dict[str, Any])] = None
        """Short for a `signature` of raw or text results' shapes: [100x92, float16 100x4]."""
        accept: str | None = None
        """Allows results that have not changed although the tensors have. The refusal gives it."""

    options: Options

    @classmethod
    def own_head(cls, keys: Mapping[str, Any]) -> str | None:
        if not is_results_file(keys[cls.name]):
            return None
        for key in sorted(keys.keys() & cls.Options.model_fields.keys() - {cls.name, "accept"}):
            if keys[key] not in ([], (), {}):
                raise ValueError(f"{key} is for raw outputs, not for finished results; remove it")
        return RESULTS_HEAD

    def write_outputs(self, inputs: RunnerInputs, out: Path) -> OutputsRecord:
        """Record which files are whose. They are read where they lie, when they are scored."""
        staged = inputs.staged[self.name]
        if is_results_file(self.options.outputs):
            return store_results(self.options.outputs, staged, self.options.accept, inputs, out)
        origin = Staged.read(staged).origin
        root = data_root(staged, self.options.outputs.inside)
        names = [name for name, entry in walk(root, inputs.max_entries) if not is_folder(entry)]
        stems = [sample.stem for sample in inputs.export.samples]

        found = _all_series(origin, names, stems)
        taken = {name for files in found.values() for name in files.values()}
        rest = sorted((name for name in names if name not in taken), key=natural_key)
        folders = {series.folder for series in found}
        strays = [name for name in rest if _is_result_in(name, folders)]
        run = _one_run(origin, found)
        all_outputs = sorted({series.output or "0" for series in run}, key=natural_key)
        chosen = _chosen(origin, run, self._wanted(origin, all_outputs, inputs.staged))
        of_rows = [[files.get(row) for files in chosen.values()] for row in range(len(stems))]
        ResultFiles(
            of_rows=of_rows,
            endings=[series.ending for series in chosen],
            all_outputs=all_outputs,
            strays=strays,
            others=sorted(set(rest) - set(strays)),
        ).write(out)

        digest, seen = _digests(origin, root, of_rows)
        output_names = [series.output or "0" for series in chosen]
        record = OutputsRecord(origin=origin, sha256=digest, names=output_names)
        require_same_tensors(inputs.export, record, seen, inputs.result, self.options.accept)
        return record

    def _wanted(self, origin: str, found: list[str], staged: Mapping[str, Path]) -> Sequence[str]:
        """`output`, with the files' numbers in place of the names that `signature` gives them."""
        wanted, outputs = self.options.output, self.options.signature
        if all(map(str.isdecimal, wanted)) or not all(map(str.isdecimal, found)):
            return wanted
        record = OutputsRecord(origin=origin, sha256="", names=found)
        is_file = isinstance(outputs, LongLocation)
        if is_file:
            outputs = with_signature_file(record, staged["signature"], outputs).signature
        if not {output.name for output in outputs} & set(wanted):
            return wanted
        matched = matched_outputs(record, found, outputs, is_file)
        numbers = {output.name: number for number, output in matched.items()}
        return [numbers.get(name, name) for name in wanted]

    def describe(
        self, folder: Path, record: OutputsRecord, staged: Mapping[str, Path]
    ) -> tuple[OutputsRecord, Stated]:
        if is_results_file(self.options.outputs):
            return super().describe(folder, record, staged)
        given = self.options.signature
        is_file = isinstance(given, LongLocation)
        if is_file:
            record = with_signature_file(record, staged["signature"], given)
        outputs = record.signature if is_file else given
        files = ResultFiles.read(folder)
        matched = matched_outputs(record, files.all_outputs, outputs, is_file)
        names = [matched[name].name if name in matched else name for name in record.names]
        by_name = {output.name: output for output in matched.values()}
        order = names
        if len(matched) == len(names) and not self.options.output:
            order = [output.name for output in outputs if output.name in by_name]
        stated = signature_for(names, {} if is_file else by_name)
        if self.options.shapes and not files.endings[0].endswith(".npy"):
            stated = with_shapes(record, stated, self.options.shapes)
        return replace(record, names=names), Stated(
            outputs=stated,
            declared=signature_for(names, by_name if is_file else {}),
            order=order,
            dtype=self.options.dtype,
            key="shapes" if self.options.shapes else "signature",
        )

    def open(self, reading: OutputsSource) -> Outputs:
        if is_results_file(self.options.outputs):
            return ResultsFile(reading)
        root = data_root(reading.staged[self.name], self.options.outputs.inside)
        return DeviceOutputs(reading, root)


@dataclass(frozen=True)
class _Series:
    """The files of one output of one run."""

    folder: str
    output: str
    ending: str


_Found = dict[_Series, dict[int, str]]  # the path of each sample's file


def _digests(
    origin: str, root: Path, of_rows: Sequence[Sequence[str | None]]
) -> tuple[str, list[SeenFile]]:
    """Of all the files together, and of each."""
    whole = hashlib.sha256()
    seen = []
    for row in Progress(f"reading {origin}", "results", len(of_rows)).counting(range(len(of_rows))):
        for name in filter(None, of_rows[row]):
            path = root / name
            if path.is_file() and path.stat().st_size <= MAX_RESULT_BYTES:
                data = path.read_bytes()
                whole.update(data)
                seen.append(SeenFile(_name_in_run(name), _checksum(data), row))
    return whole.hexdigest(), seen


def _checksum(data: bytes) -> str:
    """It need only tell one sample's results apart, and a second SHA-256 would double the time."""
    return f"{len(data):x}-{zlib.crc32(data):08x}"


def _name_in_run(name: str) -> str:
    """Without the folders that are named after a run's time or device."""
    qnn = _QNN.fullmatch(name)
    return f"Result_{qnn['row']}/{qnn['file']}" if qnn else posixpath.basename(name)


def _all_series(origin: str, names: Sequence[str], stems: Sequence[str]) -> _Found:
    rows = {stem: row for row, stem in enumerate(stems)}
    possible: _Found = defaultdict(dict)
    for name in names:
        for series, row in _readings(name, rows):
            possible[series][row] = name
    # With samples `a` and `a_0`, a_0.bin reads two ways; the way that fits more samples is right.
    taken: set[str] = set()
    found = {}
    for series in sorted(possible, key=lambda series: -len(possible[series])):
        if taken.isdisjoint(possible[series].values()):
            found[series] = possible[series]
            taken.update(possible[series].values())
    if not found:
        tables = [name for name in sorted(names) if name.lower().endswith(".json")]
        tables = [name for name in tables if not _SUMMARY.search(name)]
        hint = f" If {tables[0]} holds COCO results, name that file." if tables else ""
        raise UserError(
            f"{origin} has no result named like {stems[0]}_0.bin or Result_0/x.raw; it holds "
            f"{examples(sorted(names)) or 'nothing'}. Check that the runner was given this export."
            f"{hint}"
        )
    return found


def _readings(name: str, rows: dict[str, int]) -> Iterator[tuple[_Series, int]]:
    """Each series and sample that a file may belong to."""
    folder, file = posixpath.split(name)
    result = _RESULT.fullmatch(file)
    if not result or is_junk(name):
        return
    qnn = _QNN.fullmatch(name)
    if qnn and int(qnn["row"]) < len(rows):
        tensor, _ = posixpath.splitext(qnn["file"])
        yield _Series(qnn["folder"] or "", tensor, f"Result_N/{qnn['file']}"), int(qnn["row"])
    base = result["base"]
    readings = [(base, "")]
    if numbered := _NUMBERED.fullmatch(base):
        stem, number = numbered.groups()
        readings += [(stem, number), (stem.removesuffix("_output"), number)]
    for stem, number in readings:
        if stem in rows:
            ending = f"STEM{base.removeprefix(stem)}.{result['extension'].lower()}"
            yield _Series(folder, number, ending), rows[stem]


def _one_run(origin: str, found: _Found) -> _Found:
    """ais_bench can divide a run among devices, with a folder for each."""
    joined: _Found = defaultdict(dict)
    for series, files in found.items():
        device = _ONE_DEVICE.fullmatch(series.folder)
        folder = (device["folder"] or "") if device else series.folder
        joined[replace(series, folder=folder)].update(files)
    is_divided = sum(map(len, joined.values())) == sum(map(len, found.values()))
    if len({series.folder for series in joined}) > 1 or not is_divided:
        folders = sorted({series.folder or "." for series in found}, key=natural_key)
        raise UserError(
            f"{origin} holds several runs: {examples(folders, 6)}. Name the folder of one."
        )
    return joined


def _chosen(origin: str, found: _Found, wanted: Sequence[str]) -> _Found:
    """In the order that `wanted` gives, or else all by their numbers."""
    ordered = sorted(found, key=lambda series: natural_key(series.output))
    # QNN can write each output twice: as float32, and as NAME_native in the model's own type.
    outputs = [series.output for series in ordered]
    twins = {f"{output}_native" for output in outputs}
    chosen = {}
    for name in wanted or [output for output in outputs if output not in twins]:
        fitting = [series for series in ordered if name in (series.output, series.ending)]
        fitting = fitting or [
            each for each in ordered if plain_name(each.output) == plain_name(name)
        ]
        if len(fitting) != 1:
            raise several_outputs(origin, [series.ending for series in found])
        chosen[fitting[0]] = found[fitting[0]]
    return chosen


def _is_result_in(name: str, run_folders: set[str]) -> bool:
    folder, file = posixpath.split(name)
    qnn = _QNN.fullmatch(name)
    in_run = folder in run_folders or (qnn is not None and (qnn["folder"] or "") in run_folders)
    return in_run and bool(_RESULT.fullmatch(file)) and not (is_junk(name) or _SUMMARY.search(file))
