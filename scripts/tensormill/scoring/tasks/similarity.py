"""How well a model's scores for pairs of texts follow people's, as in STS-B."""

from collections.abc import Sequence

from tensormill.core.errors import UserError
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.heads.base import Expected, sigmoid
from tensormill.scoring.lazy import np
from tensormill.scoring.metrics import Metric
from tensormill.scoring.tasks.base import Decoded, Measures, UnitResult
from tensormill.scoring.tasks.text_pairs import TextPairs

_OVERSHOOT = 0.2  # of the labels' range, by which a regression's outputs may lie outside it


class Similarity(TextPairs):
    name = "similarity"
    metrics = (Metric(name="spearman", low=-1), Metric(name="pearson", low=-1))
    has_plain_answers = False
    has_answers = False  # any change in a model changes every score a little
    libraries = ("scipy",)

    class Options(TextPairs.Options):
        sigmoid: bool | None = None
        """Whether a cross-encoder's score goes through a sigmoid for `pearson`. By default as the
        model's files say, or else unless the scores are already on the labels' scale."""

    options: Options

    def load_truth(self) -> Expected:
        self._grades = self.load_grades()
        self._scores: dict[int, float] = {}
        return self.expected()

    def add(self, index: int, decoded: Decoded) -> None:
        self._scores[index] = self.pair_score(decoded)

    def finish(self) -> None:
        from scipy.stats import rankdata

        grades = [self._grades[index] for index in self._scores]
        scores = list(self._scores.values())
        if len(set(grades)) < 2:
            raise UserError(
                f"the scored pairs of {self.export.folder} all have the same label, so there is "
                "nothing to correlate. Check the dataset's `label`, or score more pairs."
            )
        self._takes_sigmoid = self.is_joint and self._needs_sigmoid(scores, grades)
        if self.is_joint:
            self.record(sigmoid=self._takes_sigmoid)
        rank_errors = np.abs(rankdata(scores) - rankdata(grades)) / len(scores)
        for (index, score), error in zip(self._scores.items(), rank_errors, strict=True):
            self.results[index] = UnitResult(
                index,
                self.sources[index],
                truth=f"{self._grades[index]:g}",
                answer=f"{score:.6g}",
                quality=1 - float(error),
            )

    def _needs_sigmoid(self, scores: Sequence[float], grades: Sequence[float]) -> bool:
        """sentence-transformers trains a logit, and transformers' GLUE scripts the label itself."""
        if self.options.sigmoid is not None:
            return self.options.sigmoid
        if self.head.has_two_classes:
            return True
        if self.head.gives_probability:
            return False
        if self.model.activation in ("Sigmoid", "Identity"):
            return self.model.activation == "Sigmoid"
        margin = _OVERSHOOT * (max(grades) - min(grades))
        if min(grades) - margin <= min(scores) and max(scores) <= max(grades) + margin:
            self.assume(
                "the scores are on the labels' scale. If they are logits, set `sigmoid: true`"
            )
            return False
        self.assume(
            "the scores are logits, so `pearson` is of their sigmoid. If not, set `sigmoid: false`"
        )
        return True

    def measures(self, units: Sequence[int]) -> Measures:
        from scipy.stats import pearsonr, spearmanr

        grades = [self._grades[unit] for unit in units]
        if len(set(grades)) < 2:
            return {"spearman": None, "pearson": None}
        scores = np.array([self._scores[unit] for unit in units])
        values = sigmoid(scores).astype(np.float32) if self._takes_sigmoid else scores
        # Scores that never vary tell nothing. SciPy would give NaN.
        return {
            "spearman": float(spearmanr(grades, scores).statistic) if np.ptp(scores) else 0.0,
            "pearson": float(pearsonr(grades, values.tolist()).statistic)
            if np.ptp(values)
            else 0.0,
        }

    def chance_test(self, measures: Measures) -> ChanceTest:
        """Moved to the range 0 to 1, a guess's correlation varies as a coin's share of heads."""
        value = (1 + (measures["spearman"] or 0)) / 2
        return ChanceTest(value=value, count=len(self.results), guessing=0.5, is_mean=True)
