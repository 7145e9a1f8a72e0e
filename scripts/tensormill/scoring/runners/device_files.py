"""Finding each sample's results among what a device's own tool wrote."""

import hashlib
import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples
from tensormill.core.progress import Progress
from tensormill.core.records import Record
from tensormill.scoring.runners.base import several_outputs
from tensormill.scoring.runners.history import SeenFile
from tensormill.scoring.signature import plain_name
from tensormill.sources.walk import is_folder, walk

MAX_RESULT_BYTES = 256 * 10**6
_RESULT = re.compile(r"(?is)(?P<base>.+)\.(?P<extension>bin|txt|npy|raw)")
_NOT_LISTS = (".bin", ".raw", ".npy", ".json")
_SUMMARY = re.compile(r"(?i)summ?ary|^perf_")
# ais_bench and benchmark write STEM_K, and msame STEM_output_K.
_NUMBERED = re.compile(r"(?s)(?P<stem>.+)_(?P<number>\d+)")
# SNPE makes folders of the slashes in a tensor's name.
_QNN = re.compile(r"(?s)(?:(?P<folder>.*?)/)??Result_(?P<row>\d+)/(?P<file>.+)")
_ONE_DEVICE = re.compile(r"(?s)(?:(?P<folder>.*)/)?device\d+(?:_\d+)?(?:/.*)?")


@dataclass(frozen=True, kw_only=True)
class ResultFiles(Record):
    """Paths inside the device's folder."""

    file_name = "files.json"

    names: list[str]  # of the outputs: their numbers, or their tensors' names
    of_rows: list[list[str | None]]  # for each sample, the file of each output
    endings: list[str]  # how each output's files are named
    all_outputs: list[str]  # with those that `output` leaves out
    strays: list[str]  # named as results are, but of no sample
    others: list[str]


@dataclass(frozen=True)
class _Series:
    """The files of one output of one run."""

    folder: str
    output: str
    ending: str


_Found = dict[_Series, dict[int, str]]  # the path of each sample's file


def find_results(origin: str, root: Path, stems: Sequence[str], max_entries: int) -> ResultFiles:
    """Of all the outputs, in the order of their numbers."""
    names = [name for name, entry in walk(root, max_entries) if not is_folder(entry)]
    found = _all_series(origin, names, stems)
    taken = {name for files in found.values() for name in files.values()}
    rest = sorted((name for name in names if name not in taken), key=natural_key)
    folders = {series.folder for series in found}
    strays = [name for name in rest if _is_result_in(name, folders)]
    run = _one_run(origin, found)
    ordered = sorted(run, key=lambda series: natural_key(series.output))
    of_outputs = [run[series] for series in ordered]
    outputs = [series.output or "0" for series in ordered]
    return ResultFiles(
        names=outputs,
        endings=[series.ending for series in ordered],
        of_rows=[[files.get(row) for files in of_outputs] for row in range(len(stems))],
        all_outputs=sorted(set(outputs), key=natural_key),
        strays=strays,
        others=sorted(set(rest) - set(strays)),
    )


def only_file(root: Path, stems: Sequence[str]) -> Path | None:
    """The one file that `root` is or holds, unless that is named as a sample's result."""
    paths = [root] if root.is_file() else (p for p in root.glob("*") if not is_junk(p.name))
    found = list(islice(paths, 2))
    if len(found) != 1 or not found[0].is_file() or found[0].suffix.lower() in _NOT_LISTS:
        return None
    rows = {stem: row for row, stem in enumerate(stems)}
    return None if any(_readings(found[0].name, rows)) else found[0]


def chosen_outputs(origin: str, found: ResultFiles, wanted: Sequence[str]) -> ResultFiles:
    """In the order that `wanted` gives, or else all."""
    # QNN can write each output twice: as float32, and as NAME_native in the model's own type.
    twins = {f"{name}_native" for name in found.names}
    columns = range(len(found.names))
    chosen = []
    for name in wanted or [name for name in found.names if name not in twins]:
        exact = [i for i in columns if name in (found.names[i], found.endings[i])]
        fitting = exact or [i for i in columns if plain_name(found.names[i]) == plain_name(name)]
        if len(fitting) != 1:
            raise several_outputs(origin, found.endings)
        if fitting[0] not in chosen:
            chosen.append(fitting[0])
    return replace(
        found,
        names=[found.names[column] for column in chosen],
        endings=[found.endings[column] for column in chosen],
        of_rows=[[files[column] for column in chosen] for files in found.of_rows],
    )


def result_digests(origin: str, root: Path, files: ResultFiles) -> tuple[str, list[SeenFile]]:
    """Of all the files together, and of each."""
    of_rows = files.of_rows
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
        if "score.json" in names:
            hint = " This is a score: name the results or the model that it was made from."
        elif len(names) == 1 and not tables:
            hint = " For one file of generated texts, set `task` to transcription or generation."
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


def _is_result_in(name: str, run_folders: set[str]) -> bool:
    folder, file = posixpath.split(name)
    qnn = _QNN.fullmatch(name)
    in_run = folder in run_folders or (qnn is not None and (qnn["folder"] or "") in run_folders)
    return in_run and bool(_RESULT.fullmatch(file)) and not (is_junk(name) or _SUMMARY.search(file))
