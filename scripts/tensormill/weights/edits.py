"""Renaming, transposing and casting, by rules or by a preset. Nothing is read yet."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.weights.requests import ConvertOptions, Preset, Rename
from tensormill.weights.selection import matches_nothing, matching
from tensormill.weights.tensor import FLOATS, Array, LazyTensor, blocks_of, numpy_type

_LAYER = re.compile(r"bert/encoder/layer_(?P<number>\d+)/(?P<scope>.+)")
_LEAVES = {"kernel": "weight", "gamma": "weight", "beta": "bias", "bias": "bias"}


class _Names(NamedTuple):
    huggingface: str
    paddle: str


# The scopes of Google's BERT, and what the other libraries call them
_SCOPES = {
    "bert/embeddings/LayerNorm": _Names("bert.embeddings.LayerNorm", "bert.embeddings.layer_norm"),
    "bert/pooler/dense": _Names("bert.pooler.dense", "bert.pooler.dense"),
    "cls/predictions/transform/dense": _Names(
        "cls.predictions.transform.dense", "cls.predictions.transform"
    ),
    "cls/predictions/transform/LayerNorm": _Names(
        "cls.predictions.transform.LayerNorm", "cls.predictions.layer_norm"
    ),
}
# Those inside an encoder layer, in PaddleNLP. Hugging Face keeps Google's, with dots for slashes.
_PADDLE_LAYER_SCOPES = {
    "attention/self/query": "self_attn.q_proj",
    "attention/self/key": "self_attn.k_proj",
    "attention/self/value": "self_attn.v_proj",
    "attention/output/dense": "self_attn.out_proj",
    "attention/output/LayerNorm": "norm1",
    "intermediate/dense": "linear1",
    "output/dense": "linear2",
    "output/LayerNorm": "norm2",
}
_WHOLE_NAMES = {
    "cls/predictions/output_bias": _Names("cls.predictions.bias", "cls.predictions.decoder_bias"),
    "cls/squad/output_weights": _Names("qa_outputs.weight", "classifier.weight"),
    "cls/squad/output_bias": _Names("qa_outputs.bias", "classifier.bias"),
}
_WHOLE_NAMES_IN_BOTH = {
    "bert/embeddings/word_embeddings": "bert.embeddings.word_embeddings.weight",
    "bert/embeddings/position_embeddings": "bert.embeddings.position_embeddings.weight",
    "bert/embeddings/token_type_embeddings": "bert.embeddings.token_type_embeddings.weight",
    "cls/seq_relationship/output_weights": "cls.seq_relationship.weight",
    "cls/seq_relationship/output_bias": "cls.seq_relationship.bias",
    "output_weights": "classifier.weight",
    "output_bias": "classifier.bias",
}


@dataclass(frozen=True)
class Counterpart:
    """What a preset makes of one of BERT's tensors."""

    name: str
    is_transposed: bool


def counterpart(name: str, preset: Preset) -> Counterpart | None:
    """PyTorch keeps a matrix as [out, in], as BERT's heads do. Its kernels and Paddle do not."""
    for_paddle = preset == "bert-paddle"
    scope, _, leaf = name.rpartition("/")
    is_transposed = leaf == ("output_weights" if for_paddle else "kernel")
    if name in _WHOLE_NAMES_IN_BOTH:
        return Counterpart(_WHOLE_NAMES_IN_BOTH[name], is_transposed)
    if name in _WHOLE_NAMES:
        names = _WHOLE_NAMES[name]
        return Counterpart(names.paddle if for_paddle else names.huggingface, is_transposed)
    modules = _modules_of(scope)
    if modules is None or leaf not in _LEAVES:
        return None
    module = modules.paddle if for_paddle else modules.huggingface
    return Counterpart(f"{module}.{_LEAVES[leaf]}", is_transposed)


def _modules_of(scope: str) -> _Names | None:
    layer = _LAYER.fullmatch(scope)
    if not layer or layer["scope"] not in _PADDLE_LAYER_SCOPES:
        return _SCOPES.get(scope)
    return _Names(
        huggingface=f"bert.encoder.layer.{layer['number']}.{layer['scope'].replace('/', '.')}",
        paddle=f"bert.encoder.layers.{layer['number']}.{_PADDLE_LAYER_SCOPES[layer['scope']]}",
    )


def edited(tensors: Sequence[LazyTensor], options: ConvertOptions) -> list[LazyTensor]:
    """Return the tensors in the same order, with the edits that reading them will apply."""
    names = {tensor.name: tensor.name for tensor in tensors}
    known: dict[str, Counterpart] = {}
    rules = options.rename
    if options.preset:
        early, rules = _around_preset(names, rules, options.preset)
        names = _renamed(names, early)
        known = _counterparts(names, options.preset)
    axes = _axes_by_name(list(names), known, options)
    names = _renamed(names | {old: new.name for old, new in known.items()}, rules)
    _require_distinct(names)
    if options.cast:
        _require_floats(tensors)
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

    def count_known(names: list[str]) -> int:
        return sum(counterpart(name, preset) is not None for name in names)

    current = list(names.values())
    best = count_known(current)
    tried: list[int] = []  # the indexes of the rules that have matched so far
    early: list[int] = []
    for index, rule in enumerate(rules):
        if any(re.search(rule.pattern, name) for name in current):
            tried.append(index)
            current = [re.sub(rule.pattern, rule.to, name) for name in current]
            known = count_known(current)
            if known > best:
                best = known
                early = tried.copy()
    before = [rules[index] for index in early]
    after = [rule for index, rule in enumerate(rules) if index not in early]
    if before:
        say(f"rename: applied before the preset: {examples([rule.pattern for rule in before])}")
    return before, after


def _require_floats(tensors: Sequence[LazyTensor]) -> None:
    if not any(tensor.dtype in FLOATS for tensor in tensors):
        raise UserError(
            "cast: it changes floating-point tensors, and there is none, only "
            f"{examples([f'{tensor.name} ({tensor.dtype})' for tensor in tensors])}. "
            "Remove the setting."
        )


def _counterparts(names: dict[str, str], preset: Preset) -> dict[str, Counterpart]:
    known = {}
    for old, name in names.items():
        found = counterpart(name, preset)
        if found:
            known[old] = found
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
    names: list[str], known: dict[str, Counterpart], options: ConvertOptions
) -> dict[str, Sequence[int]]:
    axes: dict[str, Sequence[int]] = {name: (1, 0) for name in known if known[name].is_transposed}
    for rule in options.transpose:
        found = matching(rule.match, names)
        if not found:
            raise matches_nothing("transpose", rule.match, names)
        twice = sorted(found & axes.keys())
        if twice:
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
    if any(owners.get("", ())):
        raise UserError(f"rename leaves {examples(owners[''])} with no name. Correct the rule.")
    shared = [f"{new}: {examples(old)}" for new, old in owners.items() if len(old) > 1]
    if shared:
        raise UserError(
            "renaming would give several tensors one name. Change the rules, or exclude some:",
            shared,
        )


def _transposed(tensor: LazyTensor, axes: Sequence[int]) -> LazyTensor:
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


def _cast(tensor: LazyTensor, dtype: str) -> LazyTensor:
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
