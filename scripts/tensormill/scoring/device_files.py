"""Finding each sample's result among what a device runner wrote."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensormill.core.errors import UserError
from tensormill.core.litter import is_litter
from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples

_RESULT = re.compile(r"(?is)(.+)\.(bin|txt|npy|raw)")
_SUMMARY = re.compile(r"(?i)summ?ary|^perf_")
# ais_bench and benchmark write STEM_K, and msame STEM_output_K.
_NUMBERED = re.compile(r"(?s)(.+)_(\d+)")
_QNN_FOLDER = re.compile(r"Result_(\d+)")


@dataclass(frozen=True)
class ResultFiles:
    files: dict[int, str]  # sample -> path inside the runner's folder
    extra: list[str]
    others: list[str]  # summaries and logs


@dataclass(frozen=True)
class _Series:
    """The files of one output of one run."""

    folder: str
    output: str
    ending: str


def find_results(
    origin: str, names: Sequence[str], stems: Sequence[str], output: str | None
) -> ResultFiles:
    places = {stem: place for place, stem in enumerate(stems)}
    series: dict[_Series, dict[int, str]] = defaultdict(dict)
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
    chosen = _choose(origin, list(runs), output)
    rest = sorted((name for name in names if name not in taken), key=natural_key)
    extra = [name for name in rest if _is_result_in(name, chosen.folder)]
    return ResultFiles(runs[chosen], extra, sorted(set(rest) - set(extra)))


def _readings(name: str, places: dict[str, int]) -> Iterator[tuple[_Series, int]]:
    folder, file = posixpath.split(name)
    result = _RESULT.fullmatch(file)
    if not result or is_litter(name):
        return
    base, extension = result[1], result[2].lower()
    parent, last = posixpath.split(folder)
    if (qnn := _QNN_FOLDER.fullmatch(last)) and int(qnn[1]) < len(places):
        yield _Series(parent, base, f"Result_N/{file}"), int(qnn[1])
    readings = [(base, "")]
    if numbered := _NUMBERED.fullmatch(base):
        readings += [(numbered[1], numbered[2]), (numbered[1].removesuffix("_output"), numbered[2])]
    for stem, number in readings:
        if stem in places:
            yield _Series(folder, number, f"STEM{base[len(stem) :]}.{extension}"), places[stem]


def _choose(origin: str, runs: list[_Series], output: str | None) -> _Series:
    folders = sorted({one.folder or "." for one in runs}, key=natural_key)
    if len(folders) > 1:
        raise UserError(
            f"{origin} holds several runs: {examples(folders, 6)}. Name the folder of one."
        )
    fitting = [one for one in runs if output in (None, one.output, one.ending)]
    if len(fitting) != 1:
        endings = examples(sorted(one.ending for one in runs), 6)
        raise UserError(
            f"{origin} holds the outputs {endings}. Choose the scores with `output`: "
            "its number, its tensor's name, or one of these."
        )
    return fitting[0]


def _is_result_in(name: str, run: str) -> bool:
    folder, file = posixpath.split(name)
    parent, last = posixpath.split(folder)
    in_run = folder == run or (parent == run and _QNN_FOLDER.fullmatch(last) is not None)
    return (
        in_run and bool(_RESULT.fullmatch(file)) and not (is_litter(name) or _SUMMARY.search(file))
    )
