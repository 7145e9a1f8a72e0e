"""Translation and other generated text: BLEU and chrF, by sacrebleu."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Annotated, Any, Literal, NamedTuple

from tensormill.core.errors import UserError
from tensormill.fields import ANY_CASE, AnyLocation
from tensormill.recipes.vocabularies import GENERATORS
from tensormill.scoring import words
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.generated import GeneratedText
from tensormill.scoring.lazy import np
from tensormill.scoring.metrics import Metric
from tensormill.scoring.options import ScorePart
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import Decoded, Measures, Replicates, Task, UnitResult
from tensormill.scoring.tasks.written_texts import WritingTask

# sacrebleu's others download a model.
_Tokenizer = Literal["13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none"]
_OF_LANGUAGES = {"zh|zho|cmn|yue": "zh", "ja|jpn": "ja-mecab", "ko|kor": "ko-mecab"}
_KANA = re.compile("[\u3040-\u30ff]")
_HANGUL = re.compile("[\uac00-\ud7a3]")
_HAN = re.compile("[\u3400-\u9fff]")
_SHARE_OF_A_SCRIPT = 0.1  # of the characters
_PAIRS_TO_GUESS = 100
_MOST_BY_GUESSING = 0.2  # about the chrF of unrelated sentences in one language


class _Sentence(NamedTuple):
    """What an interval needs of one."""

    matches: list[int]  # for each order of BLEU's n-grams
    totals: list[int]
    length: int
    true_length: int
    chrf: float
    weight: float  # its part in the chrF of many


class Generation(WritingTask):
    name = "generation"
    metrics = (Metric(name="bleu"), Metric(name="chrf"))
    heads = (GeneratedText,)
    kinds = ("texts",)
    model_needs = ModelNeeds(architectures=GENERATORS, generators=GENERATORS)
    model_keys = ("dictionary", "generated", "language")
    libraries = packages = ("sacrebleu",)
    no_truth_remedy = "Fill in their `target`"

    class Options(Task.Options):
        dictionary: AnyLocation | None = None
        """For token ids: the model's folder, its tokenizer.json or its vocab.json."""
        language: str | None = None
        """To translate into, in the model's own code. Multilingual models need it."""
        tokenize: Annotated[_Tokenizer, ANY_CASE] | None = None
        """sacrebleu's tokenizer for BLEU. By default 13a, or that of the truth's script."""
        ignore_case: bool | None = None
        """By default false."""

    options: Options

    @classmethod
    def needs(cls, options: ScorePart.Options) -> ModelNeeds:
        return replace(cls.model_needs, language=options.given().get("language"))

    def load_truth(self) -> Expected:
        from sacrebleu.metrics import BLEU, CHRF

        self._references = self._true_texts()
        self.with_truth = self._references
        self._sentences: dict[int, _Sentence] = {}
        self._measures: Measures = {}
        truths = [references[0] for references in self._references.values()]
        tokenize, lowercase = self._way_to_count(truths)
        self.record(tokenize=tokenize, ignore_case=lowercase, language=self.options.language)
        try:
            self._bleu = BLEU(tokenize=tokenize, lowercase=lowercase)
        except RuntimeError:  # it lacks MeCab
            raise UserError(
                f"BLEU in this language is published with `tokenize: {tokenize}`, which needs "
                f'`pip install "sacrebleu[{tokenize[:2]}]"` and `tensormill score`. Or set '
                "`tokenize: char`, which gives a higher BLEU and the same chrF."
            ) from None
        self._chrf = CHRF(lowercase=lowercase)
        source = self.generator and self.generator.source_language
        if source:
            self.assume(
                f"the texts are in {source}, as the model's tokenizer marks them. If not, save it "
                "with another `src_lang`, and name that folder in the recipe"
            )
        return self.expected_text(truths)

    def _true_texts(self) -> dict[int, list[str]]:
        references = {}
        for index, truth in self.own_truth("`target`").items():
            if not isinstance(truth, list) or self.export.texts[index]["form"] == "words":
                raise UserError(
                    f"{self.export.folder} has labels, and no texts to compare with. Name their "
                    "column as the dataset's `target`, or check `task`."
                )
            if any(map(str.strip, truth)):
                references[index] = [text for text in truth if text.strip()]
        return references

    def _way_to_count(self, truths: Sequence[str]) -> tuple[str, bool]:
        """The tokenizer and whether case is ignored, which must be the reference's too."""
        tokenize: str | None = self.options.tokenize
        lowercase = self.options.ignore_case
        reference = self.inputs.reference
        if not isinstance(reference, Generation):
            return tokenize or self._usual_tokenizer(truths), bool(lowercase)
        theirs = reference.used["tokenize"], reference.used["ignore_case"]
        if tokenize not in (None, theirs[0]) or lowercase not in (None, theirs[1]):
            raise UserError(
                "this score and its reference count BLEU in different ways, and cannot be "
                "compared. Give both the same `tokenize` and `ignore_case`."
            )
        return theirs

    def _usual_tokenizer(self, truths: Sequence[str]) -> str:
        code = re.split("[-_]", (self.options.language or "").lower())[0]
        for codes, tokenize in _OF_LANGUAGES.items():
            if re.fullmatch(codes, code):
                return tokenize
        text = "".join(truths)
        for script, tokenize in ((_KANA, "ja-mecab"), (_HANGUL, "ko-mecab"), (_HAN, "zh")):
            if len(script.findall(text)) > _SHARE_OF_A_SCRIPT * len(text):
                self.assume(f"the truth's script needs `tokenize: {tokenize}`")
                return tokenize
        if words.are_unspaced(truths):
            self.assume("the truth's script has no spaces, so it needs `tokenize: char`")
            return "char"
        return "13a"

    def add(self, index: int, decoded: Decoded) -> None:
        answer, references = self.written(index, decoded), self._references[index]
        bleu = self._bleu.corpus_score([answer], [[text] for text in references])
        chrf = self._chrf.sentence_score(answer, references).score / 100
        true_length = sum(map(len, references)) / len(references)
        self._sentences[index] = _Sentence(
            matches=bleu.counts,
            totals=bleu.totals,
            length=bleu.sys_len,
            true_length=bleu.ref_len,
            chrf=chrf,
            weight=self._chrf.beta**2 * true_length + len(answer),
        )
        truth = " | ".join(references)
        self.results[index] = UnitResult(index, self.sources[index], truth, answer, chrf)

    def finish(self) -> None:
        super().finish()
        if self.results:
            self._measures = self._corpus_measures(list(self.results))
            self.facts["bleu_signature"] = str(self._bleu.get_signature())
            self.facts["chrf_signature"] = str(self._chrf.get_signature())

    def measures(self, units: Sequence[int]) -> Measures:
        return self._measures if len(units) == len(self.results) else self._corpus_measures(units)

    def _corpus_measures(self, units: Sequence[int]) -> Measures:
        answers = [self.results[unit].answer for unit in units]
        references = self._streams(units)
        return {
            "bleu": min(self._bleu.corpus_score(answers, references).score / 100, 1),
            "chrf": self._chrf.corpus_score(answers, references).score / 100,
        }

    def _streams(self, units: Sequence[int]) -> list[Any]:
        """As sacrebleu takes them: every sample's first reference, then every second, and so on."""
        return list(zip_longest(*(self._references[unit] for unit in units)))

    def replicates(self, units: Sequence[int], subsets: Sequence[Sequence[int]]) -> Replicates:
        """With no n-gram counted again. sacrebleu does not give out chrF's counts, so a subset's
        is the weighted mean of its sentences', which varies from subset to subset as that does."""
        return Replicates([self._of_sentences(subset) for subset in subsets])

    def _of_sentences(self, units: Sequence[int]) -> Measures:
        sentences = [self._sentences[unit] for unit in units]
        bleu = self._bleu.compute_bleu(
            correct=np.sum([each.matches for each in sentences], axis=0).tolist(),
            total=np.sum([each.totals for each in sentences], axis=0).tolist(),
            sys_len=sum(each.length for each in sentences),
            ref_len=sum(each.true_length for each in sentences),
            smooth_method=self._bleu.smooth_method,
        )
        weights = [each.weight for each in sentences]
        chrf = np.average([each.chrf for each in sentences], weights=weights)
        return {"bleu": bleu.score / 100, "chrf": float(chrf)}

    def chance_test(self, measures: Measures) -> ChanceTest | None:
        """Guessing does as well as these answers do against the truth of other samples."""
        units = list(self.results)[:: len(self.results) // _PAIRS_TO_GUESS + 1]
        middle = len(units) // 2
        answers = [self.results[unit].answer for unit in units[middle:] + units[:middle]]
        unrelated = self._chrf.corpus_score(answers, self._streams(units)).score / 100
        guessing = min(1.2 * unrelated + 0.02, _MOST_BY_GUESSING)
        return ChanceTest(value=measures["chrf"] or 0, count=len(self.results), guessing=guessing)
