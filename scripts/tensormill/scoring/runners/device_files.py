"""Finding each sample's results among what a device runner wrote."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples
from tensormill.core.progress import Progress
from tensormill.core.records import write_json
from tensormill.exports.result import Export
from tensormill.scoring.proofs import OUTPUTS_RECORD
from tensormill.scoring.runners.device_values import MAX_RESULT_BYTES
from tensormill.sources.staged import Staged, data_root
from tensormill.sources.walk import is_folder, walk

_RESULT = re.compile(r"(?is)(.+)\.(bin|txt|npy|raw)")
_SUMMARY = re.compile(r"(?i)summ?ary|^perf_")
# ais_bench and benchmark write STEM_K, and msame STEM_output_K.
_NUMBERED = re.compile(r"(?s)(.+)_(\d+)")
# SNPE makes folders of the slashes in a tensor's name.
_QNN = re.compile(r"(?s)(?:(.*?)/)??Result_(\d+)/(.+)")
_ONE_DEVICE = re.compile(r"(?s)(?:(.*)/)?device\d+(?:_\d+)?(?:/.*)?")


@dataclass(frozen=True)
class _Series:
    """The files of one output of one run."""

    folder: str
    output: str
    ending: str


Runs = dict[_Series, dict[int, str]]  # the path of each sample's file


def collect_results(export: Export, staged: Path, out: Path, settings: Mapping[str, Any]) -> None:
    """Record which files are whose. They are read where they lie, when they are scored."""
    origin, root = Staged.read(staged).origin, data_root(staged, settings["inside"])
    names = [name for name, entry in walk(root, settings["max_entries"]) if not is_folder(entry)]
    stems = [one.stem for one in export.samples]
    runs = _runs(origin, names, stems)
    taken = {name for files in runs.values() for name in files.values()}
    rest = sorted((name for name in names if name not in taken), key=natural_key)
    folders = {one.folder for one in runs}
    extra = [name for name in rest if _is_result_in(name, folders)]
    runs = _chosen(origin, _one_run(origin, runs), settings["output"])
    files = [[one.get(row) for one in runs.values()] for row in range(len(stems))]
    digest = hashlib.sha256()
    for row in Progress(f"reading {origin}", "results", len(files)).counting(files):
        for path in (root / name for name in row if name):
            if path.is_file() and path.stat().st_size <= MAX_RESULT_BYTES:
                digest.update(path.read_bytes())
    record = {"from": origin, "sha256": digest.hexdigest(), "versions": {}}
    found = {
        "names": [one.output or "0" for one in runs],
        "endings": [one.ending for one in runs],
        "extra": extra,
        "others": sorted(set(rest) - set(extra)),
        "files": files,
    }
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / OUTPUTS_RECORD, record | found)


def _runs(origin: str, names: Sequence[str], stems: Sequence[str]) -> Runs:
    places = {stem: place for place, stem in enumerate(stems)}
    series: Runs = defaultdict(dict)
    for name in names:
        for one, place in _readings(name, places):
            series[one][place] = name
    # With samples `a` and `a_0`, a_0.bin reads two ways; the way that fits more samples is right.
    taken: set[str] = set()
    runs = {}
    for one, files in sorted(series.items(), key=lambda item: -len(item[1])):
        if taken.isdisjoint(files.values()):
            runs[one] = files
            taken.update(files.values())
    if not runs:
        raise UserError(
            f"{origin} has no result named like {stems[0]}_0.bin or Result_0/x.raw; it holds "
            f"{examples(sorted(names)) or 'nothing'}. Check that the runner was given this export."
        )
    return runs


def _readings(name: str, places: dict[str, int]) -> Iterator[tuple[_Series, int]]:
    folder, file = posixpath.split(name)
    result = _RESULT.fullmatch(file)
    if not result or is_junk(name):
        return
    if (qnn := _QNN.fullmatch(name)) and int(qnn[2]) < len(places):
        yield _Series(qnn[1] or "", qnn[3][:-4], f"Result_N/{qnn[3]}"), int(qnn[2])
    base, extension = result[1], result[2].lower()
    readings = [(base, "")]
    if numbered := _NUMBERED.fullmatch(base):
        readings += [(numbered[1], numbered[2]), (numbered[1].removesuffix("_output"), numbered[2])]
    for stem, number in readings:
        if stem in places:
            yield _Series(folder, number, f"STEM{base[len(stem) :]}.{extension}"), places[stem]


def _one_run(origin: str, runs: Runs) -> Runs:
    """ais_bench can divide a run among devices, with a folder for each."""
    joined: Runs = defaultdict(dict)
    for one, files in runs.items():
        device = _ONE_DEVICE.fullmatch(one.folder)
        joined[replace(one, folder=device[1] or "") if device else one].update(files)
    is_divided = sum(map(len, joined.values())) == sum(map(len, runs.values()))
    if len({one.folder for one in joined}) > 1 or not is_divided:
        folders = sorted({one.folder or "." for one in runs}, key=natural_key)
        raise UserError(
            f"{origin} holds several runs: {examples(folders, 6)}. Name the folder of one."
        )
    return joined


def _chosen(origin: str, runs: Runs, wanted: Sequence[str]) -> Runs:
    """In the order that `wanted` gives, or else all by their numbers."""
    ordered = sorted(runs, key=lambda one: natural_key(one.output))
    names = wanted or [one.output for one in ordered]
    fitting = [[one for one in ordered if name in (one.output, one.ending)] for name in names]
    if any(len(found) != 1 for found in fitting):
        raise several_outputs(origin, [one.ending for one in runs])
    return {one: runs[one] for [one] in fitting}


def several_outputs(origin: str, names: Sequence[str]) -> UserError:
    return UserError(
        f"{origin} holds the outputs {examples(sorted(names), 6)}. Choose with `output`: "
        "its number, its tensor's name, or one of these. A model that needs all has another `task`."
    )


def _is_result_in(name: str, runs: set[str]) -> bool:
    folder, file = posixpath.split(name)
    qnn = _QNN.fullmatch(name)
    in_run = folder in runs or (qnn is not None and (qnn[1] or "") in runs)
    return in_run and bool(_RESULT.fullmatch(file)) and not (is_junk(name) or _SUMMARY.search(file))
