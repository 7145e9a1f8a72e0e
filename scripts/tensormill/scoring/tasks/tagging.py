"""Named entities and other tags: a word takes its first token's, and whole spans must match."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.class_names import Classes, given_classes
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.tokens import Tags
from tensormill.scoring.metrics import Metric
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import ClassResult, Decoded, Measures, Task, UnitResult

_OUTSIDE = "O"
_F1_OF_GUESSING = 0.1
_WORDS_TO_TELL = 5  # of a tag, to tell what the model calls it
_CLEAR_MAJORITY = 2 / 3
_PREFIXED = re.compile(r"([BIESMLU])(?:[-_](.+))?")
_SEQEVAL_PREFIXES = {"M": "I", "L": "E", "U": "S"}  # for those of BMES and BILOU


class Tagging(Task):
    name = "tagging"
    metrics = tuple(Metric(name=name) for name in ("f1", "precision", "recall", "accuracy"))
    heads = (Tags,)
    kinds = ("texts",)
    model_needs = ModelNeeds(batch=8, architectures="ForTokenClassification", outputs=("logits",))
    is_heavy = False
    unit = "sentence"
    class_metric = metrics[0]
    class_unit = "spans"
    model_keys = ("classes",)
    libraries = ("seqeval",)
    packages = ("seqeval",)

    class Options(Task.Options):
        classes: Classes = None
        """The model's tags, in its order. By default, those of a Hugging Face model."""

    options: Options

    def load_truth(self) -> Expected:
        self._tags = self.own_truth("tags")
        self._require_named_tags()
        given = given_classes(self.options.classes, self.inputs.files)
        names = list(given.values()) if isinstance(given, dict) else given
        names = names or self.inputs.model.get("classes")
        if not isinstance(names, list):
            raise UserError("tagging needs the model's tags, in its order, as `classes`.")
        self._names: list[str] = names
        self.record(classes=self._names)
        unknown = {tag for tags in self._tags.values() for tag in tags} - set(self._names)
        if unknown:
            self.notes.append(f"the model never gives these tags: {examples(sorted(unknown), 10)}")
        self._answers: dict[int, list[str]] = {}
        self._words_without_token = 0
        return Expected(classes=len(self._names))

    def _require_named_tags(self) -> None:
        texts = self.export.texts
        for index, tags in self._tags.items():
            if not isinstance(tags, list) or len(tags) != len(texts[index]["parts"]):
                raise UserError(f"{self.export.folder} has no tag for each word. Check `task`.")
            if any(isinstance(tag, int) for tag in tags):
                raise UserError(
                    f"{self.export.folder} has numbers for tags, and a model may number them in "
                    "another way. List their names in a file, in the order of those numbers, as "
                    "the dataset's `classes`."
                )

    def add(self, index: int, decoded: Decoded) -> None:
        tag_of_word: dict[int, str] = {}
        for (labels, _), words in zip(decoded, self.token_places(index), strict=True):
            for word, label in zip(words, labels, strict=True):
                if word is not None:
                    tag_of_word.setdefault(word, self._names[label])
        truth = self._tags[index]
        answer = [tag_of_word.get(word, _OUTSIDE) for word in range(len(truth))]
        self._answers[index] = answer
        self._words_without_token += len(truth) - len(tag_of_word)
        wrong = sum(tag != said for tag, said in zip(truth, answer, strict=True))
        self.results[index] = UnitResult(
            index, self.sources[index], " ".join(truth), " ".join(answer), quality=-wrong
        )

    def finish(self) -> None:
        self._require_right_order()
        if self._words_without_token:
            words = counted(self._words_without_token, "word")
            self.notes.append(f"{words} with no token, taken as {_OUTSIDE}")

    def _require_right_order(self) -> None:
        """Two kinds of entity that have changed places leave a score well above chance."""
        answers: dict[str, Counter[str]] = defaultdict(Counter)
        for index, said in self._answers.items():
            for tag, answer in zip(self._tags[index], said, strict=True):
                answers[tag][answer] += 1
        taken_for = {}
        for tag, counts in answers.items():
            [(usual, count)] = counts.most_common(1)
            if usual != tag and count >= max(_WORDS_TO_TELL, _CLEAR_MAJORITY * counts.total()):
                taken_for[tag] = usual
        if swapped := [tag for tag in taken_for if _leads_back(tag, taken_for)]:
            raise UserError(
                "some tags have changed places. Give `classes` in the model's own order, which is "
                "that of `id2label` in a Hugging Face config:",
                [f"most words of {tag} are tagged {taken_for[tag]}" for tag in sorted(swapped)],
            )

    def measures(self, units: Sequence[int]) -> Measures:
        from seqeval.metrics import sequence_labeling as seqeval

        truth = [self._tags[unit] for unit in units]
        answers = [self._answers[unit] for unit in units]
        precision, recall, f1, _ = seqeval.precision_recall_fscore_support(
            _as_iobes(truth), _as_iobes(answers), average="micro", zero_division=0
        )
        return {
            "f1": float(f1),
            "precision": float(precision),
            "recall": float(recall),
            "accuracy": float(seqeval.accuracy_score(truth, answers)),
        }

    def class_results(self, units: Sequence[int]) -> Mapping[object, ClassResult]:
        from seqeval.metrics import sequence_labeling as seqeval

        truth = set(seqeval.get_entities(_as_iobes([self._tags[unit] for unit in units])))
        said = set(seqeval.get_entities(_as_iobes([self._answers[unit] for unit in units])))
        in_truth, in_answers, in_both = (
            Counter(kind for kind, _, _ in spans) for spans in (truth, said, truth & said)
        )
        return {
            kind: ClassResult(kind, size, 2 * in_both[kind] / (size + in_answers[kind]))
            for kind, size in in_truth.items()
        }

    def chance_test(self, measures: Measures) -> ChanceTest | None:
        with_spans = sum(set(self._tags[unit]) != {_OUTSIDE} for unit in self.results)
        if not with_spans:
            return None
        return ChanceTest(value=measures["f1"] or 0, count=with_spans, guessing=_F1_OF_GUESSING)


def _leads_back(start: str, taken_for: Mapping[str, str]) -> bool:
    """A poor model may take one tag for another, but only a wrong order closes the circle."""
    tag = start
    for _ in taken_for:
        tag = taken_for.get(tag, "")
        if tag == start:
            return True
    return False


def _as_iobes(sentences: list[list[str]]) -> list[list[str]]:
    return [[_iobes_tag(tag) for tag in tags] for tags in sentences]


@cache
def _iobes_tag(tag: str) -> str:
    """seqeval takes any first letter for a prefix, so to it a bare ORG is outside every span."""
    if tag == _OUTSIDE:
        return tag
    match = _PREFIXED.fullmatch(tag)
    if not match:
        return f"I-{tag}"
    prefix, kind = match.groups()
    return f"{_SEQEVAL_PREFIXES.get(prefix, prefix)}-{kind or '_'}"
