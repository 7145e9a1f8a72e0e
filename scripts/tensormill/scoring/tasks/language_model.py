"""Perplexity, and how far a language model's predictions are from its reference's."""

import math
from collections.abc import Iterator, Sequence
from heapq import nlargest
from pathlib import Path
from typing import Any, NamedTuple, Self

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import path_cell, write_table
from tensormill.recipes.hub import usual_name
from tensormill.scoring.chance import ChanceTest, Doubt
from tensormill.scoring.divergence import Divergence
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.next_token import NextToken
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.metrics import TOP1_AGREEMENT, Metric
from tensormill.scoring.next_tokens import Block, Corpus, Predictions, predictions_of
from tensormill.scoring.outputs import Named
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import PREDICTIONS, Decoded, Measures, Task, UnitResult

MOVED = "moved.tsv"
_PERPLEXITY = Metric(
    name="perplexity", lower_is_better=True, is_relative=True, low=1, high=math.inf
)
_KL = Metric(name="kl", title="KL divergence", lower_is_better=True, high=math.inf, spec=".4g")
_MOVED_IN_TABLE = 100
_MOVED_IN_SCORE = 10
_CONTEXT_TOKENS = 16
_MAX_LOSS = 700  # whose exponential is still a float
# Shares of the way from a uniform guess to certainty, in the logarithm of the perplexity.
_GUESSING = 0.15
_WORKING = 0.35
# By how many tokens a wrong alignment must be right more than twice as often as the right one.
_SOME_LEAD = 3
_CLEAR_LEAD = 10


class _Counts(NamedTuple):
    """Of one block."""

    tokens: int  # that are predicted
    loss: float  # the sum of their negative log-probabilities
    # How often the likeliest token is the one at its own position, the next, or the one after.
    own_hits: int
    next_hits: int
    later_hits: int


class _Move(NamedTuple):
    """A position at which the two models' predictions differ."""

    kl: float
    row: int
    token: int  # the predicted one, as an index among the block's real tokens
    best: int
    their_best: int


class _MovedToken(NamedTuple):
    """A `_Move` in words."""

    source: str
    position: int
    context: str
    truth: str
    their_answer: str
    answer: str
    kl: float


class LanguageModel(Task):
    name = "language_model"
    metrics = (_PERPLEXITY,)
    comparison_metrics = (_KL, TOP1_AGREEMENT)
    heads = (NextToken,)
    kinds = ("texts",)
    model_needs = ModelNeeds(
        architectures="ForCausalLM|LMHeadModel", outputs=("logits",), condenses_logits=True
    )
    has_plain_answers = False
    has_answers = False
    keeps_outputs = False

    @classmethod
    def scores_windows(cls, export: Export) -> bool:
        return export.has_views

    def load_truth(self) -> Expected:
        recipe = self.export.provided.get("huggingface", {})
        has_mask = "attention_mask" in map(usual_name, self.export.dtypes)
        if recipe.get("pad_side") == "left" and recipe.get("length") and not has_mask:
            raise UserError(
                f"{self.export.folder} is padded on the left and has no `attention_mask`, so the "
                "model would read the padding. Add that to `inputs`, or set `pad_side: right`."
            )
        self._corpus = Corpus(self.export)
        recipes_model = self.export.provided.get("model") or {}
        self._vocabulary = {**recipes_model, **self.inputs.model}.get("vocabulary_size")
        self._counts: dict[int, _Counts] = {}
        self._divergence = Divergence()
        self._same_tops = 0
        self._moves: list[_Move] = []
        self._moved: list[_MovedToken] = []
        return Expected(classes=self._vocabulary or 0)

    def condensed(self, row: int, decoded: Any) -> tuple[Block, Predictions]:
        block = self._corpus.block(row)
        if isinstance(decoded, Predictions):
            return block, decoded
        everywhere = np.arange(len(block.targets))
        return block, predictions_of(decoded, block, self._vocabulary, everywhere)

    def add(self, index: int, decoded: Decoded) -> None:
        [((block, found), _)] = decoded
        self._latest: tuple[Block, Predictions] = block, found  # for `compare_sample`
        given, self._width = found.widths.tolist()
        if given > self._width:
            self.assume(
                f"the logits beyond the first {self._width:,} of each row of {given:,} are filler. "
                "If not, export with the recipe of this very model"
            )
        counts = self._counts[index] = _Counts(
            tokens=len(block.targets),
            loss=-float(found.log_probability.sum()),
            own_hits=int((found.best == block.ids[block.first - 1 : -1]).sum()),
            next_hits=int((found.best == block.targets).sum()),
            later_hits=int((found.best[:-1] == block.targets[1:]).sum()),
        )
        self.results[index] = UnitResult(
            index,
            self.sources[index],
            truth=counted(counts.tokens, "token") if counts.tokens else "",
            answer=f"perplexity {_PERPLEXITY.shown(_perplexity(counts))}",
            quality=-counts.loss / max(counts.tokens, 1),
        )

    def finish(self) -> None:
        if not self.results:
            return
        self.facts["tokens"] = self._total(list(self.results)).tokens
        if not self.facts["tokens"]:
            raise UserError(
                f"no text of {self.export.folder} has two tokens, so none is predicted. Check the "
                "dataset's `text`."
            )
        self.notes.append(f"{counted(self.facts['tokens'], 'token')} predicted")
        too_short = sum(not counts.tokens for counts in self._counts.values())
        if too_short:
            self.notes.append(f"{counted(too_short, self.unit)} with no token to predict")

    def _total(self, units: Sequence[int]) -> _Counts:
        return _Counts._make(map(sum, zip(*(self._counts[unit] for unit in units), strict=True)))

    def measures(self, units: Sequence[int]) -> Measures:
        return {_PERPLEXITY.name: _perplexity(self._total(units))}

    def chance_test(self, measures: Measures) -> ChanceTest:
        total = self._total(list(self.results))
        learned = 1 - total.loss / total.tokens / math.log(max(self._width, 2))
        return ChanceTest(
            value=max(learned, 0), count=total.tokens, guessing=_GUESSING, working=_WORKING
        )

    def doubt(self) -> Doubt | None:
        total = self._total(list(self.results))
        lead = max(total.own_hits, total.later_hits) - 2 * total.next_hits
        if lead < _SOME_LEAD:
            return None
        if total.own_hits >= total.later_hits:
            hits, which = total.own_hits, "the one that stands at that position"
            remedy = (
                "A masked language model, such as BERT, has no perplexity. Otherwise check that "
                "the logits are not shifted by one, and that the model is trained"
            )
        else:
            hits, which = total.later_hits, "the one after the next"
            remedy = "Check that the logits are not shifted by one: the first row must be kept"
        finding = (
            f"not those of the next tokens: the likeliest token is {which} at "
            f"{hits / total.tokens:.0%} of the positions, and the next at "
            f"{total.next_hits / total.tokens:.0%}"
        )
        return Doubt(finding, is_conclusive=lead >= _CLEAR_LEAD, remedy=remedy)

    # Comparing two runs.

    def compared(self, outputs: Named, decoded: Any) -> Named:
        """The cosine of raw logits stays near 1 even where a model is ruined."""
        _, found = decoded
        return {"log_probability": found.log_probability}

    def compare_sample(self, index: int, other: Self) -> None:
        (block, ours), (their_block, theirs) = self._latest, other._latest
        if not np.array_equal(block.targets, their_block.targets):
            raise UserError(
                f"{self.export.folder} and {other.export.folder} have other tokens in "
                f"{self.sources[index]}, so their perplexities cannot be compared. Export both "
                "with one tokenizer, `length` and `overlap`."
            )
        divergences = self._divergence.add(ours, theirs)
        self._same_tops += int((ours.best == theirs.best).sum())
        moves = [
            _Move(kl, index, block.first + target, int(ours.best[target]), int(theirs.best[target]))
            for target, kl in enumerate(divergences.tolist())
            if kl > 0
        ]
        self._moves = nlargest(_MOVED_IN_TABLE, self._moves + moves)

    def compare_answers(self, changed: int, count: int) -> dict[str, Any]:
        positions, exact = self._divergence.positions, self._divergence.exact_positions
        if not positions:
            return {}
        if exact < positions:
            self.notes.append(
                f"the KL divergence is estimated from the likeliest tokens, and corrected by the "
                f"whole distributions at {exact:,} of the {positions:,} positions"
            )
        self._moved = list(_in_words(self._moves, self._corpus, self.export))
        figures = {
            _KL.name: self._divergence.mean,
            TOP1_AGREEMENT.name: self._same_tops / positions,
        }
        self.facts |= figures
        return figures | {"moved": [moved._asdict() for moved in self._moved[:_MOVED_IN_SCORE]]}

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        rows = (
            (path_cell(self.sources[index]), counts.tokens, _perplexity(counts))
            for index, counts in self._counts.items()
        )
        write_table(folder / PREDICTIONS, ("source", "tokens", "perplexity"), rows)
        if self._divergence.positions:
            write_table(folder / MOVED, _MovedToken._fields, self._moved)


def _perplexity(counts: _Counts) -> float | None:
    return math.exp(min(counts.loss / counts.tokens, _MAX_LOSS)) if counts.tokens else None


def _in_words(moves: Sequence[_Move], corpus: Corpus, export: Export) -> Iterator[_MovedToken]:
    """A token whose characters the export does not know is shown by its id."""
    blocks = {move.row: corpus.block(move.row) for move in moves}
    wanted = {token for move in moves for token in (move.best, move.their_best)}
    spellings = _spellings(wanted, corpus, export)
    for move in moves:
        block = blocks[move.row]
        before = block.positions[max(move.token - _CONTEXT_TOKENS, 0) : move.token]
        truth = _text_at(export, move.row, block.positions[move.token : move.token + 1])
        yield _MovedToken(
            source=export.originals[move.row].source,
            position=move.token,
            context=_text_at(export, move.row, before) or export.words(move.row),
            truth=truth or f"#{block.ids[move.token]}",
            their_answer=spellings.get(move.their_best, f"#{move.their_best}"),
            answer=spellings.get(move.best, f"#{move.best}"),
            kl=move.kl,
        )


def _spellings(wanted: set[int], corpus: Corpus, export: Export) -> dict[int, str]:
    """Of those tokens that the corpus has."""
    spellings: dict[int, str] = {}
    for row in range(len(export.tokens)):
        block = corpus.block(row)
        for index in np.flatnonzero(np.isin(block.ids, list(wanted - spellings.keys()))):
            text = _text_at(export, row, block.positions[index : index + 1])
            if text:
                spellings[int(block.ids[index])] = text
        if len(spellings) == len(wanted):
            break
    return spellings


def _text_at(export: Export, row: int, positions: Array) -> str:
    """On one line. Only an export of a stream says where its tokens lie in the text."""
    if not export.tokens or export.texts[row]["form"] != "stream":
        return ""
    places = export.tokens[row].get("places")
    spans = [places[position] for position in positions if places and places[position]]
    text = export.texts[row]["parts"][0][spans[0][0] : spans[-1][1]] if spans else ""
    return text.replace("\n", "\\n")
