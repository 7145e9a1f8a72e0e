"""A device's result files, read as they are stored. settling/ works out what they mean."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.text import UTF8, decode, detect_encoding, read_as
from tensormill.scoring.lazy import Array, np
from tensormill.scoring.outputs import (
    BadResultError,
    Form,
    Layout,
    Named,
    Outputs,
    Spec,
    in_words,
    layout_of,
)
from tensormill.scoring.runners.base import TEXT, OutputsSource, several_outputs
from tensormill.scoring.runners.device_files import MAX_RESULT_BYTES, ResultFiles
from tensormill.scoring.runners.text_results import JUDGED_LENGTH, TextForm
from tensormill.scoring.sibling_texts import SiblingTexts
from tensormill.scoring.signature import OutputSignature, Stated

_MAX_TEXT_BYTES = 64 * 10**6
_LEAST_NORMAL_HALF = 0x400  # the bits of 6e-5; some score of every sample is further from 0
_FILES_TO_JUDGE = 101


class DeviceOutputs(Outputs):
    is_checked = True

    def __init__(
        self, reading: OutputsSource, root: Path, files: ResultFiles, encoding: str | None = None
    ) -> None:
        super().__init__(reading.record)
        self._root = root
        self._found = files
        self.strays = self._found.strays
        self._files = self._found.of_rows
        if len(self.names) > 1 and not reading.head.takes_several:
            raise several_outputs(self.origin, self._found.endings)
        self._rows = [row for row in range(len(reading.frames)) if self.has(row)]
        if not self._rows:
            raise UserError(f"{self.origin} has all outputs for no sample. Run the device again.")
        forms = {_form(path) for path in self._paths(self._rows[0])}
        if len(forms) > 1:
            raise several_outputs(self.origin, self._found.endings)
        [self.form] = forms
        self._are_widened = [name in reading.stated.widened for name in self.names]

        self._generated = None
        if reading.head.name == TEXT:  # whose files are no numbers to settle
            paths = [self._paths(row)[0] for row in self._rows]
            self._generated = _GeneratedFiles(self.origin, paths, reading.stated, encoding)
            self.form = "final"
            self.signature = list(reading.stated.outputs)
            ignored = f"; ignored {examples(files.others)}" if files.others else ""
            say(f"{self.origin}: {counted(len(self._rows), 'result')}{ignored}")
            return

        self._text_forms = [TextForm()] * len(self.names)
        self._are_half_bits = [False] * len(self.names)
        some_rows = self._rows[:: len(self._rows) // _FILES_TO_JUDGE + 1]
        for index in range(len(self.names) if self.form != "bytes" else 0):
            paths = [self._paths(row)[index] for row in some_rows]
            if self.form == "text":
                self._settle_text(index, paths, keeps_columns=not reading.head.knows_shapes)
            declared = reading.stated.declared[index].dtype
            if declared in ("int8", "uint8"):  # which large numbers cannot be
                declared = None
            self._settle_bits(index, paths, reading.stated.type_of(index) or declared)

    def _settle_text(self, index: int, paths: Sequence[Path], keeps_columns: bool) -> None:
        texts = []
        notice = ""
        for path in paths:
            with suppress(BadResultError):  # it is listed with the others
                text, encoding = _text(path)
                if encoding != UTF8:
                    notice = notice or read_as(encoding, text)
                if len(text) > JUDGED_LENGTH:
                    text = text[:JUDGED_LENGTH].rpartition("\n")[0] or text[:JUDGED_LENGTH]
                texts.append(text)
        if notice and not index:
            say(f"{self.origin}: results were {notice}. If that is wrong, save them as UTF-8.")
        form = self._text_forms[index] = TextForm.of(self.origin, texts, keeps_columns)
        files = self._found.endings[index]
        if form.has_title:
            self.assumptions.append(f"the first line of {files} is a title")
        if form.has_decimal_commas:
            self.assumptions.append(f"the commas in {files} are decimal marks")
        if form.has_index_column:
            self.assumptions.append(f"the first column of {files} only numbers the lines")

    def _settle_bits(self, index: int, paths: Sequence[Path], dtype: str | None) -> None:
        """Ascend's C++ type for float16 is an unsigned integer, and is printed and saved as one."""
        if dtype not in (None, "float16"):
            return
        votes = []
        for path in paths:
            with suppress(BadResultError):  # it is listed with the others
                values = self._numbers(index, path)
                if not _may_be_bits(values):
                    return
                votes.append(bool((values >= _LEAST_NORMAL_HALF).any()))
        if any(votes) and not dtype:
            raise UserError(
                f"{self.origin}: the results are whole numbers up to 65,535. ais_bench "
                "--pipeline 1 writes float16 scores so, as their bit patterns. If these are such, "
                "set `dtype: float16`; if they are the scores themselves, `dtype: float32`. "
                "If they are quantised codes, give their `signature`, with the `dtype` uint16."
            )
        self._are_half_bits[index] = any(votes)

    def announce(self, layout: Layout, noun: str) -> None:
        held = f" of {in_words(layout)} {noun}" if layout else ""
        form = {"bytes": "", "text": " as txt", "arrays": " as npy"}[self.form]
        if any(self._are_widened):
            form += ", from bfloat16"
        if any(self._are_half_bits):
            form = " as float16 bit-pattern"
        ignored = f"; ignored {examples(self._found.others)}" if self._found.others else ""
        say(f"{self.origin}: {counted(len(self._rows), 'result')}{held}{form}{ignored}")

    def _paths(self, row: int) -> list[Path]:
        return [self._root / name for name in self._files[row] if name]

    def has(self, row: int) -> bool:
        return all(self._files[row])

    def is_native(self, index: int) -> bool:
        return self._found.endings[index].lower().endswith("_native.raw")

    def where(self, row: int) -> str:
        return examples([name for name in self._files[row] if name], 2)

    def remedy(self, all_are_bad: bool) -> str:
        if all_are_bad:
            return "Check `task`, `head`, `output` and `dtype`, or run the device again"
        return "Run the device again into an empty folder"

    def layout(self, row: int) -> Layout:
        if self.form != "bytes":
            return layout_of(self.read(row).values())
        sizes = zip(map(_checked_size, self._paths(row)), self._are_widened, strict=True)
        return tuple(
            Spec("uint8", (2 * size if is_widened else size,)) for size, is_widened in sizes
        )

    def read(self, row: int) -> Named:
        paths = enumerate(self._paths(row))
        return {self.names[index]: self._stored(index, path) for index, path in paths}

    def _stored(self, index: int, path: Path) -> Array:
        if self._generated:
            return self._generated.read(path)
        if self.form == "bytes":
            size = _checked_size(path)
            if not self._are_widened[index]:
                return np.fromfile(path, np.uint8)
            if size % 2:
                raise BadResultError(f"{size:,} bytes, which is no whole number of bfloat16 values")
            return _from_bfloat16(np.fromfile(path, np.uint16)).view(np.uint8)
        values = self._numbers(index, path)
        if self._are_widened[index] and self.form == "arrays" and values.dtype.kind in "iu":
            if values.itemsize != 2:
                raise BadResultError(f"holds {values.dtype}, and no bit patterns of bfloat16")
            return _from_bfloat16(values.view(np.uint16))
        if self._are_half_bits[index]:
            if not _may_be_bits(values):
                raise BadResultError("not float16 bit patterns, as the other results are")
            values = values.astype(np.uint16).view(np.float16)
        with np.errstate(all="ignore"):
            return values.astype(np.float32) if self.form == "text" else np.asarray(values)

    def _numbers(self, index: int, path: Path) -> Array:
        if self.form == "arrays":
            return _from_npy(path)
        values = self._text_forms[index].values(_text(path)[0])
        fits = (values >= 0) & (values < 2**16) & (values == values.round())
        return values.astype(np.uint16) if fits.all() else values


class _GeneratedFiles:
    """Each holds a text or token ids, which the head tells apart. A text is given in UTF-8."""

    def __init__(
        self, origin: str, paths: Sequence[Path], stated: Stated, encoding: str | None
    ) -> None:
        self._output: OutputSignature = stated.outputs[0]
        self._dtype = stated.type_of(0)
        self._texts = SiblingTexts([path for path in paths if path.is_file()], encoding)
        if self._output.scale or (self._output.shape and _form(paths[0]) == "text"):
            raise UserError(f"{origin}: nothing in these results depends on `{stated.key}`.")

    def read(self, path: Path) -> Array:
        _checked_size(path)
        if _form(path) == "text":
            try:
                text = self._texts.read(path, _MAX_TEXT_BYTES, path.name, "save it as UTF-8")
            except UserError:
                raise BadResultError("not text") from None
            return np.frombuffer(text.encode(), np.uint8)
        if _form(path) == "arrays":
            values = _from_npy(path, kinds="fiubSU")
            if values.dtype.kind not in "SU":
                return self._first_row(np.asarray(values))
            first = values.flat[0] if values.size else ""
            data = first.encode(errors="replace") if isinstance(first, str) else first
            return np.frombuffer(data, np.uint8)
        values = np.fromfile(path, np.uint8)
        if self._dtype and values.size % np.dtype(self._dtype).itemsize:
            raise BadResultError(f"{values.size:,} bytes are no whole number of {self._dtype}")
        return self._first_row(values.view(self._dtype or "uint8"))

    def _first_row(self, values: Array) -> Array:
        """Raw bytes, whose type may not be known yet, have several values for each id."""
        shape = self._output.shape
        if not shape or -1 in shape:
            return values
        width, rest = divmod(values.size, math.prod(self._output.stored or shape))
        if rest or not width:
            raise BadResultError("its size does not fit the shape that the score gives")
        return values.ravel()[: width * shape[-1]]


def _form(path: Path) -> Form:
    name = path.name.lower()
    if name.endswith((".bin", ".raw")):
        return "bytes"
    return "text" if name.endswith(".txt") else "arrays"


def _from_bfloat16(bits: Array) -> Array:
    """It is the upper half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _may_be_bits(values: Array) -> bool:
    return values.dtype == np.uint16


def _checked_size(path: Path) -> int:
    if not path.is_file():
        raise BadResultError("a broken link, or not a regular file")
    max_bytes = _MAX_TEXT_BYTES if _form(path) == "text" else MAX_RESULT_BYTES
    size = path.stat().st_size
    if size > max_bytes:
        raise BadResultError(f"over {byte_size(max_bytes)}")
    return size


def _from_npy(path: Path, kinds: str = "fiub") -> Array:
    _checked_size(path)
    try:
        # Mapped, so that a header which claims terabytes allocates nothing.
        values: Array = np.lib.format.open_memmap(path, mode="r")
    except Exception:  # a damaged header raises all kinds
        raise BadResultError("not a whole .npy file of numbers") from None
    if values.dtype.kind not in kinds:
        raise BadResultError(f"holds {values.dtype}, not numbers")
    return values


def _text(path: Path) -> tuple[str, str]:
    """With its encoding."""
    _checked_size(path)
    data = path.read_bytes()
    encoding = detect_encoding(data)
    try:
        return decode(data, encoding), encoding
    except UnicodeError:
        raise BadResultError("not text") from None
