"""The names that a Keras model gave its variables, from what its HDF5 file keeps of them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tensormill.weights.tensor import FLOATS, Tensor

_NUMBERED = re.compile(r"(?s)(?:(.+)/)?vars/(\d{1,9})")
_LEGACY_GROUPS = re.compile(r"\A(model|optimizer)_weights/")
_CONV = r"conv\dd(_transpose)?"
# Keras 3 numbers a layer's variables. For its stock layers, their count and ranks tell which is
# which. The key is the layer's class, or the attribute that holds it in an attention or RNN layer.
_STOCK_LAYERS = {
    rf"(einsum_|_?(query|key|value|output)_)?dense|(depthwise_)?{_CONV}": ("kernel", "bias"),
    rf"separable_{_CONV}": ("depthwise_kernel", "pointwise_kernel", "bias"),
    r"(\w+_)?cell": ("kernel", "recurrent_kernel", "bias"),
    r"embedding": ("embeddings",),
    r"batch_normalization": ("gamma", "beta", "moving_mean", "moving_variance"),
    r"(layer|group)_normalization": ("gamma", "beta"),
}


def keras_names(roots: Sequence[Any], tensors: Sequence[Tensor]) -> dict[str, str]:
    """`roots` are the open files: one, or the shards."""
    if any("layer_names" in root.attrs or "model_weights" in root for root in roots):
        return {tensor.name: _legacy_name(tensor.name) for tensor in tensors}
    layers: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for tensor in tensors:
        if found := _NUMBERED.fullmatch(tensor.name):
            layers[found[1] or ""][int(found[2])] = tensor
    names: dict[str, str] = {}
    for path, variables in layers.items():
        if scope := _scope(roots, path):
            leaves = _leaves(path.rpartition("/")[2], variables)
            names |= {one.name: f"{scope}/{leaves.get(n, n)}" for n, one in variables.items()}
    return names


def _legacy_name(path: str) -> str:
    """The variable's own name lies in a group that is called after its layer."""
    name = _LEGACY_GROUPS.sub("", path).removesuffix(":0")
    inner = name.partition("/")[2]
    return inner if "/" in inner and not path.startswith("optimizer_weights/") else name


def _scope(roots: Sequence[Any], path: str) -> str:
    """The names of the layers that lead to this one. Early releases of Keras 3 stored none."""
    parents = (path[: slash.start()] for slash in re.finditer("/", f"{path}/"))
    names = [_layer_name(roots, parent) for parent in parents]
    return "/".join(filter(None, names)) if names[-1] else ""


def _layer_name(roots: Sequence[Any], path: str) -> str:
    names = (root[f"{path}/vars"].attrs.get("name") for root in roots if f"{path}/vars" in root)
    return next((name for name in names if isinstance(name, str)), "")


def _leaves(layer: str, variables: dict[int, Tensor]) -> dict[int, str]:
    kinds = (v for k, v in _STOCK_LAYERS.items() if re.fullmatch(rf"({k})(_\d+)?", layer))
    leaves = next(kinds, ())
    if leaves[-1:] == ("bias",) and len(variables) < len(leaves):
        leaves = leaves[:-1]
    fits = sorted(variables) == list(range(len(leaves))) and all(
        variables[n].dtype in FLOATS and ("kernel" not in leaf or len(variables[n].shape) > 1)
        for n, leaf in enumerate(leaves)
    )
    return dict(enumerate(leaves)) if fits else {}
