"""Whisper's published error rates are counted after its own normaliser. Which scores use it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from tensormill.core.errors import UserError
from tensormill.fields import ANY_CASE
from tensormill.scoring.options import ScoreKeys
from tensormill.scoring.tasks.written_texts import WritingTask

_LANGUAGES = (
    "af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw "
    "he hi hr ht hu hy id is it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt "
    "my ne nl nn no oc pa pl ps pt ro ru sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl "
    "tr tt uk ur uz vi yi yo yue zh "
)
_ENGLISH_WORDS = re.compile(
    r"the|and|of|to|that|it|you|he|she|they|with|for|his|this|not|have|are|from|what|be|at"
)
_SHARE_IN_ENGLISH = 0.1  # those words are a quarter of an English text
_ENOUGH_TO_JUDGE = 250  # characters
_TOKEN_COUNTS = range(50_000, 52_000)  # of Whisper's vocabularies
# whisper-normalizer adds these rules to Whisper's, and so makes "the because" of "the cause".
_ADDED_RULES = (r"\bcause\b", r"\bdunno\b", r"\bkinda\b", r"\bsorta\b")


def _language(value: Any) -> str:
    code = re.split("[-_]", str(value).strip().lower())[0]
    if code not in _LANGUAGES.split():
        raise ValueError(f"Whisper has no language '{value}'; write its code, such as en, de or zh")
    return code


class WhisperOptions(ScoreKeys):
    normalizer: Annotated[Literal["whisper", "plain"], ANY_CASE] | None = None
    """What both texts go through. By default Whisper's own for Whisper, and else plain."""
    language: Annotated[str, BeforeValidator(_language)] | None = None
    """Of the speech, for Whisper: en, de, zh. By default the model and the truth tell."""


@dataclass(frozen=True)
class Normalizer:
    is_whispers: bool = False
    language: str | None = None  # None is any but English

    def __str__(self) -> str:
        if not self.is_whispers:
            return "the plain normaliser"
        return f"Whisper's {'English' if self.language == 'en' else 'basic'} normaliser"

    def __call__(self, text: str) -> str:
        return _whispers_own(self.language == "en")(text).strip()


def chosen(
    task: WritingTask,
    options: WhisperOptions,
    truths: Sequence[str],
    folds: bool,
    theirs: Normalizer | None,
) -> Normalizer:
    """`folds` is whether case and punctuation are ignored. `theirs` is the reference's."""
    is_whisper = _is_whisper(task, options)
    follows_reference = bool(theirs and theirs.is_whispers)
    name = options.normalizer
    if name is None:
        name = "whisper" if folds and (is_whisper or follows_reference) else "plain"
        if name == "whisper":
            task.assume(
                "both texts go through Whisper's normaliser, as in its published figures. "
                "To compare them as they are written, set `normalizer: plain`"
            )
    task.record(normalizer=name)
    ours = Normalizer()
    if name == "whisper":
        language = options.language or _found_language(task, truths, theirs)
        ours = Normalizer(is_whispers=True, language=language)
        task.record(language=language)
    if options.language and (is_whisper or ours.is_whispers):
        task.record(language=options.language)
        _check_language(task, options.language, truths)
    if theirs and str(theirs) != str(ours):
        raise UserError(
            f"this score uses {ours} and its reference {theirs}, so their error rates cannot be "
            "compared. Give both the same `normalizer` and `language`."
        )
    return ours


def _is_whisper(task: WritingTask, options: WhisperOptions) -> bool:
    if task.may_be_ctc:
        return False
    vocabulary = task.dictionary.vocabulary
    if "dictionary" in task.inputs.files and vocabulary:
        has_its_tokens = vocabulary.style == "bytes" and len(vocabulary.tokens) in _TOKEN_COUNTS
        return has_its_tokens or bool(options.language)
    if task.generator:
        return str(task.model_facts["architecture"]).startswith("Whisper")
    return task.export.provided.get("audio", {}).get("name") == "log-mel" or bool(options.language)


def _found_language(
    task: WritingTask, truths: Sequence[str], theirs: Normalizer | None
) -> str | None:
    if theirs and theirs.is_whispers:
        return theirs.language
    if task.generator and task.generator.is_english_only:
        _check_language(task, "en", truths)
        return "en"
    is_english = _is_english(truths)
    if is_english is None:
        raise UserError(
            "Whisper's normaliser depends on the language, which the truth does not show. "
            "Set `language`, as in `language: en`, or `normalizer: plain`."
        )
    task.assume(
        f"the truth is {'' if is_english else 'not '}in English. Set `language` to say so, which "
        "also keeps a Hugging Face model from guessing it for each clip"
    )
    return "en" if is_english else None


def _check_language(task: WritingTask, language: str, truths: Sequence[str]) -> None:
    if language != "en" and task.generator and task.generator.is_english_only:
        raise UserError("the model knows only English. Correct `language`, or the model's name.")
    has_enough = sum(map(len, truths)) >= _ENOUGH_TO_JUDGE
    is_english = _is_english(truths)
    if has_enough and is_english is not None and is_english != (language == "en"):
        seems = "seems to be English" if is_english else "does not seem to be English"
        task.notes.append(f"the language is {language}, but the truth {seems}. Check `language`")


def _is_english(truths: Sequence[str]) -> bool | None:
    """None if they are in plain letters with few of its words, as lists of commands are."""
    found = [word for truth in truths for word in re.findall(r"[^\W\d_]+", truth.lower())]
    if sum(map(bool, map(_ENGLISH_WORDS.fullmatch, found))) > _SHARE_IN_ENGLISH * len(found):
        return True
    return False if sum(not word.isascii() for word in found) > 0.01 * len(found) else None


@cache
def _whispers_own(is_english: bool) -> Callable[[str], str]:
    if not find_spec("whisper_normalizer"):
        raise UserError(
            "Whisper's normaliser needs a package. Run `pip install whisper-normalizer`, or set "
            "`normalizer: plain`."
        )
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    normalizer = EnglishTextNormalizer() if is_english else BasicTextNormalizer()
    for rule in _ADDED_RULES if is_english else ():
        normalizer.replacers.pop(rule, None)
    function: Callable[[str], str] = normalizer
    return function
