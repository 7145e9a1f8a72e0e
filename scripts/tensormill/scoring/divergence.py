"""The KL divergence of a language model from its reference, from what is kept of their logits.

Each position has an estimate, from both models' likeliest tokens and the mass of all the others.
That is low, as it overlooks how the others differ. The positions that were kept whole give the
exact value, and so the mean amount by which the estimates are corrected.
"""

from dataclasses import dataclass

from tensormill.scoring.lazy import Array, np
from tensormill.scoring.next_tokens import Predictions

_LEAST_MASS = 1e-7  # the rounding of a sum of float32


@dataclass
class Divergence:
    """KL(reference || ours) in nats, over all the positions that were added."""

    positions: int = 0
    exact_positions: int = 0
    _estimated: float = 0.0  # the sum over all the positions
    _shortfall: float = 0.0  # of the estimates, summed over the exact positions

    def add(self, ours: Predictions, theirs: Predictions) -> Array:
        """Returns the divergence at each position."""
        values = _estimates(ours, theirs)
        exact_at, our_rows, their_rows = np.intersect1d(
            ours.whole_at, theirs.whole_at, assume_unique=True, return_indices=True
        )
        self._estimated += float(values.sum())
        width = min(ours.whole.shape[1], theirs.whole.shape[1])
        for index, our_row, their_row in zip(exact_at, our_rows, their_rows, strict=True):
            rows = theirs.whole[their_row, :width], ours.whole[our_row, :width]
            exact = float(_divergence(*(np.exp(row, dtype=np.float64) for row in rows)))
            self._shortfall += exact - float(values[index])
            values[index] = exact
        self.positions += len(values)
        self.exact_positions += len(exact_at)
        return values

    @property
    def mean(self) -> float:
        correction = self._shortfall / max(self.exact_positions, 1)
        return max(self._estimated / max(self.positions, 1) + correction, 0.0)


def _estimates(ours: Predictions, theirs: Predictions) -> Array:
    """Over the reference's likeliest tokens, and all the others as one."""
    their_top, our_top = (np.exp(side.top, dtype=np.float64) for side in (theirs, ours))
    offsets = np.arange(len(our_top))[:, None] << 32  # so that each position has its own ids
    _, at_theirs, at_ours = np.intersect1d(
        theirs.top_ids + offsets, ours.top_ids + offsets, return_indices=True
    )
    matched = np.full(their_top.shape, np.nan)
    matched.flat[at_theirs] = our_top.flat[at_ours]
    # A token that is not among our likeliest has at most the probability of the last of those.
    is_unknown = np.isnan(matched)
    even_share = _rest(our_top) / (is_unknown.sum(axis=1, keepdims=True) + 1)
    matched = np.where(
        is_unknown, np.minimum(our_top.min(axis=1, keepdims=True), even_share), matched
    )
    return _divergence(
        np.hstack([their_top, _rest(their_top)]), np.hstack([matched, _rest(matched)])
    )


def _rest(probabilities: Array) -> Array:
    rest: Array = np.maximum(1 - probabilities.sum(axis=1, keepdims=True), _LEAST_MASS)
    return rest


def _divergence(theirs: Array, ours: Array) -> Array:
    from scipy.special import kl_div  # whose terms are never negative, whatever the rounding

    total: Array = kl_div(theirs, ours).sum(axis=-1)
    return total
