"""Comparing every tensor of an export with someone else's file for it, and sizing the gap."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from tensormill.core.digests import digest_like
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.diff.pairing import Pairing, pair_files, read_theirs, their_bytes
from tensormill.diff.probes import dtype_of
from tensormill.exports.geometry import Array
from tensormill.exports.result import Export, Sample
from tensormill.images.pixel_view import PixelView
from tensormill.recipes.steps.state import TensorType

SLIGHT_MEAN = 1.01  # grey levels
_SLIGHT_LARGEST = 3.01
_WORST_KEPT = 4
_RELATED_DTYPES = {"f": ("float32", "float16", "float64"), "i": ("int64", "int32")}


class FileError(NamedTuple):
    mean: float
    path: Path
    sample: Sample


class Difference:
    """Added up over the files that differ, value by value as a model would read them."""

    def __init__(self, *, in_levels: bool = False) -> None:
        self.largest = 0.0
        self.worst: list[FileError] = []  # the worst first
        self._in_words = grey_levels if in_levels else figure
        self._largest_in = ""
        self._total = 0.0
        self._values = 0
        self._different = 0
        self._not_numbers = 0
        self._other_sizes = 0  # files
        self._first_other_size = ""

    def add(
        self, sample: Sample, path: Path, ours: Array, theirs: Array | None, gain: Array | float = 1
    ) -> None:
        """`theirs` is None if it has another number of values. `gain` is the size of a unit."""
        if theirs is None:
            if not self._other_sizes:
                size = f"has {path.stat().st_size:,} bytes" if path.is_file() else "is no file"
                self._first_other_size = f"{path.name} {size}, ours {ours.nbytes:,}"
            self._other_sizes += 1
            return
        with np.errstate(all="ignore"):
            errors = np.abs(np.subtract(theirs, ours, dtype=np.float64) / gain)
        self._values += errors.size
        self._different += int(np.count_nonzero(errors))
        not_numbers = errors.size - int(np.count_nonzero(np.isfinite(errors)))
        if not_numbers:
            self._not_numbers += not_numbers
            errors = np.nan_to_num(errors, posinf=0)
        total = float(errors.sum())
        self._total += total
        largest = float(errors.max(initial=0))
        if largest > self.largest:
            self.largest = largest
            self._largest_in = f" in {path.name}"
        mean = np.inf if not_numbers else total / max(errors.size, 1)
        self.worst.append(FileError(mean, path, sample))
        self.worst.sort(key=lambda error: error.mean, reverse=True)
        del self.worst[_WORST_KEPT:]

    @property
    def mean(self) -> float:
        return self._total / max(self._values - self._not_numbers, 1)

    @property
    def is_whole(self) -> bool:
        """Whether every value could be compared."""
        return not (self._other_sizes or self._not_numbers)

    @property
    def is_slight(self) -> bool:
        return self.is_whole and self.largest <= _SLIGHT_LARGEST and self.mean <= SLIGHT_MEAN

    def lines(self) -> Iterator[str]:
        if self._values > self._not_numbers:
            share = _share(self._different, self._values)
            yield (
                f"size: {share} of the values in those files differ; "
                f"the largest error is {self._in_words(self.largest)}{self._largest_in}, "
                f"and the mean {figure(self.mean)}"
            )
        if self._not_numbers:
            share = _share(self._not_numbers, self._values)
            yield f"size: {share} of the values are NaN or infinite"
        if self._other_sizes:
            files = counted(self._other_sizes, "file")
            yield f"size: another number of values in {files}: {self._first_other_size}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def grey_levels(value: float) -> str:
    shown = figure(value)
    return "1 grey level" if shown == "1" else f"{shown} grey levels"


def _share(part: int, whole: int) -> str:
    """It is 0% or 100% only for none or all."""
    percent = 100 * part / whole
    if part < whole and percent > 99.9:
        return "over 99.9%"
    return f"{np.format_float_positional(percent, 3, fractional=False, trim='-')}%"


def _digest_owners(ours: Export, name: str) -> dict[str, Sample]:
    """Whose tensor each digest is. One that many have, as a mask may be, is nobody's."""
    digests = [ours.manifest.outputs[ours.file(sample, name)] for sample in ours.samples]
    counts = Counter(digests)
    pairs = zip(digests, ours.samples, strict=True)
    return {digest: sample for digest, sample in pairs if counts[digest] == 1}


def _owner_of(data: bytes, owners: Mapping[str, Sample]) -> Sample | None:
    return owners.get(digest_like(next(iter(owners)), data)) if owners else None


# Pictures. Their causes are left to diagnosis.py.


@dataclass(frozen=True)
class PictureComparison:
    pairing: Pairing
    size: Difference
    equal: list[Sample] = field(default_factory=list)
    different: list[Sample] = field(default_factory=list)
    # For a file that has the very bytes of another sample, that sample.
    misplaced: dict[Sample, Sample] = field(default_factory=dict)

    def lines(self) -> list[str]:
        """Empty if the folders are equal."""
        pairing = self.pairing
        kinds = {
            "missing from theirs": [sample.source for sample in pairing.missing],
            "only in theirs": pairing.extra,
            "that several images would have overwritten in theirs": pairing.shared,
        }
        unpaired = [
            f"  {counted(len(names), 'file')} {kind}: {examples(names)}"
            for kind, names in kinds.items()
            if names
        ]
        if self.different:
            count = f"{len(self.different):,} of {counted(len(pairing.pairs), 'paired file')}"
            return [f"{count} differ", *self.size.lines(), *unpaired]
        same = f"the {len(self.equal):,} paired files have the same bytes, but"
        return [same, *unpaired] if unpaired else []


def compare_pictures(ours: PixelView, theirs: Path) -> PictureComparison:
    found = PictureComparison(pair_files(ours.export, theirs), Difference(in_levels=True))
    pairs = found.pairing.pairs
    owners = _digest_owners(ours.export, ours.input_name)
    gains = {"chw": ours.values.gain.reshape(-1, 1, 1), "hwc": ours.values.gain}
    for sample, path in Progress(f"diff {theirs}", "files", len(pairs)).counting(pairs.items()):
        own = ours.tensor(sample)
        data = their_bytes(path, own.nbytes)
        if data == own.tobytes():
            found.equal.append(sample)
            continue
        found.different.append(sample)
        found.size.add(sample, path, own, as_ours(own, data), gains.get(ours.kind.order, 1))
        if owner := _owner_of(data, owners):
            found.misplaced[sample] = owner
    return found


def as_ours(own: Array, data: bytes) -> Array | None:
    """Their values in the shape of our tensor. None if there are more or fewer."""
    dtype = dtype_of(data, own.size, cast(TensorType, own.dtype.name))
    return None if dtype is None else np.frombuffer(data, dtype).reshape(own.shape)


# Tensors that are no picture: ids, waveforms, a function's arrays.


def array_lines(ours: Export, name: str, pairing: Pairing) -> Iterator[str]:
    """What differs in the input `name`."""
    causes: Counter[str] = Counter()
    first_examples: dict[str, str] = {}
    size = Difference()
    owners = _digest_owners(ours, name)
    for sample, path in pairing.pairs.items():
        tensors = ours.tensors(sample)
        own = tensors[name].ravel()
        readings = _readings(path, own)
        if any(
            theirs.dtype == own.dtype and theirs.tobytes() == own.tobytes() for theirs in readings
        ):
            continue
        size.add(sample, path, own, _of_our_size(readings, own))
        cause, detail = _array_cause(tensors, name, readings, owners)
        causes[cause] += 1
        first_examples.setdefault(cause, _example(sample, path, detail))
    if causes:
        yield f"{name}: {causes.total():,} of {counted(len(pairing.pairs), 'paired file')} differ"
        yield from (f"  {line}" for line in size.lines())
    for cause, count in causes.most_common():
        yield f"  {count:,} {cause}, such as {first_examples[cause]}"
    missing = [sample.stem for sample in pairing.missing]
    if missing:
        yield f"{name}: {counted(len(missing), 'file')} missing from theirs: {examples(missing)}"
    extra = pairing.extra + pairing.shared
    if extra:
        yield f"{name}: {counted(len(extra), 'file')} only in theirs: {examples(extra)}"


def _example(sample: Sample, path: Path, detail: str) -> str:
    example = path.name
    if path.stem != sample.stem:
        example += f" (our {sample.stem})"
    return f"{example}: {detail}" if detail else example


def _array_cause(
    tensors: Mapping[str, Array], name: str, readings: list[Array], owners: Mapping[str, Sample]
) -> tuple[str, str]:
    """The kind of difference, and how it shows in this file."""
    own = tensors[name].ravel()
    if not readings:
        return "cannot be read, or are far larger", ""
    for theirs in readings:
        if np.array_equal(theirs, own.astype(theirs.dtype)):
            return f"hold the same values as {theirs.dtype}: set `dtype: {theirs.dtype}`", ""
        for other, tensor in tensors.items():
            if np.array_equal(theirs, tensor.ravel()):
                return f"hold our {other}", ""
        if owner := _owner_of(theirs.tobytes(), owners):
            return "are paired with the wrong samples", f"it holds our {owner.stem}"
        short, long = sorted((own, theirs), key=len)
        if 0 < len(short) < len(long) and np.array_equal(short[:-1], long[: len(short) - 1]):
            return "are padded or cut to another `length`", f"{len(theirs):,}, not {len(own):,}"
    same_size = _of_our_size(readings, own)
    if same_size is None:
        detail = f"{readings[0].nbytes:,} bytes, not {own.nbytes:,}"
        return "have another size and other values", detail
    gaps = np.abs(same_size.astype(np.float64) - own)
    first = int(np.argmax(gaps != 0))
    detail = (
        f"{np.count_nonzero(gaps):,} of {own.size:,} differ, by up to {gaps.max():.4g}; "
        f"at {first:,} theirs is {same_size[first]:.6g} and ours {own[first]:.6g}"
    )
    return "have other values", detail


def _readings(path: Path, own: Array) -> list[Array]:
    """Their file as each type that it may have, ours first."""
    data = read_theirs(path, own.nbytes)
    if data is None:
        return []
    if not isinstance(data, bytes):
        return [data.ravel()]
    dtypes = dict.fromkeys([own.dtype.name, *_RELATED_DTYPES.get(own.dtype.kind, ())])
    fitting = [dtype for dtype in dtypes if len(data) % np.dtype(dtype).itemsize == 0]
    return [np.frombuffer(data, dtype) for dtype in fitting]


def _of_our_size(readings: list[Array], own: Array) -> Array | None:
    return next((theirs for theirs in readings if theirs.size == own.size), None)
