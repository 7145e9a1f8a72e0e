"""Whether a model puts each query's relevant candidates first."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import FiniteFloat, PositiveInt

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import path_cell, write_table
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.lazy import np
from tensormill.scoring.metrics import Metric
from tensormill.scoring.tasks.base import Decoded, Measures, UnitResult
from tensormill.scoring.tasks.text_pairs import TextPairs

RANKING = "ranking.tsv"
_SHOWN_CHARACTERS = 200
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")  # as sentence-transformers tries them


class _QueryMeasures(NamedTuple):
    mrr: float
    map: float
    ndcg: float
    guessed_map: float  # the mean over all orders of its candidates


class Ranking(TextPairs):
    """A unit is a query, and its key is the index of its first pair."""

    name = "ranking"
    metrics = tuple(Metric(name=name) for name in ("mrr", "map", "ndcg"))
    libraries = ("scikit-learn",)
    unit = "query"

    class Options(TextPairs.Options):
        cutoff: PositiveInt | None = None
        """How many of a query's first candidates count for `mrr` and `ndcg`. By default all."""
        min_grade: FiniteFloat | None = None
        """The lowest label that is relevant for `mrr` and `map`. By default any above 0."""

    options: Options

    def load_truth(self) -> Expected:
        self._require_prompts()
        self._grades = self.load_grades()
        self._scores: dict[int, float] = {}
        self._measures: dict[int, _QueryMeasures] = {}
        self._incomplete: list[str] = []
        self._queries: dict[str, list[int]] = defaultdict(list)
        for index, text in enumerate(self.export.texts):
            self._queries[text.get("group", text["parts"][0])].append(index)
        self.record(cutoff=self.options.cutoff, min_grade=self.options.min_grade)
        return self.expected()

    def _require_prompts(self) -> None:
        """Without the prompt that it was trained with, a model quietly does worse."""
        prompts = self.model.prompts
        document = next((prompts[name] for name in _DOCUMENT_PROMPTS if name in prompts), "")
        prefixes = [prompts.get("query", ""), document]
        is_unset = bool(self.recipe) and not self.recipe.get("prefix")
        if is_unset and any(prefixes) and not self.is_joint:
            raise UserError(
                f"the model has prompts for searching, and {self.export.folder} was made without. "
                f"Give its recipe `prefix: {json.dumps(prefixes, ensure_ascii=False)}`, or "
                '`prefix: ""` to use none.'
            )

    def add(self, index: int, decoded: Decoded) -> None:
        self._scores[index] = self.pair_score(decoded)

    def finish(self) -> None:
        unanswerable = 0
        for name, pairs in self._queries.items():
            if not all(index in self._scores for index in pairs):
                self._incomplete.append(name)  # with fewer candidates it would be easier
            elif any(map(self._is_relevant, pairs)):
                self._add_query(name, pairs)
            else:
                unanswerable += 1
        self.facts |= {"pairs": len(self._scores), "queries_without_relevant": unanswerable}
        if unanswerable and not self.results:
            raise UserError(
                f"no query of {self.export.folder} has a relevant candidate. Check the dataset's "
                "`label`, and `grades` and `min_grade`."
            )
        if unanswerable:
            queries = counted(unanswerable, self.unit)
            self.notes.append(f"the measures leave out {queries} with no relevant candidate")
        self._require_a_choice()

    def _require_a_choice(self) -> None:
        if self._measures and all(query.guessed_map == 1 for query in self._measures.values()):
            remedy = "Set `min_grade` to the lowest label that is relevant"
            if all(len(pairs) == 1 for pairs in self._queries.values()):
                remedy = "Each has only one: set the dataset's `group` to the column of queries"
            elif len(set(self._grades.values())) <= 2 and min(self._grades.values()) <= 0:
                remedy = "Check the dataset's `group`, or add candidates that are not relevant"
            raise UserError(
                f"all the candidates of the scored queries of {self.export.folder} are relevant, "
                f"so any model would be right. {remedy}."
            )

    def _is_relevant(self, index: int) -> bool:
        min_grade = self.options.min_grade
        return self._grades[index] > 0 if min_grade is None else self._grades[index] >= min_grade

    def _ranked(self, pairs: Sequence[int]) -> list[int]:
        """Among equal scores the worse candidate comes first, so that a tie is never a gain."""
        return sorted(pairs, key=lambda index: (-self._scores[index], self._grades[index]))

    def _add_query(self, name: str, pairs: Sequence[int]) -> None:
        ranked = self._ranked(pairs)
        measures = _measured(
            [self._grades[index] for index in ranked],
            [self._is_relevant(index) for index in ranked],
            self.options.cutoff,
        )
        best = max(pairs, key=self._grades.__getitem__)
        self._measures[pairs[0]] = measures
        self.results[pairs[0]] = UnitResult(
            best,
            name,
            truth=self._candidate(best),
            answer=self._candidate(ranked[0]),
            quality=measures.map,
        )

    def _candidate(self, index: int) -> str:
        _, text = self.export.texts[index]["parts"]
        return f"{self.sources[index]} {text[:_SHOWN_CHARACTERS]}"

    def unscored(self, left_out: list[str]) -> list[str]:
        """A pair that the export has rejected belongs to no query that we know."""
        exported = set(self.sources)
        return self._incomplete + [source for source in left_out if source not in exported]

    def measures(self, units: Sequence[int]) -> Measures:
        queries = [self._measures[unit] for unit in units]
        return {
            metric.name: float(np.mean([getattr(query, metric.name) for query in queries]))
            for metric in self.metrics
        }

    def chance_test(self, measures: Measures) -> ChanceTest:
        guessing = float(np.mean([query.guessed_map for query in self._measures.values()]))
        value = measures["map"] or 0
        return ChanceTest(value=value, count=len(self.results), guessing=guessing, is_mean=True)

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        super().write_files(folder, partial, failures)
        rows = (
            (name, rank, path_cell(self.sources[index]), self._scores[index], self._grades[index])
            for name, pairs in self._queries.items()
            if all(index in self._scores for index in pairs)
            for rank, index in enumerate(self._ranked(pairs), 1)
        )
        write_table(folder / RANKING, ("query", "rank", "source", "score", "grade"), rows)


def _measured(
    grades: Sequence[float], is_relevant: Sequence[bool], cutoff: int | None
) -> _QueryMeasures:
    """Of one query's candidates, in the model's order."""
    from sklearn.metrics import average_precision_score, ndcg_score

    count = len(grades)
    if count == 1:  # which scikit-learn refuses
        return _QueryMeasures(mrr=1, map=1, ndcg=1, guessed_map=1)
    first_hit = is_relevant.index(True) + 1
    untied = np.arange(count, 0, -1)
    gains = np.maximum(grades, 0)
    return _QueryMeasures(
        mrr=1 / first_hit if first_hit <= (cutoff or count) else 0,
        map=float(average_precision_score(is_relevant, untied)),
        ndcg=float(ndcg_score([gains], [untied], k=cutoff, ignore_ties=True)),
        guessed_map=_guessed_map(count, sum(is_relevant)),
    )


def _guessed_map(count: int, relevant: int) -> float:
    """A relevant candidate may be at any rank, with the others spread evenly over the rest."""
    ranks = np.arange(1, count + 1)
    hits = 1 + (ranks - 1) * (relevant - 1) / (count - 1)
    return float(np.mean(hits / ranks))
