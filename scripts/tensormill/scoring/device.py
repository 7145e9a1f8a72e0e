"""Collecting a device's results: one good file for every sample, or a list of what is wrong."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.core.records import read_json, write_json
from tensormill.scoring.device_files import ResultFiles, find_results
from tensormill.scoring.device_values import (
    BadResultError,
    is_raw,
    raw_dtype,
    read_scores,
    stored_as,
)
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.predict import store_outputs
from tensormill.scoring.proofs import OUTPUTS_RECORD
from tensormill.sources.staged import Staged, data_root
from tensormill.sources.walk import is_folder, walk

_FILES_TO_AGREE = 101  # on how many scores there should be


def collect_results(
    export: ImageExport, staged: Path, out: Path, settings: Mapping[str, Any]
) -> None:
    origin, root = Staged.read(staged).origin, data_root(staged, settings["inside"])
    names = [name for name, entry in walk(root, settings["most_entries"]) if not is_folder(entry)]
    found = find_results(origin, names, [one.stem for one in export.samples], settings["output"])
    some = [
        root / name
        for name in list(found.files.values())[:: len(found.files) // _FILES_TO_AGREE + 1]
    ]
    dtype = settings["dtype"] or _dtype(origin, export, some)
    kind = dtype if is_raw(some[0].name) else stored_as(origin, some, settings["dtype"])
    classes = _usual_count(some, dtype)
    digest = hashlib.sha256()

    def rows() -> Iterator[NDArray[Any]]:
        for scores in _checked_scores(origin, export, root, found, dtype, classes):
            digest.update(scores.tobytes())
            yield scores

    store_outputs(out, len(export.samples), rows(), {"from": origin, "versions": {}})
    write_json(
        out / OUTPUTS_RECORD, read_json(out / OUTPUTS_RECORD) | {"sha256": digest.hexdigest()}
    )
    ignored = f"; ignored {examples(found.others)}" if found.others else ""
    say(f"{origin}: {counted(len(found.files), 'result')} of {classes:,} {kind} scores{ignored}")


def _dtype(origin: str, export: ImageExport, files: list[Path]) -> str:
    sizes = Counter(path.stat().st_size for path in files if is_raw(path.name) and path.is_file())
    if not sizes:
        return "float32"
    [(size, _)] = sizes.most_common(1)
    if size == export.kind.bytes(export.size(export.samples[0])):
        raise UserError(f"{origin} holds files as large as the inputs. Name the runner's outputs.")
    least = max((one.label or 0 for one in export.samples), default=0) + 1
    known = max(least, export.manifest.summary["classes"])
    return raw_dtype(origin, size, max(least, 2), (known, known + 1))


def _usual_count(files: list[Path], dtype: str) -> int:
    counts: Counter[int] = Counter()
    for path in files:
        try:
            counts[len(read_scores(path, dtype))] += 1
        except BadResultError:
            continue  # it is listed with the others
    del counts[0]
    return max(counts, key=lambda count: (counts[count], count), default=0)


def _checked_scores(
    origin: str, export: ImageExport, root: Path, found: ResultFiles, dtype: str, classes: int
) -> Iterator[NDArray[Any]]:
    problems = []
    progress = Progress(f"reading {origin}", "results", len(export.samples))
    for place, sample in enumerate(export.samples):
        progress.advance()
        if place not in found.files:
            problems.append(f"missing: {sample.stem} (sample {place}, {sample.source})")
            continue
        try:
            scores = read_scores(root / found.files[place], dtype)
            if len(scores) != classes or classes < 2:
                raise BadResultError(
                    f"wrong size, {len(scores):,} scores and not {max(classes, 2):,}"
                )
            if not np.isfinite(scores).all():
                raise BadResultError("NaN or infinite scores")
        except BadResultError as error:
            problems.append(f"{found.files[place]}: {error}")
        else:
            yield scores
    problems += [f"extra: {name}" for name in found.extra]
    if problems:
        raise UserError(
            f"{origin} does not hold one good result for each of the {len(export.samples):,} "
            f"samples of {export.folder}. Run the device again into an empty folder:",
            problems,
        )
