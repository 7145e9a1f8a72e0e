"""A device's results as named outputs. Raw and text files do not say their shapes, so those come
from `shapes`, from the score that they are set against, or from the head."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.records import Record
from tensormill.core.text import UTF8, decode, detect_encoding, read_as
from tensormill.scoring.heads.base import FLOATS, Guess, RawFiles
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import (
    BadResultError,
    Layout,
    Named,
    Outputs,
    Spec,
    in_words,
    layout_of,
)
from tensormill.scoring.runners.base import OutputsSource, several_outputs

MAX_RESULT_BYTES = 256 * 10**6
_MAX_TEXT_BYTES = 64 * 10**6
_LEAST_NORMAL_HALF = 0x400  # the bits of 6e-5; some score of every sample is further from 0
_FILES_TO_AGREE = 101  # on the usual size
_INTEGERS = ("int64", "int32")
Sizes = tuple[int, ...]  # in bytes, with text counted as float32


@dataclass(frozen=True, kw_only=True)
class ResultFiles(Record):
    """Paths inside the device's folder."""

    file_name = "files.json"

    of_rows: list[list[str | None]]  # for each sample, the file of each output
    endings: list[str]  # how each output's files are named
    strays: list[str]  # named as results are, but of no sample
    others: list[str]


class DeviceOutputs(Outputs):
    def __init__(
        self,
        reading: OutputsSource,
        root: Path,
        dtype: str | None,
        shapes: list[str] | dict[str, str] | None,
    ) -> None:
        super().__init__(reading.record)
        self._root = root
        self._dtype = dtype
        self._shapes = shapes
        self._frames = reading.frames
        self._head = reading.head
        self._reference = reading.reference
        self._known: dict[object, Layout] = {}
        self._usual: Layout = ()

        found = ResultFiles.read(reading.folder)
        self.strays = found.strays
        self._files = found.of_rows
        self._take_order_of_reference()
        if len(self.names) > 1 and not self._head.takes_several:
            raise several_outputs(self.origin, found.endings)
        rows = [row for row in range(len(self._frames)) if self.has(row)]
        if not rows:
            raise UserError(f"{self.origin} has all outputs for no sample. Run the device again.")
        first = self._paths(rows[0])
        if len({(_is_raw(path), _is_text(path)) for path in first}) > 1:
            raise several_outputs(self.origin, found.endings)
        self._is_raw = _is_raw(first[0])
        self._is_text = _is_text(first[0])

        some_rows = rows[:: len(rows) // _FILES_TO_AGREE + 1]
        form = ""
        if not self._is_raw:
            paths = [path for row in some_rows for path in self._paths(row)]
            form = f" as {_stored_as(self.origin, paths, dtype)}"
        self._find_usual(some_rows)
        held = f" of {in_words(self._usual)} {self._head.noun}" if self._usual else ""
        ignored = f"; ignored {examples(found.others)}" if found.others else ""
        say(f"{self.origin}: {counted(len(rows), 'result')}{held}{form}{ignored}")

    def _take_order_of_reference(self) -> None:
        """If the outputs have the same names. QNN's files have no order of their own."""
        if not self._reference:
            return
        numbers = {_plain(name): number for number, name in enumerate(self.names)}
        wanted = [_plain(name) for name in self._reference.names]
        if sorted(wanted) == sorted(numbers):
            self.names = self._reference.names
            self._files = [[files[numbers[name]] for name in wanted] for files in self._files]

    def _paths(self, row: int) -> list[Path]:
        return [self._root / name for name in self._files[row] if name]

    def has(self, row: int) -> bool:
        return all(self._files[row])

    def where(self, row: int) -> str:
        return examples([name for name in self._files[row] if name], 2)

    def remedy(self, all_are_bad: bool) -> str:
        if all_are_bad:
            return "Check `task`, `head`, `output` and `dtype`, or run the device again"
        return "Run the device again into an empty folder"

    def layout(self, row: int) -> Layout:
        return layout_of(self.read(row).values())

    def read(self, row: int) -> Named:
        paths = self._paths(row)
        if self._is_raw and self._usual:
            pairs = zip(paths, self._usual, strict=True)
            arrays = [_read_values(path, spec.dtype) for path, spec in pairs]
        else:
            arrays = [_read_values(path, self._dtype) for path in paths]
        if not self._usual:
            raise BadResultError("empty")
        if self._frames[row].size == self._usual_size and not self._head.is_ragged:
            layout = self._usual
        elif self._is_raw or self._is_text:
            layout = self._fitted(row, tuple(array.nbytes for array in arrays))
        else:
            layout = layout_of(arrays)

        named = {}
        noun = self._head.noun
        for name, array, spec in zip(self.names, arrays, layout, strict=True):
            count = math.prod(spec.shape)
            if array.size != count:
                raise BadResultError(f"wrong size, {array.size:,} {noun} and not {count:,}")
            if not np.isfinite(array).all():
                raise BadResultError(f"NaN or infinite {noun}")
            named[name] = array.reshape(spec.shape)
        return named

    def _find_usual(self, rows: Sequence[int]) -> None:
        """The commonest result settles the types, so that a half-written file is no float16."""
        forms = {}
        for row in rows:
            with suppress(BadResultError):  # it is listed with the others
                sizes = self._sizes(row)
                if any(sizes) or self._head.is_ragged:
                    forms[row] = self._frames[row].size, sizes
        if not forms:
            return
        counts = Counter(forms.values())

        def usualness(row: int) -> tuple[object, ...]:
            _, sizes = forms[row]
            return any(sizes), counts[forms[row]], forms[row]

        row = max(forms, key=usualness)
        self._usual_size, sizes = forms[row]
        if not (self._is_raw or self._is_text):
            self._usual = layout_of(_read_values(path, self._dtype) for path in self._paths(row))
            return
        try:
            self._usual = self._fitted(row, sizes)
        except BadResultError as error:
            raise UserError(f"{self.origin}: {error}.") from None

    def _sizes(self, row: int) -> Sizes:
        if self._is_raw:
            return tuple(_checked_size(path) for path in self._paths(row))
        return tuple(_read_values(path, self._dtype).nbytes for path in self._paths(row))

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
        # The `dtype` of a text is about bit patterns, and no head's business.
        files = RawFiles(sizes, None if self._is_text else self._dtype)
        if self._shapes:
            guesses = self._fitting(self._stated(files), sizes)
        else:
            guesses = self._fitting(self._resembling(like, sizes), sizes)
            guesses = guesses or self._fitting(self._head.layouts(files, frame), sizes)
        usual = [guess for guess in guesses if guess.is_usual]
        layouts = list(dict.fromkeys(guess.layout for guess in usual or guesses))
        if len(layouts) != 1:
            raise BadResultError(self._why_no_fit(frame, sizes, layouts))
        return layouts[0]

    def _why_no_fit(self, frame: Frame, sizes: Sizes, layouts: Sequence[Layout]) -> str:
        if self._is_text:
            results = "results of " + " + ".join(f"{size // 4:,}" for size in sizes) + " values"
        else:
            results = "results of " + " + ".join(f"{size:,}" for size in sizes) + " bytes"
        if layouts:
            remedy = "`dtype`"
            if len({layout[0].dtype for layout in layouts}) < len(layouts):
                shapes = [f"{spec.dtype} {'x'.join(map(str, spec.shape))}" for spec in layouts[0]]
                remedy = f"`shapes`, as in `shapes: [{', '.join(shapes)}]`"
            choices = " or ".join(map(in_words, layouts[:4]))
            return f"{results} may be {choices}. Say which with {remedy}"
        if self._shapes:
            return f"{results} do not fit `shapes`. Check it, and `output`"
        return (
            f"{results} cannot be {self._head.expects(frame)}. Check the model and `output`, "
            "or give their `shapes`"
        )

    def _fitting(self, guesses: Iterator[Guess], sizes: Sizes) -> list[Guess]:
        usual_dtypes = [spec.dtype for spec in self._usual]
        fitting = []
        for layout, is_usual in guesses:
            if self._is_text:  # whose numbers are all read as float32
                has_types = all(np.dtype(spec.dtype).itemsize == 4 for spec in layout)
                layout = tuple(Spec("float32", spec.shape) for spec in layout)
            else:
                has_types = not usual_dtypes or usual_dtypes == [spec.dtype for spec in layout]
            if has_types and tuple(spec.nbytes for spec in layout) == sizes:
                fitting.append(Guess(layout, is_usual))
        return fitting

    def _stated(self, files: RawFiles) -> Iterator[Guess]:
        shapes = self._shapes or []
        if isinstance(shapes, dict):
            if set(shapes) != set(self.record.names):
                names = ", ".join(self.record.names)
                raise UserError(f"{self.origin} has the outputs {names}. Give `shapes` for those.")
            by_name = {_plain(name): text for name, text in shapes.items()}
            shapes = [by_name[_plain(name)] for name in self.names]
        if len(shapes) != len(files.sizes):
            return
        choices = []
        for text, size in zip(shapes, files.sizes, strict=True):
            own_dtype, _, sides = text.rpartition(" ")
            dtypes = [own_dtype] if own_dtype else files.dtypes()
            if self._is_text:
                dtypes = ["float32"]
            choices.append([_filled(dtype, sides, size) for dtype in dtypes])
        for layout in product(*choices):
            yield Guess(layout)

    def _resembling(self, like: Layout, sizes: Sizes) -> Iterator[Guess]:
        """A device may keep fewer bits than the model that it is set against."""
        if len(like) != len(sizes):
            return
        layout = []
        for spec, size in zip(like, sizes, strict=True):
            kin = FLOATS if np.dtype(spec.dtype).kind == "f" else _INTEGERS
            dtypes = ["float32"] if self._is_text else [self._dtype, spec.dtype, *kin]
            choices = (Spec(dtype, spec.shape) for dtype in dtypes if dtype)
            layout.append(next((choice for choice in choices if choice.nbytes == size), spec))
        if self._is_text or not self._dtype or any(spec.dtype == self._dtype for spec in layout):
            yield Guess(tuple(layout))


def _filled(dtype: str, sides: str, size: int) -> Spec:
    """A side of -1 takes what is left."""
    shape = tuple(map(int, sides.split("x")))
    rest = size // abs(Spec(dtype, shape).nbytes)
    return Spec(dtype, tuple(rest if side < 0 else side for side in shape))


def _plain(name: str) -> str:
    """QNN puts _ for all else in a tensor's name, and before a leading digit."""
    return re.sub(r"\W", "_", name).lstrip("_")


# Reading one file.


def _is_raw(path: Path) -> bool:
    return path.name.lower().endswith((".bin", ".raw"))


def _is_text(path: Path) -> bool:
    return path.name.lower().endswith(".txt")


def _checked_size(path: Path) -> int:
    if not path.is_file():
        raise BadResultError("a broken link, or not a regular file")
    max_bytes = _MAX_TEXT_BYTES if _is_text(path) else MAX_RESULT_BYTES
    size = path.stat().st_size
    if size > max_bytes:
        raise BadResultError(f"over {byte_size(max_bytes)}")
    return size


def _stored_as(origin: str, paths: Sequence[Path], stated_dtype: str | None) -> str:
    """What text or .npy results hold, judged from some of them. A doubt is refused."""
    has_bits = False
    notice = ""
    for path in paths:
        with suppress(BadResultError):  # it is listed with the others
            has_bits |= _may_be_half_bits(_read(path, "float32"))
            if not notice and _is_text(path):
                data = path.read_bytes()
                encoding = detect_encoding(data)
                if encoding != UTF8:
                    notice = read_as(encoding, decode(data, encoding))
    if notice:
        say(f"{origin}: results were {notice}. If that is wrong, save them as UTF-8.")
    if has_bits and not stated_dtype:
        raise UserError(
            f"{origin}: the results are whole numbers up to 65,535. ais_bench --pipeline 1 writes "
            "float16 scores so, as their bit patterns. If these are such, set `dtype: float16`; "
            "if they are the scores themselves, `dtype: float32`."
        )
    if has_bits and stated_dtype == "float16":
        return "float16 bit-pattern"
    return paths[0].suffix.removeprefix(".")


def _read_values(path: Path, dtype: str | None) -> Array:
    """Only .npy keeps a shape. `dtype` is that of a raw file, or the stated one of another."""
    values = _read(path, dtype or "float32")
    if dtype == "float16" and _may_be_half_bits(values):
        values = values.view(np.float16)
    with np.errstate(all="ignore"):
        return values.astype(np.float32) if _is_text(path) else np.asarray(values)


def _may_be_half_bits(values: Array) -> bool:
    """Ascend's C++ type for float16 is an unsigned integer, and is printed and saved as one."""
    return values.dtype == np.uint16 and bool((values >= _LEAST_NORMAL_HALF).any())


def _read(path: Path, dtype: str) -> Array:
    size = _checked_size(path)
    if not _is_raw(path):
        return _from_text(path) if _is_text(path) else _from_npy(path)
    if size % np.dtype(dtype).itemsize:
        raise BadResultError(f"{size:,} bytes, which is no whole number of {dtype} values")
    return np.fromfile(path, dtype)


def _from_npy(path: Path) -> Array:
    try:
        # Mapped, so that a header which claims terabytes allocates nothing.
        values: Array = np.lib.format.open_memmap(path, mode="r")
    except Exception:  # a damaged header raises all kinds
        raise BadResultError("not a whole .npy file of numbers") from None
    if values.dtype.kind not in "fiub":
        raise BadResultError(f"holds {values.dtype}, not numbers")
    return values


def _from_text(path: Path) -> Array:
    data = path.read_bytes()
    try:
        text = decode(data, detect_encoding(data))
    except UnicodeError:
        raise BadResultError("not text") from None
    # Where spaces or lines part the numbers, a bare comma is a decimal mark, and is refused.
    separator = r"[\s;\[\]]+|,\s+" if re.search(r"\d\s+[-\d]", text) else r"[\s,;\[\]]+"
    words = [word for word in re.split(separator, text) if word]
    try:
        values = np.array(words, dtype=np.float64)
    except ValueError as error:
        raise BadResultError(f"not a list of numbers ({str(error)[-60:]})") from None
    fits = (values >= 0) & (values < 2**16) & (values == values.round())
    return values.astype(np.uint16) if fits.all() else values
