"""The head of a model that generates its text. The whole run says in which form it comes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal, TypeVar

from tensormill.core.errors import UserError
from tensormill.core.text import UTF8, detect_encoding, is_utf8, read_as
from tensormill.fields import ANY_CASE
from tensormill.recipes.vocabularies import Vocabulary
from tensormill.scoring.heads.base import Expected, Guess, Head, Integers, RawFiles, is_whole
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named, Spec
from tensormill.scoring.runners.base import CUT_SHORT, TEXT
from tensormill.scoring.survey import Survey

Item = TypeVar("Item")
_ID_TYPES = ("int64", "int32", "float32", "float64", "uint16")  # the narrower fit more by chance
_JUDGED_IDS = 3  # of each row, as what follows its end may be anything
_ADDED_TOKENS = 2048  # that a vocab.json may leave out. Whisper has 1,609
_BINARY = re.compile(rb"[\0-\x08\x0e-\x16]")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,18})(\.\d*)?([eE][-+]?\d\d?)?", re.ASCII)
_AROUND_NUMBERS = re.compile(r"(?m)^[ \t]*#.*$|\b(tensor|array)\(|dtype=[\w.]+|[,;\"\[\]()]")
_SPELT_OUT = re.compile(r"<\|[\w.]+\|>|</?s>|<pad>")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # of a terminal
_NEEDS_DICTIONARY = "the model's folder, its tokenizer.json or its vocab.json as `dictionary`"


class CutShort(str):
    """A text that the model had not ended when it was stopped."""


@dataclass(frozen=True, kw_only=True)
class ExpectedText(Expected):
    vocabulary: Vocabulary | None = None
    has_numeric_truth: bool = False  # so that numbers in a result may well be its text


class GeneratedText(Head):
    """A result is a text, or the ids of its tokens: as an array, raw, or printed."""

    name = TEXT
    is_ragged = True
    may_repeat = True

    class Options(Head.Options):
        generated: Annotated[Literal["text", "ids"], ANY_CASE] | None = None
        """Whether results that are printed numbers are texts or ids. By default the run tells."""

    options: Options
    _raw_type: str | None = None  # of the ids, if the results' bytes are no text
    _are_printed_ids = False
    _encoding = UTF8
    _start: int | None = None  # the special token that the rows start with
    _have_ends = False  # whether rows keep their end token
    _are_zero_padded = False  # with no end token before the zeros

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        yield Guess((Spec("uint8", (files.sizes[0],)),))

    def integers(self, spec: Spec, frame: Frame) -> Integers:
        return "values"

    def expects(self, frame: Frame) -> str:
        if self._vocabulary:
            return "a text or a row of token ids"
        return f"a text. Token ids, and a CTC model's scores, need {_NEEDS_DICTIONARY}"

    def settle(self, survey: Survey) -> None:
        samples = [outputs for outputs, _ in survey.samples()]
        arrays = [values for outputs in samples for values in outputs.values()]
        files = [array.tobytes() for array in arrays if array.dtype == np.uint8 and array.any()]
        if _most(files, lambda data: _BINARY.search(data.rstrip(b"\0"))):
            self._raw_type = self._type_of(files)
        elif files:
            self._settle_texts(files, may_be_ids=TEXT not in samples[0])
        rows = [ids for ids in map(self._ids, arrays) if ids]
        form = "ids" if rows else "text"
        if self.options.generated not in (None, form):
            raise UserError(f"the results are no {self.options.generated}. Remove `generated`.")
        self.record(generated=form)
        if rows and self._vocabulary:
            self._settle_rows(rows, self._vocabulary)

    def _type_of(self, files: Sequence[bytes]) -> str:
        """Bytes that are no ids in any type are left for `decode` to refuse."""
        fitting = (dtype for dtype in _ID_TYPES if _most(files, partial(self._may_be_ids, dtype)))
        return next(fitting, "float32")

    def _may_be_ids(self, dtype: str, data: bytes) -> bool:
        if not self._vocabulary or len(data) % np.dtype(dtype).itemsize:
            return False
        values = np.frombuffer(data, dtype)
        if dtype == "uint16":  # any bytes would pass for these
            return bool(np.isin(values[1:], self._vocabulary.ends).any() and values[1::2].any())
        first = values[:_JUDGED_IDS]
        with np.errstate(invalid="ignore"):
            return is_whole(first) and bool(((first >= -100) & (first < 2**21)).all())

    def _settle_texts(self, files: Sequence[bytes], may_be_ids: bool) -> None:
        files = [data.rstrip(b"\0") for data in files]
        telling = [data for data in files if not data.isascii()]
        # A model may stop within a character, which makes no other encoding of its text.
        if len(telling) > 1 and _most(telling, lambda data: not is_utf8(data)):
            self._encoding = detect_encoding(b"\n".join(telling))
        if self._encoding != UTF8:
            how = read_as(self._encoding, self._text(telling[0]))
            self.assume(f"the results were {how}. If that is wrong, write them in UTF-8")
        rows = [_printed_numbers(self._text(data)) for data in files]
        if self.options.generated:
            self._are_printed_ids = self.options.generated == "ids"
        elif may_be_ids and _most(rows, lambda row: len(row) > 1):
            self._are_printed_ids = self._look_like_ids([row.tolist() for row in rows if len(row)])
            form, other = ("ids", "text") if self._are_printed_ids else ("text", "ids")
            self.assume(f"the results' numbers are {form}. If not, set `generated: {other}`")

    def _look_like_ids(self, rows: Sequence[Sequence[float]]) -> bool:
        if not _most(rows, lambda row: max(row) > 9):  # as of spoken digits
            return False
        ends = set(self._vocabulary.ends if self._vocabulary else ())
        has_numeric_truth = getattr(self.expected, "has_numeric_truth", False)
        return not has_numeric_truth or _most(rows, lambda row: ends.intersection(row[1:]))

    def _settle_rows(self, rows: Sequence[Sequence[int]], vocabulary: Vocabulary) -> None:
        [(first, count)] = Counter(row[0] for row in rows).most_common(1)
        # BART starts with its end token. In another model's rows that is an empty text.
        may_start = first not in vocabulary.ends or vocabulary.start in (None, first)
        if 2 * count > len(rows) and may_start and not vocabulary.writes(first):
            self._start = first
        self._have_ends = _most(rows, lambda row: set(row[1:]).intersection(vocabulary.ends))
        if vocabulary.writes(0) and not self._have_ends:
            self._are_zero_padded = _most(rows, lambda row: row[-2:] == [0, 0])
        if self._are_zero_padded:
            self.assume("the ids have no end token, so the zeros after them are padding")

    def decode(self, outputs: Named, frame: Frame) -> str:
        [values] = outputs.values()
        ids = self._ids(values)
        if ids is not None and self._vocabulary:
            return self._written_by(ids, self._vocabulary)
        data = values.tobytes().rstrip(b"\0")  # it may fill a buffer
        is_text = values.dtype == np.uint8 and not (self._raw_type or self._are_printed_ids)
        if not is_text or b"\0" in data:
            raise BadResultError(f"not {self._expected_form(frame)}")
        text = _COLOUR.sub("", self._text(data.removesuffix(CUT_SHORT)))
        if _SPELT_OUT.search(text):
            self.assume("special tokens in the results, such as </s>, are no part of their texts")
        text = " ".join(_SPELT_OUT.sub("", text).strip().splitlines())
        return CutShort(text) if data.endswith(CUT_SHORT) else text

    def from_python(self, value: Any, frame: Frame) -> Any:
        return value if isinstance(value, str) else super().from_python(value, frame)

    def _expected_form(self, frame: Frame) -> str:
        if not self._vocabulary or not self.used:
            return self.expects(frame)
        return "a text" if self.used["generated"] == "text" else "a row of token ids"

    def _text(self, data: bytes) -> str:
        return data.decode(self._encoding, errors="replace").removeprefix("\ufeff")

    def _ids(self, values: Array) -> list[int] | None:
        """Of the first row, which is the best of several beams. None if they are no ids."""
        if values.dtype == np.uint8:
            if self._are_printed_ids:
                text = self._text(values.tobytes().rstrip(b"\0"))
                values = _printed_numbers(text)
                if text.strip("[] \n") and not len(values):
                    return None
            elif self._raw_type and not values.size % np.dtype(self._raw_type).itemsize:
                values = np.frombuffer(values.tobytes(), self._raw_type)
            else:
                return None
        values = np.atleast_1d(np.squeeze(values))
        if values.ndim > 2 or not np.isfinite(values).all() or not is_whole(values):
            return None
        row = values[0] if values.ndim == 2 and values.size else values.ravel()
        return [int(token) for token in row.tolist()]

    def _written_by(self, ids: Sequence[int], vocabulary: Vocabulary) -> str:
        ids = _without_prompt(ids, vocabulary)
        if ids and ids[0] == self._start:
            ids = ids[1:]
        kept: list[int] = []
        has_ended = False
        for token in ids:
            has_ended = token in vocabulary.ends or token < 0
            if has_ended or (token == self._start and kept):  # there the next beam starts
                break
            if token >= len(vocabulary.tokens) + _ADDED_TOKENS:
                raise BadResultError(
                    f"the id {token:,} is none of the dictionary's {len(vocabulary.tokens):,}"
                )
            kept.append(token)
        while self._are_zero_padded and kept and not kept[-1]:
            kept.pop()
        text = " ".join(vocabulary.text(kept).splitlines())
        return CutShort(text) if kept and self._have_ends and not has_ended else text

    @cached_property
    def _vocabulary(self) -> Vocabulary | None:
        return self.expected.vocabulary if isinstance(self.expected, ExpectedText) else None


def _without_prompt(ids: Sequence[int], vocabulary: Vocabulary) -> Sequence[int]:
    """Whisper may be given earlier words, between a special token and its start token."""
    if not ids or ids[0] == vocabulary.start or vocabulary.writes(ids[0]):
        return ids
    for index, token in enumerate(ids):
        if token in vocabulary.ends:
            break
        if token == vocabulary.start:
            return ids[index:]
    return ids


def are_numbers(texts: Sequence[str]) -> bool:
    """Whether most of these texts are nothing but numbers."""
    return _most(texts, lambda text: len(_printed_numbers(text)))


def _printed_numbers(text: str) -> Array:
    """As C, Python and NumPy print them. Empty if the text has anything else."""
    words = _AROUND_NUMBERS.sub(" ", text).split()
    return np.array(words if all(map(_NUMBER.fullmatch, words)) else [], np.float64)


def _most(items: Sequence[Item], test: Callable[[Item], object]) -> bool:
    return 2 * sum(bool(test(item)) for item in items) > len(items)
