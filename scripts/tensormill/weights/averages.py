"""Putting each weight's moving average in the weight's place."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.weights.tensor import Contents

# Without this part, an average's name is its variable's: in TF1, and in TF2's optimiser slots.
_SUFFIX = re.compile(r"/(ExponentialMovingAverage|ema)\Z|/\.OPTIMIZER_SLOT/.+/average(?=/\.ATTR)")
_EMA_DICT = re.compile(r"(?i)(.+_)?ema(_.+)?")  # state_dict_ema, ema_model


def use_moving_averages(contents: Contents, layer_names: dict[str, str]) -> None:
    tensors = {tensor.name: tensor for tensor in contents.tensors}
    pairs = {
        (raw, average)
        for raw, average in (*_in_tensorflow(tensors), *_in_keras(layer_names), *_in_torch(tensors))
        if {raw, average} <= tensors.keys() and tensors[raw].shape == tensors[average].shape
    }
    if not pairs:
        raise UserError(
            "moving_averages: no tensor has one, such as NAME/ExponentialMovingAverage beside "
            "NAME. Remove the setting. If they go by other names, use `include` and `rename`."
        )
    uses = Counter(name for pair in pairs for name in pair)
    if unclear := [f"{raw}: {one}" for raw, one in sorted(pairs) if uses[raw] + uses[one] > 2]:
        raise UserError(
            "moving_averages: these tensors and averages do not pair off one to one. Choose "
            "among them with `include` and `rename` instead:",
            unclear,
        )
    raw_of = {average: raw for raw, average in pairs}
    contents.keep(lambda name: name not in uses or name in raw_of, "replaced by its moving average")
    contents.tensors = [
        one.renamed(raw_of[one.name]).changed("moving average") if one.name in raw_of else one
        for one in contents.tensors
    ]
    contents.tensors.sort(key=lambda tensor: tensor.name)
    say(f"moving_averages: taken for {counted(len(pairs), 'tensor')}.")


def _in_tensorflow(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    return ((_SUFFIX.sub("", name), name) for name in names if _SUFFIX.search(name))


def _in_keras(layer_names: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Keras 3 calls the average of `stem/kernel` `<optimiser>/stem_kernel_average`."""
    owners = defaultdict(list)
    for key, name in layer_names.items():
        owners[f"{name.replace('/', '_')}_average"].append(key)
    for key, name in layer_names.items():
        yield from ((raw, key) for raw in owners.get(name.rpartition("/")[2], ()))


def _in_torch(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """A second state dict beside the model's. A wrapper may have put `module.` in either."""
    raws, averages = defaultdict(list), []
    for name in names:
        top, _, inner = name.partition("/")
        if inner and "/" not in inner:
            key = re.sub(r"\A(module\.)+", "", inner)
            if _EMA_DICT.fullmatch(top):
                averages.append((key, name))
            else:
                raws[key].append(name)
    return ((raws[key][0], name) for key, name in averages if len(raws[key]) == 1)
