"""Tokenising with a model's own tokenizer: windows, truncation and padding."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensormill.core.errors import UnusableSampleError, UserError
from tensormill.exports.kind import Converted, Converter, Target
from tensormill.recipes import hub, processors

_NO_LISTS = {"return_attention_mask": False, "return_token_type_ids": False}  # we read `encodings`
_MAX_DEFAULT_BLOCK = 8192  # the logits of a longer one take gigabytes


class TokenConverter(Converter):
    decodes_lazily = True

    def __init__(self, targets: Sequence[Target]) -> None:
        self._encoders = {
            target.name: _Encoder(Path(target.path), target.steps["huggingface"])
            for target in targets
        }

    def decode(self, source: str, data: bytes, targets: Sequence[str]) -> Any:
        sample = json.loads(data)
        try:
            "".join(sample["parts"]).encode()
        except UnicodeEncodeError:
            raise UnusableSampleError("has half of an escaped character") from None
        return sample

    def convert(self, sample: Any, target: str) -> Converted | list[Converted]:
        encoder = self._encoders[target]
        if sample["form"] == "stream":
            return encoder.blocks(sample["parts"][0], sample.get("max_blocks"))
        windows = encoder.windows(sample["form"], sample["parts"])
        return windows if len(windows) > 1 else windows[0]


class _Tokens(NamedTuple):
    """Of one window, before it is padded."""

    ids: list[int]
    type_ids: list[int] | None = None
    places: list[Any] | None = None  # each one's range of characters, or its word


class _Encoder:
    def __init__(self, folder: Path, recipe: Mapping[str, Any]) -> None:
        tokenizer = processors.tokenizer(folder, recipe)
        self._tokenizer = tokenizer
        self._recipe = recipe
        self._lengths = sorted(recipe.get("length", ()))
        self._longest = processors.longest_of(recipe)
        # A tokenizer works these out anew each time that it is asked.
        self._unknown = tokenizer.unk_token_id
        self._pad_id = tokenizer.pad_token_id or 0
        self._pad_type_id = tokenizer.pad_token_type_id
        self._inputs = {name: hub.usual_name(name) for name in recipe["inputs"]}

    def windows(self, form: str, parts: list[str]) -> list[Converted]:
        """Plain texts are truncated, unless the recipe has an `overlap`."""
        notes = [] if all(part.strip() for part in parts) else ["empty"]
        overlap = processors.overlap_of(self._recipe, form)
        is_separate = processors.is_separate(self._recipe, form, parts)
        parts = processors.prefixed(self._recipe, form, parts)
        if is_separate:
            if "overlap" in self._recipe:
                raise UserError(
                    f"{self._recipe['name']} makes one tensor of each text of a pair, so `overlap` "
                    "cannot apply. Remove it, or set `pairs: together`."
                )
            found = [self._truncated([part], notes) for part in parts]
        elif overlap is None:
            found = [self._truncated(parts, notes)]
        else:
            found = self._overlapping(form, parts, overlap, notes)
        return [self._padded(tokens, notes) for tokens in found]

    def blocks(self, text: str, max_blocks: int | None) -> list[Converted]:
        """The text is tokenised whole, so only its start and its end get special tokens."""
        if not self._lengths and self._longest > _MAX_DEFAULT_BLOCK:
            raise UserError(
                f"{self._recipe['name']} takes {self._longest:,} tokens, too many for one block of "
                "a stream. Give the recipe a `length`, such as 2048."
            )
        [prefixed] = processors.prefixed(self._recipe, "stream", [text])
        encoded = self._tokenizer(prefixed, verbose=False, **_NO_LISTS)
        ids = encoded["input_ids"]
        overlap = self._recipe.get("overlap", 0)
        starts = range(0, max(len(ids) - overlap, 1), self._longest - overlap)
        notes = ["limited"] if max_blocks and len(starts) > max_blocks else []
        blocks = []
        for start in starts[:max_blocks]:
            stop = min(start + self._longest, len(ids))
            places = None
            if self._tokenizer.is_fast:
                spans = map(encoded.encodings[0].token_to_chars, range(start, stop))
                places = [_without_prefix(span, len(prefixed) - len(text)) for span in spans]
            tokens = _Tokens(ids[start:stop], places=places)
            blocks.append(self._padded(tokens, notes, repeated=overlap if start else 0))
        return blocks

    def _truncated(self, parts: list[str], notes: list[str]) -> _Tokens:
        """Of one text, or of a pair together."""
        text = tuple(parts) if len(parts) == 2 else parts[0]
        keys = {"max_length": self._longest, "truncation": True}
        if self._tokenizer.is_fast:
            [encoding] = self._tokenizer([text], **keys, **_NO_LISTS).encodings
            tokens = _Tokens(encoding.ids, encoding.type_ids)
        else:
            encoded = self._tokenizer(*parts, **keys, return_token_type_ids=True)
            tokens = _Tokens(encoded["input_ids"], encoded["token_type_ids"])
        is_full = len(tokens.ids) >= self._longest
        if is_full and len(self._tokenizer(*parts, verbose=False)["input_ids"]) > self._longest:
            notes.append("truncated")
        return tokens

    def _overlapping(
        self, form: str, parts: list[str], overlap: int, notes: list[str]
    ) -> list[_Tokens]:
        if not self._tokenizer.is_fast:
            raise UserError(
                f"the tokenizer of {self._recipe['name']} does not say where its tokens lie, which "
                "questions, tagged words and `overlap` need. Use a `python` recipe."
            )
        is_pair = form != "words" and len(parts) == 2
        text: Sequence[str] = parts if form == "words" else parts[0]
        if is_pair:
            first = self._leaving_room(parts[0], overlap)
            if first != parts[0]:
                notes.append("shortened")
            text = (first, parts[1])
        encodings = self._tokenizer(
            [text],
            max_length=self._longest,
            is_split_into_words=form == "words",
            truncation="only_second" if is_pair else True,
            stride=overlap,
            return_overflowing_tokens=True,
            **_NO_LISTS,
        ).encodings
        return [
            _Tokens(encoding.ids, encoding.type_ids, self._places(form, encoding))
            for encoding in encodings
        ]

    def _places(self, form: str, encoding: Any) -> list[Any] | None:
        if form == "words":
            return list(encoding.word_ids)
        if form != "questions":
            return None
        _, prefix = processors.prefixed(self._recipe, form, ["", ""])
        pairs = zip(encoding.offsets, encoding.sequence_ids, strict=True)
        return [_without_prefix(span, len(prefix)) if part == 1 else None for span, part in pairs]

    def _leaving_room(self, question: str, overlap: int) -> str:
        """A window must hold some context that the one before it did not."""
        room = self._longest - self._tokenizer.num_special_tokens_to_add(pair=True) - overlap
        [tokens] = self._tokenizer([question], add_special_tokens=False, verbose=False).encodings
        if len(tokens.ids) < room:
            return question
        return self._leaving_room(question[: tokens.offsets[room // 2][0]], overlap)

    def _padded(self, tokens: _Tokens, notes: list[str], **more_details: int) -> Converted:
        count = len(tokens.ids)
        if not count and not self._lengths:
            raise UnusableSampleError("has no tokens")
        length = next((allowed for allowed in self._lengths if allowed >= count), count)
        start = length - count if self._recipe["pad_side"] == "left" else 0
        first_position = self._recipe.get("first_position", 0)
        real_and_padding = {
            "input_ids": (tokens.ids, self._pad_id),
            "attention_mask": (1, 0),
            "token_type_ids": (tokens.type_ids or 0, self._pad_type_id),
            "position_ids": (np.arange(count) + first_position, max(first_position - 1, 0)),
        }
        tensors = {}
        for name, usual_name in self._inputs.items():
            real, padding = real_and_padding[usual_name]
            tensors[name] = np.full(length, padding, self._recipe["dtype"])
            tensors[name][start : start + count] = real
        unknown = tokens.ids.count(self._unknown)
        details: dict[str, Any] = {"tokens": count, "unknown": unknown, **more_details}
        if tokens.places is not None:
            details["places"] = [None] * start + tokens.places + [None] * (length - start - count)
        notes = list(dict.fromkeys(notes))
        return Converted(tensors, details, [*notes, "unknown"] if unknown else notes)


def _without_prefix(span: tuple[int, int] | None, prefix_length: int) -> tuple[int, int] | None:
    """A token's range in the text itself. None for a special token, or one of the prefix."""
    if span is None or not prefix_length:
        return span
    start, stop = span
    return (max(start - prefix_length, 0), stop - prefix_length) if stop > prefix_length else None
