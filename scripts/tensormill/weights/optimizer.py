"""Telling an optimiser's state from a model's weights."""

import re
from collections.abc import Sequence

from tensormill.weights.tensor import Tensor

_VALUE = "/.ATTRIBUTES/"
_SLOT = re.compile(r"/\.OPTIMIZER_SLOT/(.+)/[^/]+/\.ATTRIBUTES/")
_KERAS_3_COUNTER = re.compile(r"(.+)/_iterations/\.ATTRIBUTES/")
# Keras 3 may file the model's own weights under its optimiser, as the shortest path to them.
_MODEL_WEIGHTS = "/_trainable_variables/"
_KERAS_FILE = re.compile(r"(.+/)?optimizer/(.+/)?vars/\d+|optimizer_weights/.+")
_STATE_DICT = re.compile(r"(?i)(\w+_)?opt(im(izer)?)?s?(_\w+)?/(.+/)?state/\d+/.+")  # PyTorch's
_TF1 = re.compile(
    r".+/(adam_[mv]|adafactor_v[rc]?|Adam|AdamWeightDecayOptimizer|Adadelta|Adagrad|Ftrl|LAMB"
    r"|Momentum|RMSProp)(_\d+)?|(.+/)?(beta[12]_power(_\d+)?|global_step)"
)
# Named and shaped as slots are, but often the very weights that are wanted.
_NO_SLOT = re.compile(r"ExponentialMovingAverage(_\d+)?|ema|biased|mask")


def optimizer_state(tensors: Sequence[Tensor]) -> set[str]:
    """The names of slots and step counters."""
    shapes = {tensor.name: tensor.shape for tensor in tensors}
    roots = {"optimizer"} | {
        found[1] for name in shapes if (found := _SLOT.search(name) or _KERAS_3_COUNTER.match(name))
    }
    return {
        name
        for name in shapes
        if (_in_object(name, roots) if _VALUE in name else _is_named_slot(name, shapes))
    }


def _in_object(name: str, roots: set[str]) -> bool:
    if _SLOT.search(name):
        return True
    parents = (name[: slash.start()] for slash in re.finditer("/", name))
    return _MODEL_WEIGHTS not in name and not roots.isdisjoint(parents)


def _is_named_slot(name: str, shapes: dict[str, tuple[int, ...]]) -> bool:
    if _TF1.fullmatch(name) or _KERAS_FILE.fullmatch(name) or _STATE_DICT.fullmatch(name):
        return True
    # A TF1 slot takes its optimiser's name, which may be anything, and lies under its variable.
    variable, _, slot = name.rpartition("/")
    return shapes.get(variable) == shapes[name] and not _NO_SLOT.fullmatch(slot)
