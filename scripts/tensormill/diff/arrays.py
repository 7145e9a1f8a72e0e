"""Comparing tensors that are no picture, input by input: ids, waveforms, a function's arrays."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.diff.pairing import Pairing, pair_files, read_theirs
from tensormill.diff.size import Difference
from tensormill.exports.result import Sample
from tensormill.recipes.hub import usual_name
from tensormill.scoring.export import ScoredExport

_KIN = {"f": ("float32", "float16", "float64"), "i": ("int64", "int32")}


def compare_arrays(
    ours: ScoredExport, folders: Mapping[str, Path], names: Iterable[str]
) -> tuple[list[str], int]:
    """What differs in those inputs, and the number of paired files."""
    lines, files = [], 0
    for name in names:
        if name not in folders:
            lines.append(f"{name}: theirs has no such folder")
            continue
        pairing = pair_files(ours, folders[name])
        lines += _lines(ours, name, pairing)
        files += len(pairing.pairs)
    return lines, files


def input_folders(ours: ScoredExport, theirs: Path) -> dict[str, Path]:
    """Theirs, by our names for the inputs."""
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
    size, owners = Difference(), digest_owners(ours, name)
    for sample, path in pairing.pairs.items():
        tensors = ours.tensors(sample)
        own = tensors[name].ravel()
        readings = _readings(path, own)
        if any(one.dtype == own.dtype and one.tobytes() == own.tobytes() for one in readings):
            continue
        size.add(sample, path, own, next((one for one in readings if one.size == own.size), None))
        cause, detail = _difference(tensors, name, readings, owners)
        causes[cause] += 1
        firsts.setdefault(cause, _example(sample, path, detail))
    if causes:
        yield f"{name}: {causes.total():,} of {counted(len(pairing.pairs), 'paired file')} differ"
        yield from (f"  {line}" for line in size.lines())
    for cause, count in causes.most_common():
        yield f"  {count:,} {cause}, such as {firsts[cause]}"
    if pairing.missing:
        missing = [one.stem for one in pairing.missing]
        yield f"{name}: {counted(len(missing), 'file')} missing from theirs: {examples(missing)}"
    if extra := pairing.extra + pairing.shared:
        yield f"{name}: {counted(len(extra), 'file')} only in theirs: {examples(extra)}"


def digest_owners(ours: ScoredExport, name: str) -> dict[str, Sample]:
    """Whose tensor each digest is. One that many have, as a mask may be, is nobody's."""
    digests = [ours.manifest.outputs[ours.file(one, name)] for one in ours.samples]
    counts = Counter(digests)
    return {
        one: sample for one, sample in zip(digests, ours.samples, strict=True) if counts[one] == 1
    }


def _example(sample: Sample, path: Path, detail: str) -> str:
    named = "" if path.stem == sample.stem else f" (our {sample.stem})"
    return path.name + named + f": {detail}" * bool(detail)


def _difference(
    tensors: Mapping[str, Any], name: str, readings: list[Any], owners: Mapping[str, Sample]
) -> tuple[str, str]:
    """Its kind, and how it shows in this file."""
    own = tensors[name].ravel()
    if not readings:
        return "cannot be read, or are far larger", ""
    for theirs in readings:
        if np.array_equal(theirs, own.astype(theirs.dtype)):
            return f"hold the same values as {theirs.dtype}: set `dtype: {theirs.dtype}`", ""
        for other, tensor in tensors.items():
            if np.array_equal(theirs, tensor.ravel()):
                return f"hold our {other}", ""
        if owner := owners.get(hashlib.sha256(theirs.tobytes()).hexdigest()):
            return "are paired with the wrong samples", f"it holds our {owner.stem}"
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
    return "have another size and other values", f"{readings[0].nbytes:,} bytes, not {own.nbytes:,}"


def _readings(path: Path, own: Any) -> list[Any]:
    """As each type that it may have, ours first."""
    if not isinstance(data := read_theirs(path, own.nbytes), bytes):
        return [] if data is None else [data.ravel()]
    dtypes = dict.fromkeys([own.dtype.name, *_KIN.get(own.dtype.kind, ())])
    return [np.frombuffer(data, one) for one in dtypes if len(data) % np.dtype(one).itemsize == 0]
