"""Whether two images show the same person, as in LFW, or two clips have the same speaker."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.lazy import Array, Picture, np
from tensormill.scoring.metrics import Metric
from tensormill.scoring.options import ScorePart
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import (
    Decoded,
    Measures,
    Task,
    TaskWithTruth,
    UnitResult,
)
from tensormill.scoring.tasks.embeddings import EmbeddingTask

if TYPE_CHECKING:
    from tensormill.scoring.tasks.image_lists import NamedPair

_EER = Metric(name="eer", title="EER", lower_is_better=True, spec=".2%")
_PAIRS_AT_ONCE = 4096


class _Pair(NamedTuple):
    first: int
    second: int
    is_same: bool


class Verification(EmbeddingTask, TaskWithTruth):
    name = "verification"
    metrics = (Metric(name="accuracy"),)
    kinds = ("images", "audio")
    unit = "pair"

    class Options(EmbeddingTask.Options, TaskWithTruth.Options):
        pass

    options: Options

    @classmethod
    def for_kind(cls, kind: str) -> type[Task]:
        return SpeakerVerification if kind == "audio" else Verification

    @classmethod
    def as_scored(cls, score: Mapping[str, Any]) -> type[Task]:
        return SpeakerVerification if _EER.name in score else super().as_scored(score)

    @classmethod
    def problems(cls, options: ScorePart.Options, kind: str) -> Iterator[str]:
        """No export holds the pairs, so `truth` is for clips too."""
        return iter(())

    @classmethod
    def lacks_truth(cls, options: ScorePart.Options, kind: str) -> bool:
        return "truth" not in options.given()

    def _read_pairs(
        self, origin: str, text: str, find: Callable[[str], object]
    ) -> "list[NamedPair]":
        from tensormill.scoring.tasks.image_lists import read_pairs

        return read_pairs(origin, text, set(self.sources))

    def load_truth(self) -> Expected:
        from tensormill.tables.names import NameMatcher

        find = cache(NameMatcher(self.sources).find)  # a sample is in many pairs
        noun = self.export.noun
        name = self.truth.only()
        shown = self.truth.shown(name)
        self._pairs: list[_Pair] = []
        self._not_exported: list[str] = []
        missing = []
        for named in self._read_pairs(shown, self.truth.text(name), find):
            first, second = find(named.first), find(named.second)
            if not (first and second):
                self._not_exported.append(str(named))
                lacking = named.second if first else named.first
                missing.append(f"line {named.line}: the export lacks {lacking}")
            elif len(first.samples) == len(second.samples) == 1:
                self._pairs.append(_Pair(first.samples[0], second.samples[0], named.is_same))
            else:
                fitting = max(first.samples, second.samples, key=len)
                raise UserError(
                    f"{shown}: line {named.line} fits several {noun}s, such as "
                    f"{examples([self.sources[sample] for sample in fitting[:2]])}. Export only "
                    "one of their folders, with `inside`."
                )
        if missing and not self.inputs.allows_partial:
            raise UserError(
                f"{shown} names {noun}s that were not exported. Export them, or leave out their "
                "pairs with `partial: true`:",
                missing,
            )
        return super().load_truth()

    def _name_of(self, pair: _Pair) -> str:
        return f"{self.sources[pair.first]} and {self.sources[pair.second]}"

    def _scored_units(self, at_least: int) -> list[int]:
        """The pairs that have both their embeddings."""
        units = [
            unit
            for unit, pair in enumerate(self._pairs)
            if pair.first in self._vectors and pair.second in self._vectors
        ]
        if len(units) < at_least:
            raise UserError(f"verification needs {at_least} pairs or more, and has {len(units)}.")
        if len({self._pairs[unit].is_same for unit in units}) == 1:
            kind = "one person" if self._pairs[units[0]].is_same else "two people"
            raise UserError(
                f"each scored pair of {self.truth.origin} shows {kind}, so any model would get "
                "them all right. Give pairs of both kinds."
            )
        return units

    def _add_result(self, unit: int, says_same: bool, nudge: float = 0) -> None:
        """`nudge` orders the pairs that are equally right or wrong."""
        pair = self._pairs[unit]
        self.results[unit] = UnitResult(
            pair.first,
            self._name_of(pair),
            truth="same" if pair.is_same else "different",
            answer="same" if says_same else "different",
            quality=float(says_same == pair.is_same) + nudge,
        )

    def finish(self) -> None:
        """Each fold is judged at the threshold that is best on the other nine."""
        from tensormill.scoring.tasks.image_lists import FOLDS

        units = self._scored_units(at_least=FOLDS)
        pairs = [self._pairs[unit] for unit in units]
        firsts = self._matrix([pair.first for pair in pairs], normalize=True)
        seconds = self._matrix([pair.second for pair in pairs], normalize=True)
        thresholds = np.arange(400) / 100  # on the squared distance, which is at most 4
        says_same = ((firsts - seconds) ** 2).sum(axis=1) < thresholds[:, None]
        is_right = says_same == np.array([pair.is_same for pair in pairs])
        for fold in np.array_split(np.arange(len(pairs)), FOLDS):
            best = (is_right.sum(axis=1) - is_right[:, fold].sum(axis=1)).argmax()
            for at in fold:
                self._add_result(units[at], says_same[best, at])

    def unscored(self, left_out: list[str]) -> list[str]:
        """A sample matters only through its pairs."""
        unscored = (pair for unit, pair in enumerate(self._pairs) if unit not in self.results)
        return self._not_exported + [self._name_of(pair) for pair in unscored]

    def measures(self, units: Sequence[int]) -> Measures:
        return {"accuracy": float(np.mean([self.results[unit].quality for unit in units]))}

    def chance_test(self, measures: Measures) -> ChanceTest:
        """The threshold is fitted, so embeddings of noise get the commoner answer right."""
        count = len(self.results)
        same = sum(self._pairs[unit].is_same for unit in self.results) / count
        accuracy = measures["accuracy"] or 0
        return ChanceTest(value=accuracy, count=count, guessing=max(same, 1 - same), is_mean=True)

    def picture(self, unit: int, seen: Picture, decoded: Decoded | None) -> Picture:
        return self._beside(seen, self._pairs[unit].second)


class SpeakerVerification(Verification):
    """Each trial gets the cosine of its two embeddings, with no normalisation of scores."""

    metrics = (_EER,)
    model_needs = ModelNeeds(batch=8, architectures="ForXVector", outputs=("embeddings",))
    libraries = packages = ("scikit-learn",)
    unit = "trial"

    def _read_pairs(
        self, origin: str, text: str, find: Callable[[str], object]
    ) -> "list[NamedPair]":
        from tensormill.scoring.tasks.trials import read_trials

        return read_trials(origin, text, find)

    def finish(self) -> None:
        """A trial's answer is that at the threshold where the two error rates are closest."""
        units = self._scored_units(at_least=2)
        self._is_same = np.array([pair.is_same for pair in self._pairs])
        self._cosines = np.zeros(len(self._pairs))
        for start in range(0, len(units), _PAIRS_AT_ONCE):
            some = units[start : start + _PAIRS_AT_ONCE]
            firsts = self._matrix([self._pairs[unit].first for unit in some], normalize=True)
            seconds = self._matrix([self._pairs[unit].second for unit in some], normalize=True)
            self._cosines[some] = (firsts * seconds).sum(axis=1)
        false_accepts, misses, thresholds = self._error_rates(units)
        closest = 1 + np.abs(false_accepts - misses)[1:].argmin()  # the first accepts nothing
        threshold = float(thresholds[closest])
        self.facts |= {"threshold": threshold, "target_trials": int(self._is_same[units].sum())}
        for unit in units:
            lead = float(self._cosines[unit]) - threshold
            margin = lead if self._is_same[unit] else -lead
            self._add_result(unit, lead >= 0, nudge=math.tanh(margin) / 100)

    def _error_rates(self, units: Sequence[int]) -> tuple[Array, Array, Array]:
        """The shares of false accepts and of misses, and their falling thresholds."""
        from sklearn.metrics import roc_curve

        false_accepts, hits, thresholds = roc_curve(
            self._is_same[units], self._cosines[units], drop_intermediate=False
        )
        return false_accepts, 1 - hits, thresholds

    def measures(self, units: Sequence[int]) -> Measures:
        """Where the two rates cross, on a straight line between the nearest thresholds."""
        if len(np.unique(self._is_same[units])) < 2:
            return {_EER.name: None}
        false_accepts, misses, _ = self._error_rates(units)
        return {_EER.name: float(np.interp(0, false_accepts - misses, false_accepts))}

    def chance_test(self, measures: Measures) -> ChanceTest:
        targets = self.facts["target_trials"]
        # The mean of two rates is no surer than if both kinds of trial were as few as the rarer.
        count = 2 * min(targets, len(self.results) - targets)
        return ChanceTest(
            value=1 - (measures[_EER.name] or 0), count=count, guessing=0.5, is_mean=True
        )
