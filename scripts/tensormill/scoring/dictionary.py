"""A recogniser's `dictionary`: a character on each line, tokens with their numbers, or a model's
own tokenizer."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.recipes.vocabularies import Vocabulary

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

BLANKS = ("<blank>", "<blk>", "[blank]", "blank", "<pad>", "[pad]", "<eps>")  # the surest first
_NUMBERED = re.compile(r"(.*?)[ \t]+([0-9]{1,9})[ \t]*")
_AS_SPREADSHEETS_SAVE = {'","': ",", '";"': ";", '""""': '"', '" "': " "}
_SPECIAL = re.compile(r"<.+>|\[.+\]")
_WORD_START = "\u2581"  # of SentencePiece
_TOKENIZER = "tokenizer.json"
_SETTINGS = ("tokenizer_config.json", "config.json", "generation_config.json")  # the last wins


class Dictionary(NamedTuple):
    tokens: Sequence[str] = ()  # in the order of the model's classes
    vocabulary: Vocabulary | None = None  # what they write, if the model generates its text
    is_generators: bool = False  # whether it is plainly no CTC model's


def as_written(token: str) -> str:
    """Special tokens, such as <unk>, write nothing."""
    if token == "<space>":
        return " "
    return "" if _SPECIAL.fullmatch(token) else token.replace(_WORD_START, " ")


def read_dictionary(dictionary: "Truth") -> Dictionary:
    """One file, or a model's folder."""
    names = [name for name in (_TOKENIZER, "vocab.json", "vocab.txt") if name in dictionary.names]
    if not names and dictionary.ending_in(".model", ".spm"):
        raise UserError(
            f"{dictionary.origin} has only SentencePiece's own file, which does not give the "
            "model's ids. Name the model in the recipe and remove `dictionary`, or give the "
            f"{_TOKENIZER} that transformers' `save_pretrained` writes."
        )
    name = names[0] if names else dictionary.only()
    origin = dictionary.shown(name)
    settings: dict[str, Any] = {}
    for other in _SETTINGS:
        if other in dictionary.names and other != name:
            found = _parsed(dictionary, other)
            settings |= found if isinstance(found, dict) else {}
    if not name.lower().endswith(".json"):
        tokens = _of_lines(origin, dictionary.text(name))
    else:
        document = _parsed(dictionary, name)
        if isinstance(document, dict) and isinstance(document.get("model"), dict):
            vocabulary = _of_tokenizer(origin, document, settings)
            return Dictionary(vocabulary.tokens, vocabulary, is_generators=True)
        tokens = _in_order(origin, _json_entries(origin, document))
    vocabulary = Vocabulary.of_tokens(tokens).configured(settings)
    if vocabulary.style == "bytes":  # transformers cleans up after no BPE
        return Dictionary(tokens, replace(vocabulary, cleans_up=False), is_generators=True)
    return Dictionary(tokens, vocabulary, bool(settings.get("is_encoder_decoder")))


def _parsed(dictionary: "Truth", name: str) -> Any:
    try:
        return json.loads(dictionary.text(name))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{dictionary.shown(name)} is not JSON: {error}. Correct it.") from None


def _of_tokenizer(origin: str, document: dict[str, Any], settings: dict[str, Any]) -> Vocabulary:
    try:
        vocabulary = Vocabulary.of_tokenizer(document).configured(settings)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{origin} is no tokenizer whose ids can be read here ({error!s:.80}). "
            "Have the device write texts."
        ) from None
    return replace(vocabulary, cleans_up=vocabulary.cleans_up and "merges" not in document["model"])


def _of_lines(origin: str, text: str) -> list[str]:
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


def _json_entries(origin: str, document: Any) -> list[tuple[int, str]]:
    """Hugging Face's vocab.json gives each token's number, and FunASR's tokens.json is a list."""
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
