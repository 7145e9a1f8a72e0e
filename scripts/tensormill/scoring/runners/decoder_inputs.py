"""Inputs that a decoder takes so as to generate, as they are when it is given a whole text."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from tensormill.recipes.hub import usual_name
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.model_files.declared import FREE, DeclaredTensor
from tensormill.scoring.runners.predict import Batch

_CACHE = re.compile(r"past[_.]")  # as in past_key_values.0.key, or past_0
_NO_CACHE = "gets no past keys and values, as for a text's first tokens"


class DecoderInput(NamedTuple):
    converted: Callable[[Batch], Array]
    notice: str  # to follow the model's name


def decoder_inputs(
    declared: Mapping[str, DeclaredTensor], export: Export
) -> dict[str, DecoderInput]:
    """Those of a model's inputs that the export lacks, and that need no more than it has."""
    ours = {usual_name(name): name for name in export.dtypes}
    has_cache = any(map(_CACHE.match, declared))
    # An encoder's positions may not start at 0, so only a decoder's are counted here.
    is_decoder = has_cache or "vocabulary_size" in (export.provided.get("model") or {})
    if "input_ids" not in ours or not is_decoder:
        return {}
    made = {}
    for name, tensor in declared.items():
        if usual_name(name) in ours:
            continue
        if usual_name(name) == "position_ids":
            count = partial(_positions, tensor.dtype, ours["input_ids"], ours.get("attention_mask"))
            notice = "gets position_ids that count from 0. To export them, add that to `inputs`"
            made[name] = DecoderInput(count, notice)
        elif name == "use_cache_branch":
            made[name] = DecoderInput(lambda _: np.zeros(1, bool), _NO_CACHE)
        elif _CACHE.match(name) and FREE in (tensor.shape or ())[1:]:
            made[name] = DecoderInput(partial(_empty_cache, tensor, ours["input_ids"]), _NO_CACHE)
    return made


def _positions(dtype: str, ids_name: str, mask_name: str | None, batch: Batch) -> Array:
    is_real = batch[mask_name] != 0 if mask_name else np.ones(batch[ids_name].shape, bool)
    positions: Array = np.where(is_real, is_real.cumsum(axis=-1) - 1, 0).astype(dtype)
    return positions


def _empty_cache(declared: DeclaredTensor, ids_name: str, batch: Batch) -> Array:
    """Its first free side is the batch, unless that is the only one. The next is the past."""
    sides = list(declared.shape or ())
    if sides.count(FREE) > 1:
        sides[sides.index(FREE)] = len(batch[ids_name])
    return np.zeros([max(side, 0) for side in sides], declared.dtype)
