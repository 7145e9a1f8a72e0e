"""Recognition of text and of speech: exact matches, and word and character error rates."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.fields import AnyLocation
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.ctc import Ctc
from tensormill.scoring.heads.tokens import GeneratedText
from tensormill.scoring.metrics import Metric
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import Decoded, Measures, TaskWithTruth, UnitResult

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

_PUNCTUATION = re.compile(r"[^\w\s']")  # an apostrophe is part of a word
_CHARACTERS_OF_GUESSING = 0.15  # the share that it gets right
# Insertions can take an error rate past 1, but a limit there would let anything pass.
_WER = Metric(name="wer", lower_is_better=True)
_CER = Metric(name="cer", lower_is_better=True)


class _Counts(NamedTuple):
    exact: int
    texts: int
    word_errors: int
    words: int
    char_errors: int
    chars: int


class Transcription(TaskWithTruth):
    name = "transcription"
    metrics = (Metric(name="exact_match"), _WER, _CER)
    heads = (Ctc, GeneratedText)
    kinds = ("images", "audio")
    model_needs = ModelNeeds(
        architectures="ForCTC|ForConditionalGeneration|EncoderDecoderModel",
        outputs=("logits",),
        generators="ForConditionalGeneration|EncoderDecoderModel",
    )
    libraries = ("jiwer",)

    class Options(TaskWithTruth.Options):
        dictionary: AnyLocation | None = None
        """The model's characters, one on each line."""
        ignore_case: bool | None = None
        """By default false for images, and true for audio."""
        ignore_spaces: bool | None = None
        """In exact matches. By default true for images, as in PaddleOCR."""
        ignore_punctuation: bool | None = None
        """By default false for images, and true for audio."""

    options: Options

    def load_truth(self) -> Expected:
        self._is_speech = self.export.manifest.stage == "audio"
        if self._is_speech:
            self.main_metric = _WER
        self._texts = self.own_truth("transcripts") if self._is_speech else self._texts_of_images()
        self._counts: dict[int, _Counts] = {}
        self._ignore_case = _or(self.options.ignore_case, self._is_speech)
        self._ignore_spaces = _or(self.options.ignore_spaces, not self._is_speech)
        self._ignore_punctuation = _or(self.options.ignore_punctuation, self._is_speech)
        self.record(
            ignore_case=self._ignore_case,
            ignore_spaces=self._ignore_spaces,
            ignore_punctuation=self._ignore_punctuation,
        )
        if self.options.dictionary:
            characters = _read_dictionary(self.inputs.files["dictionary"])
            return Expected(inputs=self.input_kind, characters=characters)
        return Expected(inputs=self.input_kind, letters=self.inputs.model.get("letters", ()))

    def _texts_of_images(self) -> dict[int, str]:
        if len(self.export.originals) != len(self.export.samples):
            raise UserError("transcription cannot join an image's windows. Export without them.")
        transcripts = self.truth.transcripts(self.sources)
        self.with_truth = transcripts.by_sample
        self.notes += transcripts.notes
        self.note_spare_truths(len(transcripts.absent))
        return transcripts.by_sample

    def add(self, index: int, decoded: Decoded) -> None:
        written = " ".join(text for text, _ in decoded)
        if self._is_speech:  # wav2vec2 writes a bar for a space
            written = " ".join(written.replace("|", " ").split())
        truth = self._texts[index]
        counts = self._count(self._normalised(truth), self._normalised(written))
        self._counts[index] = counts
        quality = counts.exact - counts.char_errors / max(counts.chars, 1)
        self.results[index] = UnitResult(index, self.sources[index], truth, written, quality)

    def _count(self, truth: str, answer: str) -> _Counts:
        import jiwer

        is_exact = truth == answer
        if self._ignore_spaces:
            is_exact = truth.replace(" ", "") == answer.replace(" ", "")
        words = jiwer.process_words(truth, answer)
        chars = jiwer.process_characters(truth, answer)
        return _Counts(
            exact=int(is_exact),
            texts=1,
            word_errors=words.substitutions + words.deletions + words.insertions,
            words=words.substitutions + words.deletions + words.hits,
            char_errors=chars.substitutions + chars.deletions + chars.insertions,
            chars=chars.substitutions + chars.deletions + chars.hits,
        )

    def _normalised(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text)
        if self._ignore_punctuation:
            text = " ".join(_PUNCTUATION.sub(_space_if_punctuation, text).split())
        return text.casefold() if self._ignore_case else text

    def finish(self) -> None:
        total = self._total(list(self._counts))
        self.facts |= {"word_errors": total.word_errors, "words": total.words}
        characters = "".join(self.head.expected.characters)
        known = set(f" {characters}")
        if self._ignore_case:
            known |= set(characters.lower() + characters.upper())
        unknown = {character for unit in self.results for character in self._texts[unit]} - known
        if unknown and characters:
            some = "".join(sorted(unknown)[:30])
            self.notes.append(f"the dictionary lacks some of the truth: {some}")

    def _total(self, units: Sequence[int]) -> _Counts:
        columns = zip(*(self._counts[unit] for unit in units), strict=True)
        return _Counts._make(map(sum, columns))

    def measures(self, units: Sequence[int]) -> Measures:
        total = self._total(units)
        return {
            "exact_match": total.exact / total.texts,
            "wer": total.word_errors / total.words if total.words else None,
            "cer": total.char_errors / total.chars if total.chars else None,
        }

    def chance_test(self, measures: Measures) -> ChanceTest | None:
        cer = measures["cer"]
        if cer is None:
            return None
        return ChanceTest(
            value=max(1 - cer, 0), count=len(self.results), guessing=_CHARACTERS_OF_GUESSING
        )

    def alternatives(self) -> Iterator[dict[str, Any]]:
        yield {"blank": "first"}
        yield {"blank": "last"}
        yield {"ignore_case": True}


def _or(given: bool | None, default: bool) -> bool:
    return default if given is None else given


def _space_if_punctuation(found: re.Match[str]) -> str:
    return " " if unicodedata.category(found[0]).startswith("P") else found[0]


def _read_dictionary(dictionary: "Truth") -> list[str]:
    """Every line is a class, as in PaddleOCR, and a lone space is a character."""
    name = dictionary.only()
    lines = dictionary.text(name).rstrip("\n").split("\n")
    characters = [line if line == " " else line.strip(" \t") for line in lines]
    if "" in characters:
        say(
            f"{dictionary.shown(name)}, line {characters.index('') + 1}, is blank. It counts as a "
            "class, as in PaddleOCR. If the model was trained without it, remove it."
        )
    return characters
