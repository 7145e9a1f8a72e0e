"""Recognition of text and of speech: exact matches, and word and character error rates."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.fields import AnyLocation
from tensormill.recipes.vocabularies import GENERATORS
from tensormill.scoring import words
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.dictionary import as_written
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.ctc import Ctc
from tensormill.scoring.heads.generated import GeneratedText
from tensormill.scoring.metrics import Metric
from tensormill.scoring.options import ScorePart
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks import whisper
from tensormill.scoring.tasks.base import Decoded, Measures, TaskWithTruth, UnitResult
from tensormill.scoring.tasks.written_texts import WritingTask

if TYPE_CHECKING:
    from jiwer import CharacterOutput, WordOutput

    Edits = WordOutput | CharacterOutput

_TAG = re.compile(r"<[^\s<>]+>")  # in a transcript, such as <noise>
_FOLDING_KEYS = ("ignore_case", "ignore_punctuation")
_CHARACTERS_OF_GUESSING = 0.15  # the share that it gets right
# Insertions can take an error rate past 1, but a limit there would let anything pass.
_WER = Metric(name="wer", lower_is_better=True)
_CER = Metric(name="cer", lower_is_better=True)


class _Counts(NamedTuple):
    exact: int
    texts: int
    likeness: float  # 1 less the edits for each character of the longer text
    word_errors: int
    words: int
    char_errors: int
    chars: int


class Transcription(WritingTask, TaskWithTruth):
    name = "transcription"
    model_keys = ("dictionary", "blank", "reverse", "generated")
    metrics = (
        Metric(name="exact_match"),
        _WER,
        _CER,
        Metric(name="norm_edit_dis", in_summary=False),
    )
    heads = (Ctc, GeneratedText)
    kinds = ("images", "audio")
    model_needs = ModelNeeds(
        architectures=f"ForCTC|{GENERATORS}", outputs=("logits",), generators=GENERATORS
    )
    libraries = ("jiwer",)

    class Options(TaskWithTruth.Options, words.ScriptOptions, whisper.WhisperOptions):
        dictionary: AnyLocation | None = None
        """The model's characters, one on each line, its tokens, or its tokenizer's files."""
        ignore_case: bool | None = None
        """By default false for images, and true for audio."""
        ignore_spaces: bool | None = None
        """In exact matches. By default true for images, as in PaddleOCR, and by characters."""
        ignore_punctuation: bool | None = None
        """By default false for images, and true for audio."""
        reverse: bool | None = None
        """Turn the model's text round, as PaddleOCR does for Arabic. By default the truth tells."""

    options: Options

    @classmethod
    def needs(cls, options: ScorePart.Options) -> ModelNeeds:
        return replace(cls.model_needs, language=options.given().get("language"))

    @classmethod
    def problems(cls, options: ScorePart.Options, kind: str) -> Iterator[str]:
        yield from super().problems(options, kind)
        given = options.given()
        for key in whisper.WhisperOptions.model_fields:
            if key in given and kind != "audio":
                yield f"`{key}` is for audio; remove it"
        for key in _FOLDING_KEYS:
            if given.get(key) is False and given.get("normalizer") == "whisper":
                yield f"Whisper's normaliser cannot follow `{key}: false`; set `normalizer: plain`"

    def load_truth(self) -> Expected:
        self._is_speech = self.export.manifest.stage == "audio"
        self._texts = self.own_truth("transcripts") if self._is_speech else self._texts_of_images()
        self._answers: dict[int, str] = {}
        self._counts: dict[int, _Counts] = {}
        self._ignore_case = _or(self.options.ignore_case, self._is_speech)
        self._ignore_punctuation = _or(self.options.ignore_punctuation, self._is_speech)
        self.normalizer = whisper.Normalizer()
        if self._is_speech:
            folds = self._ignore_case and self._ignore_punctuation
            their_task = self.inputs.reference
            theirs = their_task.normalizer if isinstance(their_task, Transcription) else None
            texts = list(self._texts.values())
            self.normalizer = whisper.chosen(self, self.options, texts, folds, theirs)
        truths = [self._normalised(text) for text in self._texts.values()]
        if not any(map(_unspaced, truths)):
            raise UserError(
                "the truth has no text for any sample, so a model that reads nothing would be "
                "right. Check its column of texts, and `ignore_punctuation`."
            )
        self._by_characters = words.goes_by_characters(self, self.options, truths)
        self._ignore_spaces = _or(
            self.options.ignore_spaces, self._by_characters or not self._is_speech
        )
        self.record(
            ignore_case=self._ignore_case,
            ignore_spaces=self._ignore_spaces,
            ignore_punctuation=self._ignore_punctuation,
        )
        if self.normalizer.is_whispers:
            self.record(ignore_typography=False)
            self.facts["whisper_normalizer"] = version("whisper-normalizer")
        if self._by_characters:
            self.main_metric = _CER
        elif self._is_speech:
            self.main_metric = _WER

        return self.expected_text(list(self._texts.values()))

    def _texts_of_images(self) -> dict[int, str]:
        if len(self.export.originals) != len(self.export.samples):
            raise UserError("transcription cannot join an image's windows. Export without them.")
        transcripts = self.truth.transcripts(self.sources)
        self.with_truth = transcripts.by_sample
        self.notes += transcripts.notes
        self.note_spare_truths(len(transcripts.absent))
        return transcripts.by_sample

    def add(self, index: int, decoded: Decoded) -> None:
        self._answers[index] = self.written(index, decoded)

    def finish(self) -> None:
        super().finish()
        is_reversed = self._is_reversed()
        for index, written in self._answers.items():
            truth = self._texts[index]
            answer = words.turned_round(written) if is_reversed else written
            counts = self._count(truth, answer)
            self._counts[index] = counts
            quality = counts.exact - counts.char_errors / max(counts.chars, 1)
            self.results[index] = UnitResult(index, self.sources[index], truth, answer, quality)
        if not self.results:
            return
        total = self._total(list(self._counts))
        self.facts |= {
            "word_errors": total.word_errors,
            "words": total.words,
            "character_errors": total.char_errors,
            "characters": total.chars,
        }
        truths = [result.truth for result in self.results.values()]
        self._note_unknown_characters(truths)
        tags = sorted({tag for truth in truths for tag in _TAG.findall(truth)})
        if tags and self._is_speech:
            self.notes.append(f"the transcripts' tags are not scored: {examples(tags)}")
        cut = [index for index in self.results if len(self.export.originals[index].rows) > 1]
        if cut:
            self.notes.append(
                f"the texts of each window are joined for {counted(len(cut), 'long clip')}, such "
                f"as {self.sources[cut[0]]}. A word at a cut may be misheard"
            )

    def _is_reversed(self) -> bool:
        """CTC reads an image from left to right, and PaddleOCR turns Arabic round afterwards.

        Its own label files are in the order of the image, and others in that of reading. So the
        whole run says which this truth is.
        """
        if self.options.reverse is not None:
            self.record(reverse=self.options.reverse)
            return self.options.reverse
        if self._is_speech or not isinstance(self.head, Ctc):
            return False
        pairs = [(self._texts[index], written) for index, written in self._answers.items()]
        if not any(words.has_right_to_left(truth) for truth, _ in pairs):
            return False
        gain = sum(
            self._count(truth, written).char_errors
            - self._count(truth, words.turned_round(written)).char_errors
            for truth, written in pairs
        )
        self.record(reverse=gain > 0)
        if gain > 0:
            self.assume(
                "the truth runs from right to left, so the model's text is reversed as in "
                "PaddleOCR. To compare it as it is, set `reverse: false`"
            )
        return gain > 0

    def _count(self, truth: str, answer: str) -> _Counts:
        import jiwer

        truth, answer = self._normalised(truth), self._normalised(answer)
        whole = (truth, answer)
        if self._ignore_spaces:  # only plain ones, as in PaddleOCR; see `ignore_typography`
            whole = (truth.replace(" ", ""), answer.replace(" ", ""))
        # A few Chinese lines among English ones are still scored by their characters.
        if _or(self.options.by_characters, self._by_characters or words.has_unspaced(truth)):
            right, said = (" ".join(words.split_words(text)) for text in (truth, answer))
            word_edits = jiwer.process_words(right, said)
            truth, answer = _unspaced(truth), _unspaced(answer)
        else:
            word_edits = jiwer.process_words(truth, answer)
        char_edits = jiwer.process_characters(truth, answer)
        whole_edits = char_edits if whole == (truth, answer) else jiwer.process_characters(*whole)
        return _Counts(
            exact=int(whole[0] == whole[1]),
            texts=1,
            likeness=1 - _errors(whole_edits) / max(*map(len, whole), 1),
            word_errors=_errors(word_edits),
            words=_length(word_edits),
            char_errors=_errors(char_edits),
            chars=_length(char_edits),
        )

    def _normalised(self, text: str) -> str:
        if self.normalizer.is_whispers:
            return self.normalizer(text)
        if self.options.ignore_typography:
            text = unicodedata.normalize("NFC", text)
        if self._is_speech:
            text = " ".join(_TAG.sub(" ", text).split())
        if self._ignore_punctuation:
            text = words.without_quotation_marks(text)
        if self.options.ignore_typography:
            text = words.plain_forms(text)
        if self._ignore_punctuation:
            text = words.without_punctuation(text)
        return text.casefold() if self._ignore_case else text

    def _note_unknown_characters(self, truths: Sequence[str]) -> None:
        tokens = self.head.expected.characters
        if not tokens or isinstance(self.head, GeneratedText):
            return
        # Letters with accents may be written in two steps.
        known = unicodedata.normalize("NFD", self._normalised(" ".join(map(as_written, tokens))))
        used = {character for truth in truths for character in self._normalised(truth)}
        parts = {" ", *known, *"".join(tokens)}
        unknown = [mark for mark in used if not parts >= set(unicodedata.normalize("NFD", mark))]
        if unknown:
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
            "norm_edit_dis": total.likeness / total.texts,  # as PaddleOCR names it
        }

    def chance_test(self, measures: Measures) -> ChanceTest | None:
        cer = measures["cer"]
        if cer is None:
            return None
        return ChanceTest(
            value=max(1 - cer, 0), count=len(self.results), guessing=_CHARACTERS_OF_GUESSING
        )

    def alternatives(self) -> Iterator[dict[str, Any]]:
        if isinstance(self.head, Ctc):
            yield {"blank": "first"}
            yield {"blank": "last"}
        yield {"ignore_case": True}


def _or(given: bool | None, default: bool) -> bool:
    return default if given is None else given


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _errors(edits: "Edits") -> int:
    return edits.substitutions + edits.deletions + edits.insertions


def _length(edits: "Edits") -> int:
    """Of the truth."""
    return edits.substitutions + edits.deletions + edits.hits
