"""Narrowing a listing to the samples that were asked for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

from tensormill.core.digests import value_digest
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Ignored, Listing

_NOT_SELECTED, _PAST_LIMIT = "left out by `select`", "left out by `limit`"


def balanced(labelled: Iterable[tuple[str, int | None]], count: int, seed: int) -> list[str]:
    """One source from each class in turn, so that a larger count only adds to the choice.

    Digests stand in for a shuffle, as they give the same order under every Python and NumPy.
    """
    by_class: dict[int | None, list[str]] = defaultdict(list)
    for source, label in labelled:
        by_class[label].append(source)
    turns = []
    for label, sources in by_class.items():
        sources.sort(key=lambda source: value_digest([seed, source]))
        place = value_digest([seed, label])
        turns += [(turn, place, source) for turn, source in enumerate(sources[:count])]
    return [source for _, _, source in sorted(turns)[:count]]


def narrow(
    listing: Listing, labels: Labels, limit: Mapping[str, Any] | None
) -> tuple[Listing, Labels]:
    """Stems and class numbers stay as in the whole dataset, so no choice renames a tensor."""
    if labels.selected is None and not limit:
        return listing, labels
    samples = list(listing.samples())
    sources = [sample["source"] for sample in samples]
    selected = labels.selected or [True] * len(sources)
    candidates = list(compress(zip(sources, labels.of_samples, strict=True), selected))
    count, seed = (limit["count"], limit["seed"]) if limit else (len(sources), None)
    first = (source for source, _ in candidates[:count])
    chosen = set(first if seed is None else balanced(candidates, count, seed))
    is_kept = [source in chosen for source in sources]
    left_out = [
        Ignored(source=source, reason=_PAST_LIMIT if is_selected else _NOT_SELECTED)
        for source, is_selected in zip(sources, selected, strict=True)
        if source not in chosen
    ]
    listing = replace(listing, left_out=Counter(one["reason"] for one in left_out))
    listing = listing.write(compress(samples, is_kept), [*listing.ignored(), *left_out])

    kept = list(compress(labels.of_samples, is_kept))
    notes = list(labels.notes)
    covered, classes = len({*kept} - {None}), len({label for _, label in candidates} - {None})
    if seed is None and covered < min(classes, count):
        notes.append(
            f"the first {count:,} cover {covered:,} of the {classes:,} classes. For a balanced "
            f"choice, give `limit` a seed: {{count: {count}, seed: 0}}"
        )
    texts = list(compress(labels.texts, is_kept))
    return listing, replace(labels, of_samples=kept, notes=notes, texts=texts)
