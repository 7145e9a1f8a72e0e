"""Whether the weights belong to the model: how much of it they fill, and what they read."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from statistics import fmean

from tensormill.core.phrases import counted, examples
from tensormill.ocr.architectures import backbone_with, has_backbone_of
from tensormill.ocr.context import Findings, PreflightContext
from tensormill.ocr.document import Document, networks, student
from tensormill.ocr.trial.protocol import FIXED_MODEL, GIVEN_MODEL, ModelTensor
from tensormill.ocr.weights.files import Arrays, weight_keys
from tensormill.ocr.weights.inspection import (
    InspectedWeights,
    WeightFileReport,
    part_of,
    prefix_and_part,
    prefixes_in,
)

_MIN_BACKBONE_SHARE = 0.5  # below this, the weights are another model's
_MAX_EXAMPLES = 20
_CONFIDENT = 0.8
_MIN_SWAPS = 8  # characters, to rule out chance
_POOR_SIMILARITY = 0.3
# Parts of tensors' names that only one type of model has.
_MARKS = {
    "det": ("head.binarize.", "head.thresh.", "head.score_conv.", "head.head1."),
    "rec": ("neck.encoder.", "head.ctc_head.", "head.sar_head.", "head.gtc_head."),
}
_NOUNS = {"det": "a detector", "rec": "a recogniser", "cls": "a classifier"}


@dataclass(frozen=True)
class PartFit:
    loaded: int  # names
    of: int
    share: float  # of its values, with each tensor counted once


@dataclass(frozen=True)
class TensorNames:
    count: int
    first: list[str]

    @classmethod
    def of(cls, names: list[str]) -> "TensorNames":
        return cls(len(names), names[:_MAX_EXAMPLES])


@dataclass(frozen=True, kw_only=True)
class WeightFit:
    loaded: int  # names
    of: int
    parts: dict[str, PartFit]
    other_shape: TensorNames
    only_in_model: TensorNames
    only_in_file: TensorNames

    def share_of(self, part: str) -> float:
        return self.parts[part].share if part in self.parts else 1.0


@dataclass(frozen=True)
class ReadWord:
    label: str
    read: str
    confidence: float


@dataclass(frozen=True, kw_only=True)
class WordReadings:
    images: int
    exact: int
    similarity: float
    samples: list[ReadWord]


@dataclass(frozen=True, kw_only=True)
class WeightsReport:
    files: list[WeightFileReport]
    fit: WeightFit | None
    reading: WordReadings | None
    fit_once_fixed: WeightFit | None
    reading_once_fixed: WordReadings | None
    named: bool  # whether the config names any


def offered_shapes(
    tensors: Mapping[str, ModelTensor], files: list[Arrays]
) -> dict[str, tuple[int, ...]]:
    """Where several files have a name, the shape that fits."""
    offered: dict[str, tuple[int, ...]] = {}
    for arrays in files:
        for name, array in arrays.items():
            if name not in offered or (name in tensors and array.shape == tensors[name].shape):
                offered[name] = array.shape
    return offered


def fit_of(tensors: Mapping[str, ModelTensor], offered: Mapping[str, tuple[int, ...]]) -> WeightFit:
    loaded = {name for name, tensor in tensors.items() if offered.get(name) == tensor.shape}
    filled = {tensors[name].identity for name in loaded}
    names_by_part = defaultdict(list)
    for name in tensors:
        names_by_part[part_of(name)].append(name)
    parts = {}
    for part, names in names_by_part.items():
        sizes = {tensors[name].identity: math.prod(tensors[name].shape) for name in names}
        filled_size = sum(size for identity, size in sizes.items() if identity in filled)
        share = filled_size / max(sum(sizes.values()), 1)
        parts[part] = PartFit(loaded=len(loaded.intersection(names)), of=len(names), share=share)
    other_shape = [name for name in tensors if name in offered and name not in loaded]
    only_in_model = [
        name for name in tensors if name not in offered and tensors[name].identity not in filled
    ]
    return WeightFit(
        loaded=len(loaded),
        of=len(tensors),
        parts=parts,
        other_shape=TensorNames.of(other_shape),
        only_in_model=TensorNames.of(only_in_model),
        only_in_file=TensorNames.of([name for name in offered if name not in tensors]),
    )


def percent(share: float) -> str:
    """Nothing is rounded to 100% or to 0%."""
    if 0 < share < 1:
        share = min(max(share, 0.01), 0.99)
    return f"{share:.0%}"


def greedy_ctc(
    best: list[int], probabilities: list[float], classes: Sequence[str]
) -> tuple[str, float]:
    """The text from each time step's best class, and the mean probability of its characters."""
    text = ""
    kept = []
    for index, run in groupby(zip(best, probabilities, strict=True), key=lambda step: step[0]):
        if index != 0:  # the blank
            _, probability = next(run)
            text += classes[index] if index < len(classes) else "\ufffd"
            kept.append(probability)
    confidence = fmean(kept) if kept else 0.0
    return text, confidence if confidence > 0 else 0.0  # never NaN


def readings_of(labels: list[str], texts: list[tuple[str, float]]) -> WordReadings:
    words = [
        ReadWord(label, text, round(confidence, 4))
        for label, (text, confidence) in zip(labels, texts, strict=True)
    ]
    pairs = _without_spaces(words)
    return WordReadings(
        images=len(words),
        exact=sum(label == text for label, text in pairs),
        similarity=round(fmean(_similarity(label, text) for label, text in pairs), 4),
        samples=words,
    )


def _without_spaces(words: list[ReadWord]) -> list[tuple[str, str]]:
    """PaddleOCR's metric ignores them too."""
    return [(word.label.replace(" ", ""), word.read.replace(" ", "")) for word in words]


def _similarity(label: str, text: str) -> float:
    return SequenceMatcher(None, label, text).ratio()


def report_loading(
    weights: list[InspectedWeights],
    fits: dict[str, WeightFit],
    readings: dict[str, WordReadings],
    context: PreflightContext,
) -> WeightsReport:
    """`fits` and `readings` are by the model's variant, and empty if no model was built."""
    findings = context.findings
    by_prefix = networks(context.document)
    main = student(list(by_prefix))
    is_head_explained = any(file.has_wrong_classes for file in weights)
    for file in weights:
        prefix = file.source.network or main
        fit = fits.get(FIXED_MODEL if file.has_wrong_prefix else GIVEN_MODEL)
        if fit:
            _report_fit(fit, prefix, is_head_explained, findings)
            continue
        problem = _wrong_kind(file.names, prefix, by_prefix[prefix])
        if problem:
            findings.error("weights", f"{file.report.file} {problem}")
        else:
            reason = f"with no model built, only the names in {file.report.file} were read"
            findings.skip("weights", reason)

    # A head that is partly random reads nothing worth showing.
    shown = {name: readings.get(name) for name, fit in fits.items() if _can_read(fit, main)}
    reading = shown.get(FIXED_MODEL) or shown.get(GIVEN_MODEL)
    if reading:
        _report_reading(reading, findings)
    return WeightsReport(
        files=[file.report for file in weights],
        fit=fits.get(GIVEN_MODEL),
        reading=shown.get(GIVEN_MODEL),
        fit_once_fixed=fits.get(FIXED_MODEL),
        reading_once_fixed=shown.get(FIXED_MODEL),
        named=any(weight_keys(context.document, findings)),
    )


def _can_read(fit: WeightFit, prefix: str) -> bool:
    """Whether the weights fill the way from an image to the CTC head's output."""
    missed = fit.other_shape.first + fit.only_in_model.first
    ctc_layers = (f"{prefix}head.fc", f"{prefix}head.ctc_head.")
    return (
        fit.share_of(f"{prefix}backbone") >= _MIN_BACKBONE_SHARE
        and fit.share_of(f"{prefix}head") > 0
        and not any(name.startswith(ctc_layers) for name in missed)
    )


def _report_fit(fit: WeightFit, prefix: str, is_head_explained: bool, findings: Findings) -> None:
    """`is_head_explained`: another message has said why the last layer does not load."""
    share = fit.share_of(f"{prefix}backbone")
    if share < _MIN_BACKBONE_SHARE:
        example = ""
        if fit.only_in_file.count:
            example = f" The file has names such as {fit.only_in_file.first[0]}."
        elif fit.other_shape.count:
            example = f" The file has another shape for {fit.other_shape.first[0]}."
        findings.error(
            "weights",
            f"{fit.loaded} of {fit.of} tensors load, and {percent(share)} of the "
            f"{prefix}backbone, yet training reports success.{example} "
            "Name weights of this architecture.",
        )
        return
    is_only_the_head = all("head." in name for name in fit.other_shape.first)
    if not (is_head_explained and is_only_the_head):
        _warn_of_random_start(fit.other_shape, "another shape in", findings)
    _warn_of_random_start(fit.only_in_model, "no value in", findings)


def _warn_of_random_start(names: TensorNames, cause: str, findings: Findings) -> None:
    if not names.count:
        return
    shown = f"{names.first[0]} and more" if names.count > 2 else examples(names.first)
    findings.warn(
        "weights",
        f"{counted(names.count, 'tensor')} of the model, with {cause} the weights, will start at "
        f"random: {shown}.",
    )


def _wrong_kind(names: list[str], prefix: str, network: Document) -> str | None:
    """How names alone show that a file is not for `network`, which has `prefix` in the model."""
    kind = network.get("model_type")
    if not isinstance(kind, str) or kind not in _NOUNS:
        return None
    if not any(part == "backbone" for _, part in map(prefix_and_part, names)):
        return (
            f"has no backbone under PaddleOCR's names, only such as {examples(names, 2)}, "
            "so training starts from scratch. Name weights that PaddleOCR saved."
        )
    for other, marks in _MARKS.items():
        if other != kind and any(mark in name for name in names for mark in marks):
            return (
                f"holds {_NOUNS[other]}, and this config trains {_NOUNS[kind]}. "
                "Name the weights that belong to the config."
            )
    present = prefixes_in(names)
    if prefix not in present:
        prefix = student(present)
    start = f"{prefix}backbone."
    in_backbone = [name.removeprefix(start) for name in names if name.startswith(start)]
    if has_backbone_of(network, in_backbone) is not False:
        return None
    wanted = network["Backbone"]["name"]
    found = backbone_with(in_backbone)
    if found == wanted:
        other_kind = "rec" if kind == "det" else "det"
        held = f"the {found} of {_NOUNS[other_kind]}"
    elif found:
        held = f"a {found} backbone"
    else:
        held = f"a backbone with names such as {examples(in_backbone, 1)}"
    return (
        f"holds {held}, and this config's is {wanted}. The backbone would not load, yet training "
        "reports success. Name weights of this architecture."
    )


def _report_reading(reading: WordReadings, findings: Findings) -> None:
    worst = min(reading.samples, key=lambda word: _similarity(word.label, word.read))
    example = f"{worst.label!r} as {worst.read!r}"
    if _swaps_characters([word for word in reading.samples if word.confidence >= _CONFIDENT]):
        findings.warn(
            "weights",
            f"the model confidently reads other characters, such as {example}, so the dictionary "
            "seems to be in another order than the weights' own. Name theirs as pretrained_dict "
            "to have the head remapped.",
        )
    elif reading.similarity < _POOR_SIMILARITY:
        findings.warn(
            "weights",
            f"the weights read little of your images, such as {example}. Check that the labels "
            "match the images, and that the dictionary is the weights' own.",
        )


def _swaps_characters(words: list[ReadWord]) -> bool:
    """Whether a fifth of the characters are read as one other character, time after time."""
    read_as: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for label, text in _without_spaces(words):
        if len(label) == len(text):
            for meant, read in zip(label, text, strict=True):
                read_as[meant][read] += 1
    swapped = 0
    for meant, counts in read_as.items():
        [(read, times)] = counts.most_common(1)
        if read.lower() != meant.lower() and times >= 0.75 * counts.total():
            swapped += times
    total = sum(counts.total() for counts in read_as.values())
    return swapped >= max(_MIN_SWAPS, total / 5)
