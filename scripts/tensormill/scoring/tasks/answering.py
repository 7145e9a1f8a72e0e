"""Extractive question answering, with SQuAD's exact match and F1."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Array
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.tasks.base import Measures, Parts, Result, Task

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_ENOUGH_TO_JUDGE, _F1_OF_GUESSING = 20, 0.15


class Answering(Task):
    unit = "question"

    def load_truth(self) -> Expected:
        self._answers = self.own_truth("questions with answers")
        if self.export.texts[0]["form"] != "questions":
            raise UserError(f"{self.export.folder} holds no questions. Check `task`.")
        if not all(isinstance(one, str) for answers in self._answers.values() for one in answers):
            raise UserError(f"{self.export.folder} has answers that are no text. Correct them.")
        self._may_abstain = not all(self._answers.values())  # as in SQuAD 2.0
        self._figures: dict[int, tuple[float, float]] = {}
        return Expected(None)

    def add(self, place: int, parts: Parts) -> None:
        written = [one for one, _ in parts if isinstance(one, str)]  # by a Python head
        answer = next(filter(None, written), "") if written else self._best(place, parts)
        truths = self._answers[place] or [""]
        exact = max(words_of(answer) == words_of(truth) for truth in truths)
        overlap = max(f1(words_of(answer), words_of(truth)) for truth in truths)
        self._figures[place] = overlap, exact
        self.results[place] = Result(place, self.sources[place], truths[0], answer, overlap)

    def _best(self, place: int, parts: Parts) -> str:
        most, spans, nulls = self.settings.use("max_tokens", 30), [], []
        for (logits, _), places in zip(parts, self.token_places(place), strict=True):
            spans += [best_span(logits, places, most)] if any(places) else []
            nulls.append(float(logits[:, 0].sum()))  # the first token stands for no answer
        if not spans:
            return ""
        score, start, end = max(spans, key=lambda span: span[0])
        context: str = self.export.texts[place]["parts"][1]
        return "" if self._may_abstain and min(nulls) > score else context[start:end]

    def finish(self) -> None:
        self.facts["exact_match_hits"] = sum(exact for _, exact in self._figures.values())
        if self._may_abstain:
            self.notes.append("some questions have no answer, so the model may give none")

    def measures(self, units: Sequence[int]) -> Measures:
        means = np.mean([self._figures[one] for one in units], axis=0).tolist()
        return dict(zip(("f1", "exact_match"), means, strict=True))

    def is_at_chance(self, measures: Measures) -> bool:
        return len(self.results) >= _ENOUGH_TO_JUDGE and (measures["f1"] or 0) < _F1_OF_GUESSING


def best_span(logits: Array, places: Sequence[Any], most: int) -> tuple[float, int, int]:
    """Its score, and its first and last characters. Only the context's tokens have `places`."""
    tokens = np.flatnonzero([one is not None for one in places])
    starts, ends = logits[:, tokens]
    best = (-np.inf, 0, 0)
    for more in range(min(most, len(tokens))):
        scores = starts[: len(tokens) - more] + ends[more:]
        if scores[first := int(scores.argmax())] > best[0]:
            best = float(scores[first]), places[tokens[first]][0], places[tokens[first + more]][1]
    return best


def words_of(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def f1(answer: list[str], truth: list[str]) -> float:
    shared = (Counter(answer) & Counter(truth)).total()
    return 2 * shared / (len(answer) + len(truth)) if answer or truth else 1.0
