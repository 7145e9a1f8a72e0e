"""The shapes and types that raw or text files of some sizes may have."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.base import CODE_TYPES, FLOATS, Head, RawFiles
from tensormill.scoring.outputs import Layout, Spec
from tensormill.scoring.settling.bits import Doubt
from tensormill.scoring.settling.padding import padded_forms
from tensormill.scoring.signature import OutputSignature, Shape

_WIDE_INTEGERS = ("int64", "int32")
_GUESSED_CODES = ("uint8", "uint16")  # whether bytes are signed is settled later
_MAX_FITS = 64


class Fit(NamedTuple):
    layout: Layout  # in the order of the files
    is_usual: bool = True
    order: tuple[int, ...] | None = None  # in which the head takes the files, if not their own


@dataclass(frozen=True, kw_only=True)
class FlatFiles:
    """One sample's files, and what is known of them for certain."""

    sizes: Sequence[int]  # in bytes
    known: Sequence[OutputSignature]
    dtype: str | None = None  # the score's `dtype`, which outputs of classes need not have
    doubts: Callable[[int], Mapping[str, Doubt]] | None = None  # for the output of that index

    def fits_of_shapes(self, like: Sequence[OutputSignature]) -> list[Fit]:
        """With the shapes of a model or a reference, whose types the device may have narrowed."""
        if len(like) != len(self.sizes):
            return []
        choices = [self._specs(index, output) for index, output in enumerate(like)]
        fits = [Fit(layout) for layout in islice(product(*choices), _MAX_FITS)]
        if self.dtype:
            return [fit for fit in fits if any(spec.dtype == self.dtype for spec in fit.layout)]
        return fits

    def _specs(self, index: int, like: OutputSignature) -> list[Spec]:
        known = self.known[index]
        shape = like.shape if known.shape is None else known.shape
        if shape is None:
            return []
        if known.dtype:
            groups: list[Sequence[str | None]] = [[known.dtype]]
        elif like.dtype in _WIDE_INTEGERS:
            groups = [[self.dtype], [like.dtype], _WIDE_INTEGERS, FLOATS]
        else:
            groups = [[self.dtype], [like.dtype], FLOATS, _GUESSED_CODES]
        # The likeliest group of types, among those that fit and that the bits least speak against.
        found = []
        for rank, dtypes in enumerate(groups):
            for dtype in filter(None, dtypes):
                spec = _filled(dtype, shape, known.stored, self.sizes[index])
                if spec:
                    found.append((rank, spec))
        if len({spec for _, spec in found}) > 1 and not self.dtype:
            least = min(self._doubt(index, spec.dtype) for _, spec in found)
            found = [
                (rank, spec) for rank, spec in found if self._doubt(index, spec.dtype) == least
            ]
        return [spec for rank, spec in found if rank == found[0][0]]

    def padded_fits(self, like: Sequence[OutputSignature]) -> list[tuple[OutputSignature, ...]]:
        """With those shapes, and all padded in one of the usual ways."""
        if len(like) != len(self.sizes):
            return []
        ways: dict[str, dict[int, OutputSignature]] = defaultdict(dict)
        for index, (known, output) in enumerate(zip(self.known, like, strict=True)):
            dtype = known.dtype or self.dtype
            dtypes = [dtype] if dtype else [output.dtype or "float32", *FLOATS, *_GUESSED_CODES]
            dtypes.sort(key=partial(self._doubt, index))
            plain = known.changed(shape=output.shape, stored=None, layout=output.layout)
            for dtype, (way, padded) in product(dtypes, padded_forms(plain)):
                if Spec(dtype, padded.stored or ()).nbytes == self.sizes[index]:
                    ways[way].setdefault(index, padded.changed(dtype=dtype))
        return [tuple(outputs.values()) for outputs in ways.values() if len(outputs) == len(like)]

    def fits_of_head(self, head: Head, frame: Frame) -> list[Fit]:
        fits = list(dict.fromkeys(self._guesses(head, frame)))
        fits = [fit for fit in fits if not fit.order] or fits
        if len({_types(fit) for fit in fits}) > 1:
            least = min(map(self._doubt_of, fits))
            fits = [fit for fit in fits if self._doubt_of(fit) == least]
        fits = [fit for fit in fits if fit.is_usual] or fits
        # Bytes are rare enough to need some evidence.
        if any(set(_types(fit)).isdisjoint(CODE_TYPES) for fit in fits):
            fits = [fit for fit in fits if set(_types(fit)) != {"uint8"}]
        return list({fit.layout: fit for fit in reversed(fits)}.values())[::-1]

    def _guesses(self, head: Head, frame: Frame) -> Iterator[Fit]:
        known_types = [output.dtype for output in self.known if output.dtype]
        if len(known_types) == len(self.sizes):
            yield from self._guesses_by_count(known_types, head, frame)
            return
        for dtype in (self.dtype, *self._possible_codes(head)):
            for layout, is_usual in head.layouts(RawFiles(self.sizes, dtype), frame):
                fit = _matched(layout, is_usual, [spec.nbytes for spec in layout], self.sizes)
                if not fit or not self._agrees(fit):
                    continue
                if dtype == self.dtype or not self._doubt_of(fit)[0]:
                    yield fit._replace(layout=self._with_known_shapes(fit.layout))

    def _guesses_by_count(self, dtypes: Sequence[str], head: Head, frame: Frame) -> Iterator[Fit]:
        counts = []
        for dtype, size, known in zip(dtypes, self.sizes, self.known, strict=True):
            count, rest = divmod(size, np.dtype(dtype).itemsize)
            if rest:
                return
            counts.append(math.prod(known.shape) if known.stored and known.shape else count)
        # The head is asked about float32 files of as many values.
        guesses = list(head.layouts(RawFiles([4 * count for count in counts]), frame))
        if set(dtypes) == {"uint8"}:  # which may be no numbers at all
            guesses += head.layouts(RawFiles(counts, "uint8"), frame)
        for layout, is_usual in guesses:
            fit = _matched(layout, is_usual, [math.prod(spec.shape) for spec in layout], counts)
            if fit:
                typed = tuple(map(Spec, dtypes, (spec.shape for spec in fit.layout)))
                yield fit._replace(layout=self._with_known_shapes(typed))

    def _possible_codes(self, head: Head) -> list[str]:
        if self.dtype or not head.knows_shapes:
            return []
        index = int(np.argmax(self.sizes))
        floats = min(self._doubt(index, dtype) for dtype in FLOATS)
        doubts = {dtype: self._doubt(index, dtype) for dtype in _GUESSED_CODES}
        may_tie = {"uint8": Doubt.NONE, "uint16": Doubt.SOME}
        return [
            dtype
            for dtype, doubt in doubts.items()
            if doubt < floats or doubt == floats <= may_tie[dtype]
        ]

    def _agrees(self, fit: Fit) -> bool:
        pairs = zip(self.known, fit.layout, strict=True)
        return all(known.dtype in (None, spec.dtype) for known, spec in pairs)

    def _with_known_shapes(self, layout: Layout) -> Layout:
        specs = []
        for spec, known, size in zip(layout, self.known, self.sizes, strict=True):
            stated = known.shape and _filled(spec.dtype, known.shape, known.stored, size)
            specs.append(stated or spec)
        return tuple(specs)

    def _doubt(self, index: int, dtype: str) -> Doubt:
        return self.doubts(index).get(dtype, Doubt.NONE) if self.doubts else Doubt.NONE

    def _doubt_of(self, fit: Fit) -> tuple[int, ...]:
        """The largest output counts most, since a few labels have few bits to go by."""
        index = int(np.argmax(self.sizes))
        doubts = [self._doubt(number, spec.dtype) for number, spec in enumerate(fit.layout)]
        return doubts.count(Doubt.GRAVE), doubts[index], sum(doubts)


def _types(fit: Fit) -> tuple[str, ...]:
    return tuple(spec.dtype for spec in fit.layout)


def _matched(
    layout: Layout, is_usual: bool, guessed: Sequence[int], sizes: Sequence[int]
) -> Fit | None:
    """Files may come in any order, if their sizes tell them apart."""
    if list(guessed) == list(sizes):
        return Fit(layout, is_usual)
    if sorted(guessed) != sorted(sizes) or len(set(sizes)) < len(sizes):
        return None
    in_order_of_files = tuple(layout[guessed.index(size)] for size in sizes)
    return Fit(in_order_of_files, is_usual, tuple(sizes.index(size) for size in guessed))


def _filled(dtype: str, shape: Shape, stored: Shape | None, size: int) -> Spec | None:
    """If it fits a file of that size. A side of -1 takes what is left."""
    if -1 in shape:
        unit = abs(Spec(dtype, shape).nbytes)
        shape = tuple(size // max(unit, 1) if side < 0 else side for side in shape)
    return Spec(dtype, shape) if Spec(dtype, stored or shape).nbytes == size else None
