"""Transposing, casting and renaming tensors. Nothing is read until it is written."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.weights.options import Options, Preset, Rename
from tensormill.weights.presets import Counterpart, counterpart
from tensormill.weights.selection import matches_nothing, matching
from tensormill.weights.tensor import FLOATS, Array, Tensor, blocks_of, numpy_type


def edited(tensors: Sequence[Tensor], options: Options) -> list[Tensor]:
    """In the same order."""
    names = {tensor.name: tensor.name for tensor in tensors}
    known: dict[str, Counterpart] = {}
    rules = options.rename
    if options.preset:
        early, rules = _around_preset(names, rules, options.preset)
        names = _renamed(names, early)
        known = _counterparts(names, options.preset)
    axes = _axes_by_name(list(names), known, options)
    names = _renamed(names | {old: one.name for old, one in known.items()}, rules)
    _require_distinct(names)
    result = []
    for tensor in tensors:
        if tensor.name in axes:
            tensor = _transposed(tensor, axes[tensor.name])
        if options.cast and tensor.dtype in FLOATS and tensor.dtype != options.cast:
            tensor = _cast(tensor, options.cast)
        result.append(tensor.renamed(names[tensor.name]))
    return result


def _around_preset(
    names: dict[str, str], rules: Sequence[Rename], preset: Preset
) -> tuple[list[Rename], list[Rename]]:
    """The rules to apply before it and after it. Before it go the fewest that help it the most."""
    current = list(names.values())
    useful: list[int] = []
    early: list[int] = []
    best = sum(counterpart(name, preset) is not None for name in current)
    for place, rule in enumerate(rules):
        if any(re.search(rule.pattern, name) for name in current):
            useful.append(place)
            current = [re.sub(rule.pattern, rule.to, name) for name in current]
            if (count := sum(counterpart(name, preset) is not None for name in current)) > best:
                best, early = count, useful.copy()
    if early:
        say(f"rename: applied before the preset: {examples([rules[n].pattern for n in early])}")
    return [rules[n] for n in early], [rule for n, rule in enumerate(rules) if n not in early]


def _counterparts(names: dict[str, str], preset: Preset) -> dict[str, Counterpart]:
    known = {old: found for old, name in names.items() if (found := counterpart(name, preset))}
    others = [name for old, name in names.items() if old not in known]
    if not known:
        scopes = [name.partition("/bert/")[0] for name in others if "/bert/" in name]
        remedy = (
            f"Take off the outer scope, with a `rename` of '^{re.escape(scopes[0])}/' to ''."
            if scopes
            else "Use `rename` to give them such names, or in place of the preset."
        )
        raise UserError(
            f"the preset {preset} knows none of these names: {examples(others)}. It is for the "
            f"checkpoints of Google's BERT, whose names start with bert/. {remedy}"
        )
    if others:
        say(f"{preset} does not know {counted(len(others), 'tensor')}, kept: {examples(others)}")
    return known


def _axes_by_name(
    names: list[str], known: dict[str, Counterpart], options: Options
) -> dict[str, Sequence[int]]:
    axes: dict[str, Sequence[int]] = {n: (1, 0) for n, one in known.items() if one.is_transposed}
    for rule in options.transpose:
        if not (found := matching(rule.match, names)):
            raise matches_nothing("transpose", rule.match, names)
        if twice := sorted(found & axes.keys()):
            raise UserError(
                f"transpose: '{rule.match}' matches {examples(twice)}, which the preset or an "
                "earlier rule transposes too. Narrow the pattern."
            )
        axes |= dict.fromkeys(found, rule.axes)
    return axes


def _renamed(names: dict[str, str], rules: Sequence[Rename]) -> dict[str, str]:
    for rule in rules:
        pattern = re.compile(rule.pattern)
        if not any(map(pattern.search, names.values())):
            raise matches_nothing("rename", rule.pattern, list(names.values()))
        names = {old: pattern.sub(rule.to, new) for old, new in names.items()}
    return names


def _require_distinct(names: dict[str, str]) -> None:
    owners = defaultdict(list)
    for old, new in names.items():
        owners[new].append(old)
    if "" in owners:
        raise UserError(f"rename leaves {examples(owners[''])} with no name. Correct the rule.")
    if shared := [f"{new}: {examples(old)}" for new, old in owners.items() if len(old) > 1]:
        raise UserError(
            "renaming would give several tensors one name. Change the rules, or exclude some:",
            shared,
        )


def _transposed(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    if len(axes) != len(tensor.shape):
        raise UserError(
            f"{tensor.name} has the shape {list(tensor.shape)}, which the axes {list(axes)} cannot "
            "transpose. Narrow the pattern, or give the rule its `axes`."
        )
    return tensor.changed(
        f"transposed {list(axes)}",
        axes=tuple(axes),
        shape=tuple(tensor.shape[axis] for axis in axes),
        blocks=lambda: blocks_of(tensor.whole().transpose(axes), tensor.dtype),
    )


def _cast(tensor: Tensor, dtype: str) -> Tensor:
    def blocks() -> Iterator[Array]:
        for block in tensor.blocks():
            with np.errstate(all="ignore"):
                narrowed = block.astype(numpy_type(dtype))
                lost = block[np.isinf(narrowed) & np.isfinite(block)]
            if len(lost):
                raise UserError(
                    f"the tensor {tensor.name} holds {float(lost[0]):g}, which is too large for "
                    f"{dtype}. Choose another `cast`, or exclude the tensor."
                )
            yield narrowed

    return tensor.changed(f"cast from {tensor.dtype}", dtype=dtype, blocks=blocks)
