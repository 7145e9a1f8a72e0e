"""What a weight file shows with no model built, and its repaired copy."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.ocr.context import Findings, PreflightContext
from tensormill.ocr.dictionary import Dictionaries, Dictionary
from tensormill.ocr.document import Document, dotted, lookup, networks, student
from tensormill.ocr.weights.files import (
    CHECKPOINTS,
    PARAMS,
    Arrays,
    WeightSource,
    find_weights,
    read_params,
    read_states,
    weight_keys,
    write_params,
)

_PARTS = ("transform", "backbone", "neck", "head")


class _HeadLayout(NamedTuple):
    """Where a tensor has its characters: along `axis`, between some special classes."""

    axis: int
    before: int
    after: int


_CTC_LAYER = r"(\w+\.)?head\.(ctc_head\.)?fc2?\.(weight|bias)"
_HEAD_LAYOUTS = {
    _CTC_LAYER: _HeadLayout(axis=-1, before=1, after=0),
    r".*\.sar_head\.decoder\.embedding\.weight": _HeadLayout(axis=0, before=0, after=3),
    r".*\.sar_head\.decoder\.prediction\.(weight|bias)": _HeadLayout(axis=-1, before=0, after=2),
    r".*\.gtc_head\.embedding\.embedding\.weight": _HeadLayout(axis=0, before=4, after=1),
    r".*\.gtc_head\.tgt_word_prj\.weight": _HeadLayout(axis=-1, before=4, after=1),
}


@dataclass(kw_only=True)
class WeightFileReport:
    key: str
    file: str
    tensors: int
    types: list[str]
    parts: dict[str, int]  # how many tensors each has
    epoch: int | None
    best: dict[str, float]
    classes: int | None = None  # of its CTC head


@dataclass
class InspectedWeights:
    source: WeightSource
    names: list[str]
    report: WeightFileReport
    repaired: Path | None = None
    has_wrong_prefix: bool = False
    has_wrong_classes: bool = False


def prefix_and_part(name: str) -> tuple[str, str]:
    """Distillation puts a prefix, such as `Student.`, before the names of a network's tensors."""
    first, _, rest = name.partition(".")
    second = rest.partition(".")[0]
    if first in _PARTS:
        return "", first
    if second in _PARTS:
        return f"{first}.", second
    return "", "other"


def part_of(name: str) -> str:
    """Such as `Student.backbone`."""
    prefix, part = prefix_and_part(name)
    return prefix + part


def prefixes_in(names: Iterable[str]) -> list[str]:
    pairs = map(prefix_and_part, names)
    return list(dict.fromkeys(prefix for prefix, part in pairs if part in _PARTS))


def inspect_weights(
    context: PreflightContext, dictionaries: Dictionaries | None
) -> list[InspectedWeights]:
    """Of each file that the config names and that can be read."""
    findings = context.findings
    inspected = []
    for key, network in weight_keys(context.document, findings):
        with findings.catching("weights"):
            path = find_weights(context.document, key, context.locator, findings)
            if path:
                inspected.append(_inspect(WeightSource(key, network, path), dictionaries, context))
            continue
        findings.skip("weights", f"{dotted(key)} could not be read")  # reached only after an error
    has_heads = any(weights.report.classes for weights in inspected)
    can_remap = has_heads and dictionaries is not None and dictionaries.has_ctc_head
    if context.settings.pretrained_dict and not can_remap:
        findings.warn(
            "weights",
            "pretrained_dict is not used, as no weights with a CTC head were read for this model. "
            "Name the weights as Global.pretrained_model, or leave pretrained_dict out.",
        )
    return inspected


def _inspect(
    source: WeightSource, dictionaries: Dictionaries | None, context: PreflightContext
) -> InspectedWeights:
    findings = context.findings
    params = read_params(source.path)
    epoch, best = _read_progress(source, context)
    report = WeightFileReport(
        key=dotted(source.key),
        file=context.locator.shown(source.path),
        tensors=len(params.arrays),
        types=params.stored_types,
        parts=dict(Counter(map(part_of, params.arrays))),
        epoch=epoch,
        best=best,
    )
    weights = InspectedWeights(source, list(params.arrays), report)
    spoilt = [name for name, array in params.arrays.items() if not np.isfinite(array).all()]
    if spoilt:
        findings.error(
            "weights",
            f"{report.file} has NaN or infinity in {examples(spoilt)}. Use an earlier checkpoint.",
        )
    arrays = _under_right_prefixes(params.arrays, context.document, weights, findings)
    report.classes = _ctc_classes(arrays)
    if dictionaries and dictionaries.has_ctc_head and report.classes:
        arrays = _for_fixed_dictionary(arrays, report.classes, dictionaries, weights, findings)
    if arrays is not params.arrays:
        weights.repaired = context.fixed.now / _repaired_name(source, context.document)
        write_params(weights.repaired, arrays)
    return weights


def _repaired_name(source: WeightSource, document: Document) -> str:
    if not source.network:
        return f"pretrained{PARAMS}"
    # By its number, as the network's name is the user's text.
    number = list(networks(document)).index(source.network) + 1
    return f"pretrained_{number}{PARAMS}"


def _read_progress(
    source: WeightSource, context: PreflightContext
) -> tuple[int | None, dict[str, float]]:
    """How far the checkpoint had come. Report it if training cannot go on from there."""
    findings = context.findings
    resumes = source.key == CHECKPOINTS
    epoch = None
    best: dict[str, float] = {}
    states = context.locator.note(source.path.with_suffix(".states"))
    if states.is_file():
        try:
            epoch, best = read_states(states)
        except UserError as error:
            if resumes:
                findings.error("weights", error.message)
            else:
                findings.warn("weights", error.message)
    if resumes:
        optimiser_state = source.path.with_suffix(".pdopt")
        context.locator.watched.append(str(optimiser_state))
        if not optimiser_state.is_file():
            message = "Global.checkpoints has no .pdopt, so the optimiser starts afresh."
            findings.warn("weights", message)
    epochs = lookup(context.document, "Global", "epoch_num")
    if resumes and epoch is not None and isinstance(epochs, int) and epoch >= epochs:
        findings.error(
            "weights",
            f"Global.checkpoints resumes after epoch {epoch} of {epochs}, so no step is taken. "
            "To fine-tune, name it as Global.pretrained_model; to go on, raise Global.epoch_num.",
        )
    return epoch, best


def _under_right_prefixes(
    arrays: Arrays, document: Document, weights: InspectedWeights, findings: Findings
) -> Arrays:
    # A network's own `pretrained` is loaded into it alone, so its names have no prefix.
    targets = {"": {}} if weights.source.network else networks(document)
    present = prefixes_in(arrays)
    if not present or set(present) & set(targets):
        return arrays
    wanted = [prefix for prefix, network in targets.items() if not network.get("pretrained")]
    if not wanted:
        wanted = [student(list(targets))]
    taken = student(present)
    in_file = examples([f"`{prefix}backbone`" for prefix in present])
    in_model = examples([f"`{prefix}backbone`" for prefix in wanted])
    weights.has_wrong_prefix = True
    findings.error(
        "weights",
        f"{weights.report.file} names its tensors {in_file}, and the model {in_model}. Training "
        "reports success with none of them loaded.",
        f"the weights' `{taken}backbone` is renamed {in_model}, and so are the other parts",
    )
    renamed = {}
    for new_prefix in wanted:
        for name, array in arrays.items():
            prefix, _ = prefix_and_part(name)
            if prefix == taken:
                renamed[new_prefix + name.removeprefix(taken)] = array
    return renamed


def _ctc_classes(arrays: Arrays) -> int | None:
    for name, array in arrays.items():
        if array.ndim and re.fullmatch(_CTC_LAYER, name):
            return int(array.shape[-1])
    return None


def _for_fixed_dictionary(
    arrays: Arrays,
    classes: int,
    dictionaries: Dictionaries,
    weights: InspectedWeights,
    findings: Findings,
) -> Arrays:
    file = weights.report.file
    fixed = dictionaries.fixed
    original = dictionaries.of_weights(classes, findings)
    repair = ""
    if original and original.classes != fixed.classes:
        arrays = remapped(arrays, original, fixed)
        new_count = len(fixed.index.keys() - original.index.keys())
        repair = (
            f"the head of {file} is remapped by character, from {classes:,} classes to "
            f"{len(fixed.classes):,}, with {counted(new_count, 'new character')}"
        )
        findings.repair(repair)
    weights.has_wrong_classes = classes != dictionaries.classes
    if not dictionaries.is_given_real:  # the model's own class count is not known
        return arrays
    if weights.has_wrong_classes:
        message = (
            f"{file} has {classes:,} classes and the model {dictionaries.classes:,}, so training "
            "drops its last layer, and forgets every character."
        )
        if not original:
            message += " Name their dictionary as pretrained_dict to have it remapped."
        findings.warn("weights", message, repair)
    elif original and original.classes != dictionaries.given.cleaned().classes:
        message = f"the dictionary fits {file} in size, but its classes mean other characters."
        findings.warn("weights", message, repair)
    return arrays


def remapped(arrays: Arrays, old: Dictionary, new: Dictionary) -> Arrays:
    """Move a recogniser's heads to another dictionary, character by character."""
    old_indexes = _old_indexes(old, new)
    character_count = len(old.classes) - 1  # without the blank
    result = dict(arrays)
    for name, array in arrays.items():
        for pattern, layout in _HEAD_LAYOUTS.items():
            length = layout.before + character_count + layout.after
            if array.ndim and array.shape[layout.axis] == length and re.fullmatch(pattern, name):
                result[name] = _remapped_tensor(array, layout, old_indexes)
    return result


def _old_indexes(old: Dictionary, new: Dictionary) -> list[int]:
    """For each new character, its index among the old ones, or -1 if the weights never saw it."""
    first_class: dict[str, int] = {}
    for number, entry in enumerate(old.classes[1:], 1):
        first_class.setdefault(entry, number)
    indexes = []
    for number, entry in enumerate(new.classes[1:], 1):
        # Of a repeated character only the last was trained, and only the last will be.
        is_last = new.index[entry] == number
        old_class = old.index.get(entry) if is_last else first_class.get(entry)
        indexes.append(-1 if old_class is None else old_class - 1)
    return indexes


def _remapped_tensor(array: NDArray[Any], layout: _HeadLayout, indexes: list[int]) -> NDArray[Any]:
    rows = np.moveaxis(array, layout.axis, 0)
    end = len(rows) - layout.after
    characters = rows[layout.before : end]
    # A mean of scores never beats the best, so a new character changes no reading.
    mean = characters.mean(axis=0, keepdims=True).astype(rows.dtype)
    choices = np.concatenate([characters, mean])  # so the index -1 takes the mean
    new_rows = np.concatenate([rows[: layout.before], choices[indexes], rows[end:]])
    return np.ascontiguousarray(np.moveaxis(new_rows, 0, layout.axis))
