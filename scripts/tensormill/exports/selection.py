"""Narrowing a listing to the samples that were asked for."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress, islice
from typing import Any

from tensormill.core.digests import value_digest
from tensormill.core.natural import natural_key
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Ignored, Listing

_NOT_SELECTED = "left out by `select`"
_PAST_LIMIT = "left out by `limit`"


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
        class_rank = value_digest([seed, label])
        turns += [(turn, class_rank, source) for turn, source in enumerate(sources[:count])]
    return [source for _, _, source in sorted(turns)[:count]]


def narrow(
    listing: Listing, labels: Labels, limit: Mapping[str, Any] | None
) -> tuple[Listing, Labels]:
    """Stems and class numbers stay as in the whole dataset, so no choice renames a tensor."""
    if labels.selected is None and not limit:
        return listing, labels
    is_selected = labels.selected or [True] * listing.count
    count = limit["count"] if limit else listing.count
    seed = limit["seed"] if limit else None
    sources = (sample["source"] for sample in listing.samples())
    candidates = compress(zip(sources, labels.of_samples, strict=True), is_selected)
    if labels.groups:
        groups = _whole_groups(labels.groups, count, seed)
        chosen = set(compress(sources, (group in groups for group in labels.groups)))
    elif seed is None:
        chosen = {source for source, _ in islice(candidates, count)}
    else:
        chosen = set(balanced(candidates, count, seed))
    is_kept = [sample["source"] in chosen for sample in listing.samples()]

    kept = list(compress(labels.of_samples, is_kept))
    notes = list(labels.notes)
    covered = len(set(kept) - {None})
    classes = len(set(compress(labels.of_samples, is_selected)) - {None})
    if labels.groups and len(kept) > count:
        notes.append(f"`limit` keeps whole groups, so it took {len(kept):,} in place of {count:,}")
    if seed is None and covered < min(classes, count):
        notes.append(
            f"the first {count:,} cover {covered:,} of the {classes:,} classes. For a balanced "
            f"choice, give `limit` a seed: {{count: {count}, seed: 0}}"
        )
    texts = compress(labels.texts, is_kept)
    narrowed = _leave_out(listing, is_selected, is_kept)
    return narrowed, replace(labels, of_samples=kept, notes=notes, texts=texts)


def _whole_groups(groups: list[str], count: int, seed: int | None) -> set[str]:
    """The first ones, or a seeded choice, until they hold `count` samples."""
    sizes = Counter(groups)
    order = list(sizes)
    if seed is not None:
        order.sort(key=lambda group: value_digest([seed, group]))
    chosen = set()
    for group in order:
        if count <= 0:
            break
        chosen.add(group)
        count -= sizes[group]
    return chosen


def _leave_out(listing: Listing, is_selected: list[bool], is_kept: list[bool]) -> Listing:
    """Move the samples that are not kept among the ignored files, a record at a time."""
    reasons: list[str | None] = []
    for selected, kept in zip(is_selected, is_kept, strict=True):
        if kept:
            reasons.append(None)
        else:
            reasons.append(_PAST_LIMIT if selected else _NOT_SELECTED)
    left_out = (
        Ignored(source=sample["source"], reason=reason)
        for sample, reason in zip(listing.samples(), reasons, strict=True)
        if reason
    )
    ignored = heapq.merge(listing.ignored(), left_out, key=lambda file: natural_key(file["source"]))
    counts = Counter(filter(None, reasons))
    return replace(listing, left_out=counts).write(compress(listing.samples(), is_kept), ignored)
