"""Comparing tensors that no steps made, input by input: ids, waveforms, a processor's pixels."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.result import Sample
from tensormill.recipes.hub import usual_name
from tensormill.scoring.diff.pairing import Pairing, pair_files
from tensormill.scoring.export import ScoredExport

_KIN = {"f": ("float32", "float16", "float64"), "i": ("int64", "int32")}
_MOST_TIMES_OUR_SIZE = 1000


def compare_arrays(ours: ScoredExport, theirs: Path) -> tuple[bool, list[str]]:
    """Whether they are equal, and the lines to show."""
    folders, lines, files = _folders(ours, theirs), [], 0
    for name in ours.dtypes:
        if name not in folders:
            lines.append(f"{name}: theirs has no such folder")
            continue
        pairing = pair_files(ours, folders[name], with_npy=True)
        lines += _lines(ours, name, pairing)
        files += len(pairing.pairs)
    return not lines, lines or [f"equal: all {counted(files, 'file')} have the same values"]


def _folders(ours: ScoredExport, theirs: Path) -> dict[str, Path]:
    if len(ours.dtypes) == 1 or not theirs.is_dir():
        return dict.fromkeys(ours.dtypes, theirs)
    top = theirs / "bin" if (theirs / "bin").is_dir() else theirs
    found = {usual_name(one.name): one for one in top.iterdir() if one.is_dir()}
    if folders := {
        name: found[usual_name(name)] for name in ours.dtypes if usual_name(name) in found
    }:
        return folders
    raise UserError(f"{theirs} needs a folder for each input: {', '.join(ours.dtypes)}. Check it.")


def _lines(ours: ScoredExport, name: str, pairing: Pairing) -> Iterator[str]:
    causes: Counter[str] = Counter()
    firsts: dict[str, str] = {}
    for sample, path in pairing.pairs.items():
        if found := _difference(ours.tensors(sample), name, path):
            causes[found[0]] += 1
            firsts.setdefault(found[0], _example(sample, path, found[1]))
    if causes:
        yield f"{name}: {causes.total():,} of {counted(len(pairing.pairs), 'paired file')} differ"
    for cause, count in causes.most_common():
        yield f"  {count:,} {cause}, such as {firsts[cause]}"
    if pairing.missing:
        missing = [one.stem for one in pairing.missing]
        yield f"{name}: {counted(len(missing), 'file')} missing from theirs: {examples(missing)}"
    if extra := pairing.extra + pairing.shared:
        yield f"{name}: {counted(len(extra), 'file')} only in theirs: {examples(extra)}"


def _example(sample: Sample, path: Path, detail: str) -> str:
    named = "" if path.stem == sample.stem else f" (our {sample.stem})"
    return path.name + named + f": {detail}" * bool(detail)


def _difference(tensors: Mapping[str, Any], name: str, path: Path) -> tuple[str, str] | None:
    """Its kind, and how it shows in this file."""
    own = tensors[name].ravel()
    if not path.is_file() or path.stat().st_size > _MOST_TIMES_OUR_SIZE * (own.nbytes + 128):
        return "cannot be read, or are far larger", ""
    readings = _readings(path, own)
    if any(one.dtype == own.dtype and one.tobytes() == own.tobytes() for one in readings):
        return None
    for theirs in readings:
        if np.array_equal(theirs, own.astype(theirs.dtype)):
            return f"hold the same values as {theirs.dtype}: set `dtype: {theirs.dtype}`", ""
        for other, tensor in tensors.items():
            if np.array_equal(theirs, tensor.ravel()):
                return f"hold our {other}", ""
        short, long = sorted((own, theirs), key=len)
        if 0 < len(short) < len(long) and np.array_equal(short[:-1], long[: len(short) - 1]):
            return "are padded or cut to another `length`", f"{len(theirs):,}, not {len(own):,}"
    for theirs in (one for one in readings if one.size == own.size):
        gaps = np.abs(theirs.astype(np.float64) - own)
        first = int(np.argmax(gaps != 0))
        return "have other values", (
            f"{np.count_nonzero(gaps):,} of {own.size:,} differ, by up to {gaps.max():.4g}; "
            f"at {first:,} theirs is {theirs[first]:.6g} and ours {own[first]:.6g}"
        )
    return (
        "have another size and other values",
        f"{path.stat().st_size:,} bytes, not {own.nbytes:,}",
    )


def _readings(path: Path, own: Any) -> list[Any]:
    """As each type that it may have, ours first."""
    if path.suffix.lower() == ".npy":
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError):
            return []
        return [array.ravel()] if array.dtype.kind in "fiub" else []
    data, dtypes = path.read_bytes(), dict.fromkeys([own.dtype.name, *_KIN.get(own.dtype.kind, ())])
    return [np.frombuffer(data, one) for one in dtypes if len(data) % np.dtype(one).itemsize == 0]
