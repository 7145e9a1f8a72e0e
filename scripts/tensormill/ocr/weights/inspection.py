"""What a weight file shows with no model built, and its repaired copy."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.phrases import counted, examples
from tensormill.ocr.characters import Characters
from tensormill.ocr.configs.document import Document, networks, student
from tensormill.ocr.configs.yaml_text import dotted
from tensormill.ocr.context import Context
from tensormill.ocr.findings import Findings
from tensormill.ocr.weights.files import PARAMS, Arrays, read_params, write_params
from tensormill.ocr.weights.heads import ctc_classes, remapped
from tensormill.ocr.weights.prefixes import prefix_and_part, prefixes_in, with_prefixes
from tensormill.ocr.weights.resuming import read_progress
from tensormill.ocr.weights.sources import WeightSource, find_weights, weight_keys


@dataclass
class Inspected:
    source: WeightSource
    names: list[str]
    record: dict[str, Any] = field(default_factory=dict)  # for report.json
    repaired: Path | None = None
    has_wrong_prefix: bool = False
    has_wrong_classes: bool = False


def inspect_weights(context: Context, characters: Characters | None) -> list[Inspected]:
    """Of each file that the config names and that can be read."""
    inspected = []
    for key, network in weight_keys(context.document, context.findings):
        with context.findings.catching("weights"):
            if path := find_weights(context.document, key, context.locator, context.findings):
                inspected.append(_inspect(WeightSource(key, network, path), characters, context))
            continue
        context.findings.skip("weights", f"{dotted(key)} could not be read")
    return inspected


def _inspect(source: WeightSource, characters: Characters | None, context: Context) -> Inspected:
    document, locator, findings = context.document, context.locator, context.findings
    params, shown = read_params(source.path), locator.shown(source.path)
    result = Inspected(source, list(params.arrays), {"key": dotted(source.key), "file": shown})
    result.record |= {
        "tensors": len(params.arrays),
        "types": params.stored_types,
        "parts": Counter("".join(prefix_and_part(name)) for name in params.arrays),
        **read_progress(source, document, locator, findings),
    }
    if spoilt := [name for name, one in params.arrays.items() if not np.isfinite(one).all()]:
        message = f"{shown} has NaN or infinity in {examples(spoilt)}. Use an earlier checkpoint."
        findings.error("weights", message)
    arrays = _under_right_prefixes(params.arrays, document, result, findings)
    result.record["classes"] = ctc_classes(arrays)
    if characters and characters.has_ctc_head and result.record["classes"]:
        arrays = _for_fixed_dictionary(arrays, characters, result, findings)
    if arrays is not params.arrays:
        # The network's place, as its name is the user's text.
        place = list(networks(document)).index(source.network) + 1 if source.network else 0
        result.repaired = context.fixed.now / f"pretrained{f'_{place}' if place else ''}{PARAMS}"
        write_params(result.repaired, arrays)
    return result


def _under_right_prefixes(
    arrays: Arrays, document: Document, result: Inspected, findings: Findings
) -> Arrays:
    every = {"": {}} if result.source.network else networks(document)
    present = prefixes_in(arrays)
    if not present or set(present) & set(every):
        return arrays
    own = [prefix for prefix, network in every.items() if not network.get("pretrained")]
    wanted = own or [student(list(every))]
    taken, given = (examples([f"`{one}backbone`" for one in both]) for both in (present, wanted))
    result.has_wrong_prefix = True
    findings.error(
        "weights",
        f"{result.record['file']} names its tensors {taken}, and the model {given}. Training "
        "reports success with none of them loaded.",
        f"the weights' `{student(present)}backbone` is renamed {given}, and so are the other parts",
    )
    return with_prefixes(arrays, wanted)


def _for_fixed_dictionary(
    arrays: Arrays, characters: Characters, result: Inspected, findings: Findings
) -> Arrays:
    classes, shown = result.record["classes"], result.record["file"]
    original, repair = characters.original(classes, findings), ""
    if original and original.classes != characters.fixed.classes:
        arrays = remapped(arrays, original, characters.fixed)
        new = len(characters.fixed.index.keys() - original.index.keys())
        repair = (
            f"the head of {shown} is remapped by character, from {classes:,} classes to "
            f"{len(characters.fixed.classes):,}, with {counted(new, 'new character')}"
        )
        findings.repair(repair)
    result.has_wrong_classes = classes != characters.classes
    if not characters.is_given_real:  # the model's own class count is not known
        return arrays
    if result.has_wrong_classes:
        remedy = (
            "" if original else " Name their dictionary as pretrained_dict to have it remapped."
        )
        findings.warn(
            "weights",
            f"{shown} has {classes:,} classes and the model {characters.classes:,}, so training "
            f"drops its last layer, and forgets every character.{remedy}",
            repair,
        )
    elif original and original.classes != characters.given.cleaned().classes:
        message = f"the dictionary fits {shown} in size, but its classes mean other characters."
        findings.warn("weights", message, repair)
    return arrays
