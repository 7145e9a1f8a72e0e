"""A recogniser's `dictionary`: a character on each line, or tokens with their numbers."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensormill.core.console import say
from tensormill.core.errors import UserError

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

BLANKS = ("<blank>", "<blk>", "[blank]", "blank", "<pad>", "[pad]", "<eps>")  # the surest first
_NUMBERED = re.compile(r"(.*?)[ \t]+([0-9]{1,9})[ \t]*")
_AS_SPREADSHEETS_SAVE = {'","': ",", '";"': ";", '""""': '"', '" "': " "}
_SPECIAL = re.compile(r"<.+>|\[.+\]")
_WORD_START = "\u2581"  # of SentencePiece
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's, for a character that it lacks
# Byte-level BPE writes each byte as a character: its own if that is printable, or else the next
# from U+0100.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTES = {chr(byte): byte for byte in _PRINTABLE}
_BYTES |= {chr(code): byte for code, byte in enumerate(_UNPRINTABLE, 256)}


def as_written(token: str) -> str:
    """Special tokens, such as <unk>, write nothing."""
    if token == "<space>":
        return " "
    return "" if _SPECIAL.fullmatch(token) else token.replace(_WORD_START, " ")


def is_byte_level(tokens: Sequence[str]) -> bool:
    """As GPT-2's and Whisper's are. Their words start with the character for a space."""
    return "\u0120t" in tokens


def bytes_written(tokens: Sequence[str]) -> list[bytes]:
    """What each token of a generator writes, in UTF-8. It may be only a part of a character."""
    if is_byte_level(tokens):
        return [_of_byte_level(as_written(token)) for token in tokens]
    if "##s" in tokens:  # WordPiece marks the tokens that start no word
        pieces = map(as_written, tokens)
        return [(text[2:] if text.startswith("##") else f" {text}").encode() for text in pieces]
    return [_of_sentencepiece(token) for token in tokens]


def _of_byte_level(token: str) -> bytes:
    return bytes(map(_BYTES.__getitem__, token)) if set(token) <= _BYTES.keys() else token.encode()


def _of_sentencepiece(token: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else as_written(token).encode()


def read_dictionary(dictionary: "Truth") -> list[str]:
    """Its tokens, in the order of the model's classes."""
    name = dictionary.only()
    origin = dictionary.shown(name)
    text = dictionary.text(name)
    if name.lower().endswith(".json"):
        return _in_order(origin, _json_entries(origin, text))
    filled = [line for line in text.split("\n") if line.strip(" \t")]
    if not filled:
        raise UserError(f"{origin} is empty. Give the model's characters, one on each line.")
    numbered = [match for match in map(_NUMBERED.fullmatch, filled) if match]
    if 2 * len(numbered) <= len(filled):
        return _one_on_each_line(origin, text)
    if others := [line for line in filled if not _NUMBERED.fullmatch(line)]:
        raise UserError(
            f"{origin} has a token and its number on most lines. Correct these:", others
        )
    return _in_order(origin, [(int(match[2]), _stripped(match[1])) for match in numbered])


def _stripped(token: str) -> str:
    return token.strip(" \t") or " "


def _one_on_each_line(origin: str, text: str) -> list[str]:
    """Every line is a class, as in PaddleOCR, and a lone space is a character."""
    characters = [line if line == " " else line.strip(" \t") for line in text.split("\n")]
    while not characters[-1]:
        characters.pop()
    characters = [_AS_SPREADSHEETS_SAVE.get(token, token) for token in characters]
    first, *others = characters
    is_word = len(first) > 1 and as_written(first) and first.lower() not in BLANKS
    if is_word and others and all(len(token) == 1 for token in others):
        raise UserError(
            f"{origin} starts with '{first:.40}', and then has single characters. If that is a "
            "heading, remove it. If it is a class that writes nothing, put it between < and >."
        )
    if "" in characters:
        say(
            f"{origin}, line {characters.index('') + 1}, is blank. It counts as a "
            "class, as in PaddleOCR. If the model was trained without it, remove it."
        )
    return characters


def _json_entries(origin: str, text: str) -> list[tuple[int, str]]:
    """Hugging Face's vocab.json gives each token's number, and FunASR's tokens.json is a list."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{origin} is not JSON: {error}. Correct it.") from None
    if document and isinstance(document, list) and all(isinstance(t, str) for t in document):
        return list(enumerate(document))
    if document and isinstance(document, dict):
        entries = [(number, token) for token, number in document.items()]
        if all(isinstance(number, int) for number, _ in entries):
            return entries
    raise UserError(
        f'{origin} is no dictionary. Give a list of tokens, or their numbers, as in {{"a": 0}}.'
    )


def _in_order(origin: str, entries: list[tuple[int, str]]) -> list[str]:
    """Numbers that start at 1 leave 0 to the blank."""
    entries = sorted(entries)
    first = 1 if entries[0][0] == 1 else 0
    for wanted, (number, token) in enumerate(entries, first):
        if number != wanted:
            raise UserError(
                f"{origin} gives {token} the number {number}, where {wanted} comes next. Number "
                "the model's classes without gaps or repeats, or list them with no numbers."
            )
    return [token for _, token in entries]
