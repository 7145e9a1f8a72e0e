"""What a language model predicts for each next token, in far fewer numbers than its logits.

Runners store this in place of the logits, and a device's logits become the same as they are read.
"""

import re
from functools import cached_property
from itertools import accumulate, product
from typing import NamedTuple

from tensormill.core.errors import UserError
from tensormill.recipes.hub import usual_name
from tensormill.scoring.heads.base import are_shares, unbatched
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.outputs import BadResultError, Named, in_words, layout_of
from tensormill.scoring.real_positions import RealPositions

MAX_FILLER = 4096  # by which a device may pad a vocabulary, or trim it
_TOP_TOKENS = 128
_WHOLE_POSITIONS = 256  # in a run, at which the whole distribution is kept
_GOLDEN_RATIO = 0.6180339887498949  # its multiples spread evenly, and keep step with no length
_LEAST_LOG = -100.0  # a probability of 0 would make the divergence infinite
_VALUES_AT_ONCE = 1 << 21
_MAX_SPECIAL = 2  # tokens that a tokenizer puts at either end of a window
_LIKE_PADDING = 4  # equal tokens in a row
_ALIGNMENT = 8  # any padded vocabulary is a multiple of this


class Block(NamedTuple):
    """One row of an export of texts."""

    ids: Array  # of its real tokens
    positions: Array  # of those in the tensor
    length: int  # of the tensor
    first: int  # the index in `ids` of the first token that is predicted

    @property
    def targets(self) -> Array:
        return self.ids[self.first :]


class Predictions(NamedTuple):
    """Each has a row for each of a block's targets, unless it says otherwise."""

    log_probability: Array  # of the target
    best: Array  # the likeliest token
    top_ids: Array  # the likeliest tokens, in no order
    top: Array  # their log-probabilities
    whole_at: Array  # the indexes of some of the targets
    whole: Array  # for each of those, the log-probability of every token
    widths: Array  # how many scores the model gave at a position, and how many were of tokens


class Corpus:
    """Which tokens each row of an export predicts."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._positions = RealPositions(export)
        names = [name for name in export.dtypes if usual_name(name) == "input_ids"]
        self._name = (names or list(export.dtypes))[0]
        shape = export.samples[0].shapes[list(export.dtypes).index(self._name)]
        if np.dtype(export.dtypes[self._name]).kind not in "iu" or np.prod(shape[:-1]) != 1:
            raise UserError(
                f"{export.folder} holds {export}, and no row of token ids. Export `input_ids`."
            )
        self._overlap = export.provided.get("huggingface", {}).get("overlap") or 0

    def block(self, row: int) -> Block:
        tensor = self._tensor(row)
        positions = np.flatnonzero(self._positions.mask(row, len(tensor)))
        ids = tensor[positions]
        if self._positions.extent(row) is None and _seems_padded(ids):
            raise UserError(
                f"{self._export.samples[row].stem} of {self._export.folder} seems to be padded, "
                "and nothing says how far. Let the recipe's function return an `attention_mask`."
            )
        return Block(ids, positions, len(tensor), max(self._repeated(row, ids), 1))

    def sampled(self, row: int, block: Block) -> Array:
        """The targets whose whole distribution is stored. They are the same for every model."""
        numbers = self._starts[row] + np.arange(block.first, len(block.ids))
        return np.flatnonzero(numbers * _GOLDEN_RATIO % 1 < _WHOLE_POSITIONS / self._starts[-1])

    def _tensor(self, row: int) -> Array:
        return self._export.tensors(self._export.samples[row])[self._name].ravel().astype(np.int64)

    def _repeated(self, row: int, ids: Array) -> int:
        """How many of its tokens the window before it has had, with any special ones before."""
        samples = self._export.samples
        if not (self._overlap and row and samples[row - 1].source == samples[row].source):
            return 0
        tensor = self._tensor(row - 1)
        earlier = tensor[self._positions.mask(row - 1, len(tensor))]
        for leading, trailing in product(range(_MAX_SPECIAL + 1), repeat=2):
            end = earlier[: len(earlier) - trailing][-self._overlap :]
            if np.array_equal(ids[leading : leading + self._overlap], end):
                return int(leading + self._overlap)
        raise UserError(
            f"the windows of {self._export.folder} are not those of one text, so its tokens "
            "cannot each be predicted once. Export single texts, or without `overlap`."
        )

    @cached_property
    def _starts(self) -> list[int]:
        """How many tokens come before each row, without repeats, and how many there are."""
        counts = []
        for row, sample in enumerate(self._export.samples):
            extent = self._positions.extent(row)
            count = extent.real if extent else sample.shapes[0][-1]
            counts.append(max(count - self._overlap, 1))
        return [0, *accumulate(counts)]


def _seems_padded(ids: Array) -> bool:
    ends = ids[:_LIKE_PADDING], ids[-_LIKE_PADDING:]
    return len(ids) > _LIKE_PADDING and any(len(set(end.tolist())) == 1 for end in ends)


def logits_among(outputs: Named, length: int) -> tuple[str, Array]:
    """Their name, and a row for each position. The other outputs may be a cache of keys."""
    tables = {}
    for name, values in outputs.items():
        table = unbatched(values, 2)
        if table.ndim == 2 and table.size:
            is_transposed = table.shape[1] == length != table.shape[0]
            tables[name] = table.T if is_transposed else table
    if not tables:
        found = in_words(layout_of(outputs.values()))
        raise BadResultError(f"{found} is not a row of logits for each of {length:,} tokens")
    name = max(tables, key=lambda name: (bool(re.search("(?i)logit", name)), tables[name].size))
    return name, tables[name]


def predictions_of(
    logits: Array, block: Block, vocabulary: int | None, whole_at: Array
) -> Predictions:
    """`vocabulary` is how many tokens the model has, if that is known."""
    if len(logits) not in (block.length, len(block.ids)):
        raise BadResultError(
            f"logits for {len(logits):,} positions, and not for each of {block.length:,} tokens"
        )
    rows = block.positions if len(logits) == block.length else np.arange(len(block.ids))
    width = _width(logits, rows, block, vocabulary)
    rows = rows[block.first - 1 : -1]  # a token is predicted at the position before it
    count, top_count = len(rows), min(_TOP_TOKENS, width)
    found = Predictions(
        log_probability=np.zeros(count),
        best=np.zeros(count, np.int32),
        top_ids=np.zeros((count, top_count), np.int32),
        top=np.zeros((count, top_count), np.float32),
        whole_at=whole_at,
        whole=np.zeros((len(whole_at), width), np.float32),
        widths=np.array([logits.shape[1], width]),
    )
    step = max(_VALUES_AT_ONCE // width, 1)
    for start in range(0, count, step):
        part = slice(start, start + step)
        logs = _log_probabilities(logits[rows[part], :width])
        found.log_probability[part] = logs[np.arange(len(logs)), block.targets[part]]
        found.best[part] = logs.argmax(axis=1)
        np.maximum(logs, _LEAST_LOG, out=logs)
        found.top_ids[part] = logs.argpartition(width - top_count, axis=1)[:, width - top_count :]
        found.top[part] = np.take_along_axis(logs, found.top_ids[part], axis=1)
        is_here = (whole_at >= start) & (whole_at < start + step)
        found.whole[is_here] = logs[whole_at[is_here] - start]
    if not np.isfinite(found.log_probability).all():
        raise BadResultError(
            "a probability of 0 for a token of the text. Save logits, not rounded probabilities"
        )
    return found


def _width(logits: Array, rows: Array, block: Block, vocabulary: int | None) -> int:
    """Without the filler by which a device aligns each row. Its zeros would outrank real logits."""
    width: int = logits.shape[1]
    needed = int(block.ids.max(initial=0)) + 1
    if width < needed or (vocabulary and abs(width - vocabulary) > MAX_FILLER):
        raise BadResultError(
            f"{width:,} logits for each position, but the recipe's tokenizer has "
            f"{'' if vocabulary else 'at least '}{vocabulary or needed:,} tokens"
        )
    if vocabulary:
        return max(min(width, vocabulary), needed)
    if width % _ALIGNMENT or len(rows) < 2:
        return width
    start = max(width - MAX_FILLER, needed)
    end = logits[rows, start:]
    is_filler = ((end == logits[rows[0], -1]) | ~np.isfinite(end)).all(axis=0)
    return start + int(np.flatnonzero(~is_filler).max(initial=-1)) + 1


def _log_probabilities(values: Array) -> Array:
    """From logits, log-probabilities or probabilities. Minus infinity may rule a token out."""
    logs = values.astype(np.float32)
    if not np.isfinite(logs.max(axis=1)).all():
        raise BadResultError("NaN or infinite logits")
    if are_shares(logs) and (np.abs(logs.sum(axis=1) - 1) < 0.5).all():
        with np.errstate(divide="ignore"):
            logs = np.log(logs)
    with np.errstate(over="ignore"):  # a mask may be the lowest float
        logs -= logs.max(axis=1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True, dtype=np.float64)).astype(np.float32)
    return logs
