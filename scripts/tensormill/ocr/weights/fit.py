"""How much of a model its weight files fill."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensormill.core.phrases import counted, examples
from tensormill.ocr.findings import Findings
from tensormill.ocr.weights.files import Arrays
from tensormill.ocr.weights.prefixes import prefix_and_part

LEAST_BACKBONE = 0.5  # below this, the weights are another model's
_EXAMPLES = 20


class Slot(NamedTuple):
    shape: tuple[int, ...]
    tensor: int  # an LSTM has each tensor under two names


def fit_of(slots: Mapping[str, Slot], offered: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """`share` counts values, and each tensor once; `loaded` and `of` count names."""
    loaded = {name for name, slot in slots.items() if tuple(offered.get(name, [-1])) == slot.shape}
    filled = {slots[name].tensor for name in loaded}
    by_part = defaultdict(list)
    for name in slots:
        by_part["".join(prefix_and_part(name))].append(name)
    parts = {}
    for part, names in by_part.items():
        sizes = {slots[name].tensor: math.prod(slots[name].shape) for name in names}
        share = sum(sizes[one] for one in filled & sizes.keys()) / max(sum(sizes.values()), 1)
        parts[part] = {"loaded": len(loaded.intersection(names)), "of": len(names), "share": share}
    problems = {
        "other_shape": [name for name in slots if name in offered and name not in loaded],
        "only_in_model": [
            n for n, s in slots.items() if n not in offered and s.tensor not in filled
        ],
        "only_in_file": [name for name in offered if name not in slots],
    }
    listed = {
        key: {"count": len(all_), "first": all_[:_EXAMPLES]} for key, all_ in problems.items()
    }
    return {"loaded": len(loaded), "of": len(slots), "parts": parts, **listed}


def offered_shapes(slots: Mapping[str, Slot], files: list[Arrays]) -> dict[str, tuple[int, ...]]:
    """Where several files have a name, the shape that fits."""
    offered: dict[str, tuple[int, ...]] = {}
    for arrays in files:
        for name, array in arrays.items():
            if name not in offered or (name in slots and array.shape == slots[name].shape):
                offered[name] = array.shape
    return offered


def share_of(fit: dict[str, Any], part: str) -> float:
    return float(fit["parts"].get(part, {"share": 1})["share"])


def percent(share: float) -> str:
    """100% and 0% are never rounded to."""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def report_fit(fit: dict[str, Any], network: str, head_is_known: bool, findings: Findings) -> None:
    """`head_is_known`: another message has said why the last layer does not load."""
    if (share := share_of(fit, f"{network}backbone")) < LEAST_BACKBONE:
        strangers = fit["only_in_file"]["first"] or fit["other_shape"]["first"]
        what = "has names such as" if fit["only_in_file"]["count"] else "has another shape for"
        example = f" The file {what} {strangers[0]}." if strangers else ""
        findings.error(
            "weights",
            f"{fit['loaded']} of {fit['of']} tensors load, and {percent(share)} of the "
            f"{network}backbone, yet training reports success.{example} "
            "Name weights of this architecture.",
        )
        return
    for key, what in (("other_shape", "another shape in"), ("only_in_model", "no value in")):
        names, count = fit[key]["first"], fit[key]["count"]
        if count and not (
            head_is_known and key == "other_shape" and all("head." in n for n in names)
        ):
            findings.warn(
                "weights",
                f"{counted(count, 'tensor')} of the model, with {what} the weights, will start at "
                f"random: {names[0] if count > 2 else examples(names)}{' and more' * (count > 2)}.",
            )
