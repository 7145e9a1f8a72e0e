"""Tokenising with a model's own tokenizer: windows, truncation and padding."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UnusableSampleError
from tensormill.exports.kind import Converted, Converter, Target
from tensormill.recipes import hub, processors

_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_NO_LISTS = {"return_attention_mask": False, "return_token_type_ids": False}  # we read `encodings`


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
        windows = self._encoders[target].windows(sample["form"], sample["parts"])
        return windows if len(windows) > 1 else windows[0]


class _Encoder:
    def __init__(self, folder: Path, recipe: Mapping[str, Any]) -> None:
        tokenizer = processors.tokenizer(folder, recipe)
        self._tokenizer = tokenizer
        self._recipe = recipe
        self._lengths = sorted(recipe.get("length", ()))
        self._longest = processors.longest_of(recipe)
        # A tokenizer works these out anew each time that it is asked.
        self._unknown = tokenizer.unk_token_id
        self._padding = {
            "direction": tokenizer.padding_side,
            "pad_id": tokenizer.pad_token_id or 0,
            "pad_type_id": tokenizer.pad_token_type_id,
        }
        self._fields = {name: _FIELDS[hub.usual_name(name)] for name in recipe["inputs"]}

    def windows(self, form: str, parts: list[str]) -> list[Converted]:
        """Plain texts are truncated, unless the recipe has an `overlap`."""
        notes = [] if all(part.strip() for part in parts) else ["empty"]
        overlap = processors.overlap_of(self._recipe, form)
        is_pair = form != "words" and len(parts) == 2
        keys: dict[str, Any] = {"truncation": True}
        if overlap is not None:
            keys = {"truncation": "only_second" if is_pair else True, "stride": overlap}
            keys["return_overflowing_tokens"] = True
            if is_pair:
                first = self._leaving_room(parts[0], overlap)
                if first != parts[0]:
                    parts = [first, parts[1]]
                    notes.append("shortened")
        if form == "words":
            text: Sequence[str] = parts
        else:
            text = tuple(parts) if is_pair else parts[0]
        found = self._tokenizer(
            [text],
            max_length=self._longest,
            is_split_into_words=form == "words",
            **keys,
            **_NO_LISTS,
        ).encodings
        is_full = overlap is None and len(found[0]) >= self._longest
        if is_full and self._is_too_long(parts):
            notes.append("truncated")
        return [self._padded(form, tokens, notes) for tokens in found]

    def _is_too_long(self, parts: list[str]) -> bool:
        return bool(len(self._tokenizer(*parts, verbose=False)["input_ids"]) > self._longest)

    def _leaving_room(self, question: str, overlap: int) -> str:
        """A window must hold some context that the one before it did not."""
        room = self._longest - self._tokenizer.num_special_tokens_to_add(pair=True) - overlap
        [tokens] = self._tokenizer([question], add_special_tokens=False, verbose=False).encodings
        if len(tokens.ids) < room:
            return question
        return self._leaving_room(question[: tokens.offsets[room // 2][0]], overlap)

    def _padded(self, form: str, tokens: Any, notes: list[str]) -> Converted:
        count = len(tokens)
        dtype = self._recipe["dtype"]
        if not count and not self._lengths:
            raise UnusableSampleError("has no tokens")
        length = next((allowed for allowed in self._lengths if allowed >= count), count)
        unknown = tokens.ids.count(self._unknown)
        tokens.pad(length, **self._padding)
        tensors = {
            name: np.fromiter(getattr(tokens, field), dtype, length)
            for name, field in self._fields.items()
        }
        details: dict[str, Any] = {"tokens": count, "unknown": unknown}
        if form == "questions":  # the characters of the context that each token stands for
            pairs = zip(tokens.offsets, tokens.sequence_ids, strict=True)
            details["places"] = [span if part == 1 else None for span, part in pairs]
        elif form == "words":
            details["places"] = tokens.word_ids
        return Converted(tensors, details, [*notes, "unknown"] if unknown else notes)
