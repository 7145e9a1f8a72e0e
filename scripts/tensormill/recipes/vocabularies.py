"""What the ids of a model that generates text write.

Scores run in an env without transformers, and from an export alone. So a model's facts carry its
vocabulary, packed into one string.
"""

import base64
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, Self

from tensormill.core.errors import UserError
from tensormill.recipes.model_settings import read_settings

GENERATORS = "ForConditionalGeneration|EncoderDecoderModel|MarianMTModel|T5WithLMHeadModel"
# Byte-level BPE, SentencePiece, WordPiece, and the BPE that marks the end of each word.
Style = Literal["bytes", "pieces", "wordpiece", "word_ends"]
Json = Mapping[str, Any]

_FACT = "generator"
_ENDS = ("<|endoftext|>", "</s>", "<eos>", "<sos/eos>", "[SEP]")
_SPECIAL = re.compile(r"<\|.+\|>|</?[a-z]\w*(/\w+)?>|\[[A-Z]{3,}\]|\[unused\d+\]")
_TIME = re.compile(r"<\|\d+\.\d+\|>")  # Whisper's are not marked as special
_WORD_START = "\u2581"
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")  # SentencePiece's, for a character that it lacks
_OF_SENTENCEPIECE = {"Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}
_JOINED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_PROBE = "Größe, 你好 don't ."
# Byte-level BPE writes each byte as a character: its own if that is printable, or else the next
# from U+0100.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTES = {chr(byte): byte for byte in _PRINTABLE}
_BYTES |= {chr(code): byte for code, byte in enumerate(_UNPRINTABLE, 256)}


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    tokens: Sequence[str]  # by their ids. Special ones are empty
    style: Style
    ends: Sequence[int]  # the ids that end a text
    start: int | None = None  # that the decoder starts with, if the model's files say so
    cleans_up: bool = False  # whether spaces before punctuation go, as transformers may have it

    @classmethod
    def of_tokens(cls, tokens: Sequence[str], special: Collection[str] | None = None) -> Self:
        """From a bare list, whose tokens show its style and, by default, which are special."""
        style: Style = "pieces"
        if is_byte_level(tokens):
            style = "bytes"
        elif "##s" in tokens:
            style = "wordpiece"
        elif any(token.endswith("</w>") for token in tokens):
            style = "word_ends"
        ends = [index for index, token in enumerate(tokens) if token in _ENDS]
        if style == "bytes" and not ends:  # some of Whisper's vocab.json stop just before it
            ends = [tokens.index("") if "" in tokens else len(tokens)]
        tokens = [" " if token == "<space>" and style == "pieces" else token for token in tokens]
        if special is None:
            special = set(filter(_SPECIAL.fullmatch, tokens))
        written = ["" if token in special else token for token in tokens]
        return cls(tokens=written, style=style, ends=ends)

    @classmethod
    def of_tokenizer(cls, document: Json) -> Self:
        """From a tokenizer.json. Raises a ValueError for a decoder that is not known."""
        listed = document["model"]["vocab"]
        if isinstance(listed, list):  # Unigram's, each with its score
            by_id = {index: token for index, (token, _) in enumerate(listed)}
        else:
            by_id = {index: token for token, index in listed.items()}
        added = document.get("added_tokens") or []
        by_id |= {token["id"]: token["content"] for token in added}
        special = {token["content"] for token in added if token["special"]}
        special.update(filter(_TIME.fullmatch, by_id.values()))
        if max(by_id) > 2 * len(by_id):
            raise ValueError("most of its ids have no token")
        tokens = [by_id.get(index, "") for index in range(max(by_id) + 1)]
        return cls(
            tokens=["" if token in special else token for token in tokens],
            style=_style_of(document.get("decoder")),
            ends=[index for index, token in by_id.items() if token in _ENDS and token in special],
        )

    def configured(self, settings: Json) -> Self:
        """With what config.json, generation_config.json and tokenizer_config.json say."""
        ends = settings.get("eos_token_id")
        return replace(
            self,
            ends=[ends] if isinstance(ends, int) else ends or self.ends,
            start=settings.get("decoder_start_token_id"),
            cleans_up=bool(settings.get("clean_up_tokenization_spaces")),
        )

    def writes(self, token: int) -> bool:
        return 0 <= token < len(self.tokens) and bool(self.tokens[token])

    def text(self, ids: Sequence[int]) -> str:
        """Ids that it lacks write nothing, as in the library `tokenizers`."""
        tokens = [self.tokens[token] for token in ids if self.writes(token)]
        if self.style == "bytes":
            text = b"".join(map(_bytes_of, tokens)).decode(errors="replace")
        elif self.style == "wordpiece":
            words = (token[2:] if token.startswith("##") else f" {token}" for token in tokens)
            text = "".join(map(_cleaned_up, words))
        elif self.style == "word_ends":
            text = "".join(tokens).replace("</w>", " ")
        else:
            text = "".join(_of_pieces(tokens))
        text = text.strip()
        return _cleaned_up(text) if self.cleans_up else text


@dataclass(frozen=True, kw_only=True)
class Generator:
    """What a model's facts say of an encoder-decoder."""

    packed_vocabulary: str | None = None  # None if its tokenizer is missing, or of another kind
    is_english_only: bool = False  # of Whisper's
    source_language: str | None = None  # that a multilingual tokenizer marks each text with

    @classmethod
    def of(cls, facts: Json) -> Self | None:
        return cls(**facts[_FACT]) if _FACT in facts else None

    def vocabulary(self) -> Vocabulary | None:
        if not self.packed_vocabulary:
            return None
        return Vocabulary(**json.loads(zlib.decompress(base64.b64decode(self.packed_vocabulary))))


def is_byte_level(tokens: Sequence[str]) -> bool:
    """As GPT-2's and Whisper's are. Their words start with the character for a space."""
    return "\u0120t" in tokens


def with_generator(facts: Json, folder: Path, load_tokenizer: Callable[[], Any]) -> dict[str, Any]:
    """What `hub.model_facts` gave, and more for a model that generates text."""
    if not re.search(GENERATORS, facts["architecture"] or ""):
        return dict(facts)
    settings = read_settings(folder / "config.json")
    settings |= read_settings(folder / "generation_config.json")
    generator = Generator(is_english_only=settings.get("is_multilingual") is False)
    try:
        tokenizer = load_tokenizer()
    except UserError:  # a recipe for images or audio needs none
        return {**facts, _FACT: asdict(generator)}
    vocabulary = _of_loaded(tokenizer, settings)
    packed = vocabulary and base64.b64encode(zlib.compress(json.dumps(vars(vocabulary)).encode()))
    generator = replace(
        generator,
        packed_vocabulary=packed.decode() if packed else None,
        source_language=getattr(tokenizer, "src_lang", None),
    )
    return {**facts, _FACT: asdict(generator)}


def _of_loaded(tokenizer: Any, settings: Json) -> Vocabulary | None:
    """None unless it writes what transformers' tokenizer does."""
    cleans_up = tokenizer.clean_up_tokenization_spaces
    if tokenizer.is_fast:
        document = json.loads(tokenizer.backend_tokenizer.to_str())
        cleans_up = cleans_up and document["model"]["type"] != "BPE"
        try:
            vocabulary = Vocabulary.of_tokenizer(document)
        except ValueError:
            return None
    else:
        tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        vocabulary = Vocabulary.of_tokens(tokens, set(tokenizer.all_special_tokens))
    vocabulary = vocabulary.configured({**settings, "clean_up_tokenization_spaces": cleans_up})
    ids = tokenizer.encode(_PROBE)
    is_same = vocabulary.text(ids) == tokenizer.decode(ids, skip_special_tokens=True).strip()
    return vocabulary if is_same else None


def _style_of(decoder: Json | None) -> Style:
    steps = decoder.get("decoders", [decoder]) if decoder else []
    kinds = {step["type"] for step in steps}
    if kinds == {"ByteLevel"}:
        return "bytes"
    if kinds == {"WordPiece"}:
        return "wordpiece"
    if kinds == {"BPEDecoder"}:
        return "word_ends"
    if kinds and kinds <= _OF_SENTENCEPIECE:
        return "pieces"
    raise ValueError(f"its decoder is {' and '.join(sorted(kinds)) or 'missing'}")


def _bytes_of(token: str) -> bytes:
    return bytes(map(_BYTES.__getitem__, token)) if set(token) <= _BYTES.keys() else token.encode()


def _of_pieces(tokens: Sequence[str]) -> Iterator[str]:
    for are_bytes, run in groupby(tokens, lambda token: bool(_BYTE_TOKEN.fullmatch(token))):
        if not are_bytes:
            yield "".join(run).replace(_WORD_START, " ")
            continue
        data = bytes(int(token[3:5], 16) for token in run)
        try:
            yield data.decode()
        except UnicodeDecodeError:
            yield "\ufffd" * len(data)


def _cleaned_up(text: str) -> str:
    for spaced in _JOINED:
        text = text.replace(spaced, spaced.strip())
    return text
