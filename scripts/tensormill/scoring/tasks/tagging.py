"""Named entities and other tags: a word takes its first token's, and whole spans must match."""

import warnings
from collections.abc import Sequence
from importlib.util import find_spec

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.tasks.base import Measures, Parts, Result, Task

_OUTSIDE = "O"
_ENOUGH_TO_JUDGE, _F1_OF_GUESSING = 20, 0.1


class Tagging(Task):
    unit = "sentence"
    libraries = ("seqeval",)

    def load_truth(self) -> Expected:
        if not find_spec("seqeval"):
            raise UserError("tagging needs seqeval. Run `pip install seqeval`.")
        self._truth = self.own_truth("tags")
        texts = self.export.texts
        if any(len(tags) != len(texts[place]["parts"]) for place, tags in self._truth.items()):
            raise UserError(f"{self.export.folder} has no tag for each word. Check `task`.")
        self._names = self.settings.use("classes", self.model.get("classes"))
        if not isinstance(self._names, list):
            raise UserError("tagging needs the model's tags, in its order, as `classes`.")
        used = {tag for tags in self._truth.values() for tag in tags}
        if unknown := sorted(used - set(self._names)):
            self.notes.append(f"the model never gives these tags: {examples(unknown, 10)}")
        self._answers: dict[int, list[str]] = {}
        self._unseen = 0
        return Expected(None, len(self._names))

    def add(self, place: int, parts: Parts) -> None:
        found: dict[int, str] = {}
        for (classes, _), places in zip(parts, self.token_places(place), strict=True):
            for word, tag in zip(places, classes, strict=True):
                if word is not None:
                    found.setdefault(word, self._names[tag])
        truth = self._truth[place]
        answer = self._answers[place] = [found.get(word, _OUTSIDE) for word in range(len(truth))]
        self._unseen += len(truth) - len(found)
        wrong = sum(map(str.__ne__, truth, answer))
        self.results[place] = Result(
            place, self.sources[place], " ".join(truth), " ".join(answer), -wrong
        )

    def finish(self) -> None:
        if self._unseen:
            self.notes.append(f"{counted(self._unseen, 'word')} with no token, taken as {_OUTSIDE}")

    def measures(self, units: Sequence[int]) -> Measures:
        from seqeval.metrics import sequence_labeling as seqeval

        truth, answers = ([one[unit] for unit in units] for one in (self._truth, self._answers))
        with warnings.catch_warnings(action="ignore"):  # of tags that are not B- or I-
            precision, recall, f1, _ = seqeval.precision_recall_fscore_support(
                truth, answers, average="micro", zero_division=0
            )
        figures = {"f1": f1, "precision": precision, "recall": recall}
        figures["accuracy"] = seqeval.accuracy_score(truth, answers)
        return {name: float(value) for name, value in figures.items()}

    def is_at_chance(self, measures: Measures) -> bool:
        return len(self.results) >= _ENOUGH_TO_JUDGE and (measures["f1"] or 0) < _F1_OF_GUESSING
