"""What a recogniser reads on the user's own images, and what that says about its dictionary."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby
from statistics import fmean
from typing import Any

from tensormill.ocr.findings import Findings

_CONFIDENT = 0.8
_FEWEST_SWAPS = 8  # characters, to rule out chance
_POOR_SIMILARITY = 0.3


def decoded(best: list[int], chances: list[float], classes: Sequence[str]) -> tuple[str, float]:
    """Greedy CTC, from each step's best class. With the mean probability of the characters."""
    steps = zip(best, chances, strict=True)
    kept = [next(run) for place, run in groupby(steps, key=lambda step: step[0]) if place]
    text = "".join(classes[place] if place < len(classes) else "\ufffd" for place, _ in kept)
    confidence = fmean(chance for _, chance in kept) if kept else 0.0
    return text, confidence if confidence > 0 else 0.0  # not NaN


def summed_up(labels: list[str], readings: list[tuple[str, float]]) -> dict[str, Any]:
    samples = [
        {"label": label, "read": text, "confidence": round(confidence, 4)}
        for label, (text, confidence) in zip(labels, readings, strict=True)
    ]
    pairs = _pairs(samples)
    return {
        "images": len(samples),
        "exact": sum(label == text for label, text in pairs),
        "similarity": round(fmean(SequenceMatcher(None, *pair).ratio() for pair in pairs), 4),
        "samples": samples,
    }


def report_reading(reading: dict[str, Any], findings: Findings) -> None:
    samples = reading["samples"]
    worst = min(samples, key=lambda one: SequenceMatcher(None, one["label"], one["read"]).ratio())
    example = f"{worst['label']!r} as {worst['read']!r}"
    if _swaps_characters([one for one in samples if one["confidence"] >= _CONFIDENT]):
        findings.warn(
            "weights",
            f"the model confidently reads other characters, such as {example}, so the dictionary "
            "seems to be in another order than the weights' own. Name theirs as pretrained_dict "
            "to have the head remapped.",
        )
    elif reading["similarity"] < _POOR_SIMILARITY:
        findings.warn(
            "weights",
            f"the weights read little of your images, such as {example}. Check that the labels "
            "match the images, and that the dictionary is the weights' own.",
        )


def _pairs(samples: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """Without spaces, which PaddleOCR's metric ignores too."""
    return [(one["label"].replace(" ", ""), one["read"].replace(" ", "")) for one in samples]


def _swaps_characters(samples: list[dict[str, Any]]) -> bool:
    """Whether a fifth of the characters are read as one other character, time after time."""
    read_as: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for label, text in _pairs(samples):
        if len(label) == len(text):
            for meant, read in zip(label, text, strict=True):
                read_as[meant][read] += 1
    swapped = 0
    for meant, counts in read_as.items():
        [(read, times)] = counts.most_common(1)
        if read.lower() != meant.lower() and times >= 0.75 * counts.total():
            swapped += times
    return swapped >= max(_FEWEST_SWAPS, sum(one.total() for one in read_as.values()) / 5)
