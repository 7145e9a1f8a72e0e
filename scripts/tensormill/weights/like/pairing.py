"""Guessing which of the target's tensors each misnamed one is."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from tensormill.weights.tensor import Tensor

_MOST_COMPARISONS = 4_000_000
_SYNONYMS = {
    **dict.fromkeys(("kernel", "gamma", "weights", "w", "scale", "embeddings"), "weight"),
    **dict.fromkeys(("beta", "biases", "b", "offset"), "bias"),
    "variance": "var",
    "q": "query",
    "k": "key",
    "v": "value",
    "layers": "layer",
    "attn": "attention",
    "out": "output",
}


def paired(extra: Mapping[str, Tensor], missing: Mapping[str, Tensor]) -> dict[str, str]:
    """Among tensors with the same sides, those whose names are each other's clear best match."""
    groups: dict[tuple[int, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, tensors in enumerate((extra, missing)):
        for name, tensor in tensors.items():
            groups[tuple(sorted(tensor.shape))][side].append(name)
    pairs: dict[str, str] = {}
    for ours, theirs in groups.values():
        if ours and theirs:
            pairs |= _best_matches(ours, theirs)
    return pairs


def _best_matches(ours: list[str], theirs: list[str]) -> dict[str, str]:
    if len(ours) * len(theirs) > _MOST_COMPARISONS:
        return {}
    their_words = [_words(name) for name in theirs]
    scores = np.array(
        [[len(a & b) / len(a | b) for b in their_words] for a in map(_words, ours)], np.float32
    )
    pairs: dict[str, str] = {}
    while True:  # each round's pairs may settle a tie for the next
        best = [(scores == scores.max(axis, keepdims=True)) & (scores > 0) for axis in (0, 1)]
        clear = [one & (one.sum(axis, keepdims=True) == 1) for axis, one in enumerate(best)]
        rows, columns = np.nonzero(clear[0] & clear[1])
        if not len(rows):
            return pairs
        pairs |= {ours[row]: theirs[column] for row, column in zip(rows, columns, strict=True)}
        scores[rows, :] = scores[:, columns] = 0


def _words(name: str) -> set[str]:
    """The last word counts twice, as it tells a weight from a bias. Numbers count by place."""
    words = [_SYNONYMS.get(word, word) for word in re.findall(r"[^\W\d_]+", name.lower())]
    numbers = (f"{place}:{one}" for place, one in enumerate(re.findall(r"\d+", name)))
    return {*words, *numbers, f"last:{words[-1] if words else name}"}
