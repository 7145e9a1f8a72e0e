"""A device's results as named outputs. Raw and text files do not say their shapes, so those come
from `shapes`, from the score that they are set against, or from the head."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.base import FLOATS, Guess, Head
from tensormill.scoring.runners.device_files import several_outputs
from tensormill.scoring.runners.device_values import (
    checked_size,
    is_raw,
    is_text,
    read_values,
    stored_as,
)
from tensormill.scoring.runners.outputs import (
    BadResultError,
    Layout,
    Named,
    Outputs,
    Spec,
    in_words,
    layout_of,
)

Sizes = tuple[int, ...]  # in bytes, with text counted as float32
_FILES_TO_AGREE = 101  # on the usual size
_INTEGERS = ("int64", "int32")


class DeviceOutputs(Outputs):
    def __init__(
        self,
        record: Mapping[str, Any],
        root: Path,
        frames: Sequence[Frame],
        head: Head,
        reference: Outputs | None,
    ) -> None:
        super().__init__(record)
        self._root, self._frames, self._head, self._reference = root, frames, head, reference
        self._dtype, self._shapes = head.settings["dtype"], head.settings["shapes"]
        self._files: list[list[str]] = record["files"]
        if reference and (order := _order_by_name(self.names, reference.names)):
            self.names = reference.names
            self._files = [[row[place] for place in order] for row in self._files]
        rows = [row for row in range(len(frames)) if self.has(row)]
        if not rows:
            raise UserError(f"{self.origin} has all outputs for no sample. Run the device again.")
        first = self._files[rows[0]]
        if len({(is_raw(name), is_text(name)) for name in first}) > 1:
            raise several_outputs(self.origin, record["endings"])
        self._is_raw, self._is_text = is_raw(first[0]), is_text(first[0])
        if self._is_text:  # its `dtype` is about bit patterns, and no head's business
            head.settings["dtype"] = None
        self._known: dict[object, Layout] = {}
        self._usual: Layout = ()
        some = rows[:: len(rows) // _FILES_TO_AGREE + 1]
        paths = [root / name for row in some for name in self._files[row]]
        form = "" if self._is_raw else f" as {stored_as(self.origin, paths, self._dtype)}"
        self._find_usual(some)
        ignored = f"; ignored {examples(record['others'])}" if record["others"] else ""
        held = f" of {in_words(self._usual)} {head.noun}" if self._usual else ""
        say(f"{self.origin}: {counted(len(rows), 'result')}{held}{form}{ignored}")

    def has(self, row: int) -> bool:
        return all(self._files[row])

    def where(self, row: int) -> str:
        return examples(self._files[row], 2)

    def layout(self, row: int) -> Layout:
        return layout_of(self.read(row).values())

    def read(self, row: int) -> Named:
        paths = [self._root / name for name in self._files[row]]
        dtypes = [one.dtype for one in self._usual if self._is_raw] or [self._dtype] * len(paths)
        arrays = list(map(read_values, paths, dtypes))
        if not self._usual:
            raise BadResultError("empty")
        if self._frames[row].size == self._usual_size and not self._head.is_ragged:
            layout = self._usual
        elif self._is_raw or self._is_text:
            layout = self._fitted(row, tuple(one.nbytes for one in arrays))
        else:
            layout = layout_of(arrays)
        for array, spec in zip(arrays, layout, strict=True):
            if array.size != (count := math.prod(spec.shape)):
                raise BadResultError(
                    f"wrong size, {array.size:,} {self._head.noun} and not {count:,}"
                )
            if not np.isfinite(array).all():
                raise BadResultError(f"NaN or infinite {self._head.noun}")
        shaped = (array.reshape(spec.shape) for array, spec in zip(arrays, layout, strict=True))
        return dict(zip(self.names, shaped, strict=True))

    def _find_usual(self, rows: Sequence[int]) -> None:
        """The commonest result settles the types, so that a half-written file is no float16."""
        found = {}
        for row in rows:
            with suppress(BadResultError):  # it is listed with the others
                if any(sizes := self._sizes(row)) or self._head.is_ragged:
                    found[row] = self._frames[row].size, sizes
        if not found:
            return
        counts = Counter(found.values())
        row = max(found, key=lambda row: (any(found[row][1]), counts[found[row]], found[row]))
        self._usual_size, sizes = found[row]
        if not (self._is_raw or self._is_text):
            paths = (self._root / name for name in self._files[row])
            self._usual = layout_of(read_values(path, self._dtype) for path in paths)
            return
        try:
            self._usual = self._fitted(row, sizes)
        except BadResultError as error:
            raise UserError(f"{self.origin}: {error}.") from None

    def _sizes(self, row: int) -> Sizes:
        paths = [self._root / name for name in self._files[row]]
        return tuple(
            checked_size(path) if self._is_raw else read_values(path, self._dtype).nbytes
            for path in paths
        )

    def _fitted(self, row: int, sizes: Sizes) -> Layout:
        like: Layout = ()
        if self._reference and self._reference.has(row) and not self._shapes:
            with suppress(BadResultError):  # the reference lists it
                like = self._reference.layout(row)
        key = self._frames[row].size, sizes, like
        if key not in self._known:
            self._known[key] = self._only_fit(self._frames[row], sizes, like)
        return self._known[key]

    def _only_fit(self, frame: Frame, sizes: Sizes, like: Layout) -> Layout:
        if self._shapes:
            guesses = self._fitting(self._stated(sizes), sizes)
        else:
            guesses = self._fitting(self._resembling(like, sizes), sizes)
            guesses = guesses or self._fitting(self._head.layouts(sizes, frame), sizes)
        layouts = [one.layout for one in guesses if one.is_usual] or [one.layout for one in guesses]
        if len(layouts := list(dict.fromkeys(layouts))) == 1:
            return layouts[0]
        unit = "values" if self._is_text else "bytes"
        counts = " + ".join(f"{size // 4 if self._is_text else size:,}" for size in sizes)
        results = f"results of {counts} {unit}"
        if layouts:
            by_type = len({layout[0].dtype for layout in layouts}) == len(layouts)
            example = [f"{one.dtype} {'x'.join(map(str, one.shape))}" for one in layouts[0]]
            remedy = "`dtype`" if by_type else f"`shapes`, as in `shapes: [{', '.join(example)}]`"
            options = " or ".join(map(in_words, layouts[:4]))
            raise BadResultError(f"{results} may be {options}. Say which with {remedy}")
        if self._shapes:
            raise BadResultError(f"{results} do not fit `shapes`. Check it, and `output`")
        raise BadResultError(
            f"{results} cannot be {self._head.expects(frame)}. Check the model and `output`, "
            "or give their `shapes`"
        )

    def _fitting(self, guesses: Iterator[Guess], sizes: Sizes) -> list[Guess]:
        usual = [spec.dtype for spec in self._usual]
        fitting = []
        for layout, is_usual in guesses:
            if self._is_text and all(np.dtype(one.dtype).itemsize == 4 for one in layout):
                layout = tuple(Spec("float32", one.shape) for one in layout)
            dtypes = [one.dtype for one in layout]
            has_types = set(dtypes) == {"float32"} if self._is_text else usual in ([], dtypes)
            if has_types and tuple(one.nbytes for one in layout) == sizes:
                fitting.append(Guess(layout, is_usual))
        return fitting

    def _stated(self, sizes: Sizes) -> Iterator[Guess]:
        stated = self._shapes
        if isinstance(stated, dict):
            if set(stated) != set(self.record["names"]):
                names = ", ".join(self.record["names"])
                raise UserError(f"{self.origin} has the outputs {names}. Give `shapes` for those.")
            by_name = {_plain(name): text for name, text in stated.items()}
            stated = [by_name[_plain(name)] for name in self.names]
        choices = []
        for text, size in zip(stated, sizes, strict=False):
            dtype, _, sides = text.rpartition(" ")
            dtypes = ["float32"] if self._is_text else [dtype] if dtype else self._head.dtypes()
            choices.append([_filled(one, sides, size) for one in dtypes])
        return map(Guess, product(*choices)) if len(stated) == len(sizes) else iter(())

    def _resembling(self, like: Layout, sizes: Sizes) -> Iterator[Guess]:
        """A device may keep fewer bits than the model that it is set against."""
        layout = []
        for spec, size in zip(like, sizes, strict=False):
            kin = FLOATS if np.dtype(spec.dtype).kind == "f" else _INTEGERS
            dtypes = ["float32"] if self._is_text else [self._dtype, spec.dtype, *kin]
            options = (Spec(dtype, spec.shape) for dtype in dtypes if dtype)
            layout.append(next((one for one in options if one.nbytes == size), spec))
        is_as_stated = self._is_text or self._dtype in (None, *(one.dtype for one in layout))
        if len(like) == len(sizes) and is_as_stated:
            yield Guess(tuple(layout))


def _filled(dtype: str, sides: str, size: int) -> Spec:
    """A side of -1 takes what is left."""
    shape = tuple(map(int, sides.split("x")))
    rest = size // abs(Spec(dtype, shape).nbytes)
    return Spec(dtype, tuple(rest if side < 0 else side for side in shape))


def _plain(name: str) -> str:
    """QNN puts _ for all else in a tensor's name, and before a leading digit."""
    return re.sub(r"\W", "_", name).lstrip("_")


def _order_by_name(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    places = {_plain(name): place for place, name in enumerate(ours)}
    wanted = list(map(_plain, theirs))
    return [places[name] for name in wanted] if sorted(wanted) == sorted(places) else []
