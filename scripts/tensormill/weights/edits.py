"""Transposing, casting and renaming tensors. Nothing is read until it is written."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.weights.options import Options, Preset, Rename
from tensormill.weights.presets import Counterpart, counterpart
from tensormill.weights.selection import matches_nothing, matching
from tensormill.weights.tensor import FLOATS, Array, Tensor, blocks_of, numpy_type


def edited(tensors: Sequence[Tensor], options: Options) -> list[Tensor]:
    names = [tensor.name for tensor in tensors]
    known = _counterparts(names, options.preset) if options.preset else {}
    axes = _axes_by_name(names, known, options)
    new_names = _renamed({n: known[n].name if n in known else n for n in names}, options.rename)
    result = []
    for tensor in tensors:
        if tensor.name in axes:
            tensor = _transposed(tensor, axes[tensor.name])
        if options.cast and tensor.dtype in FLOATS and tensor.dtype != options.cast:
            tensor = _cast(tensor, options.cast)
        result.append(replace(tensor, name=new_names[tensor.name], source_name=tensor.name))
    return result


def _counterparts(names: list[str], preset: Preset) -> dict[str, Counterpart]:
    known = {name: found for name in names if (found := counterpart(name, preset))}
    if not known:
        raise UserError(
            f"the preset {preset} knows none of these names: {examples(names)}. It is for the "
            "checkpoints of Google's BERT, whose names start with bert/. Use `rename` instead."
        )
    if others := [name for name in names if name not in known]:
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
    return names


def _transposed(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    if len(axes) != len(tensor.shape):
        raise UserError(
            f"{tensor.name} has the shape {list(tensor.shape)}, which the axes {list(axes)} cannot "
            "transpose. Narrow the pattern, or give the rule its `axes`."
        )
    return tensor.changed(
        f"transposed {list(axes)}",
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
