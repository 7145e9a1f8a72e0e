"""Signs that a device pads its outputs. They only lead to advice: a user must confirm it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensormill.exports.geometry import Array
from tensormill.scoring.settling import axes
from tensormill.scoring.signature import OutputSignature

_ALIGNMENTS = (4, 8, 16, 32, 64, 128, 256)  # in values
_BLOCKS = (16, 8, 32)  # channels
_MIN_SIDE = 16
_MIN_SAMPLES = 3
_MAX_SAMPLES = 16
_RARE = 0.1  # a share of the values


def without_filler(output: OutputSignature, stored: Sequence[Array]) -> OutputSignature | None:
    """The signature that leaves out the end of each row, or of the last block of channels, if that
    is one value in every sample and the rest seldom is. `stored` has the numbers of some samples.
    """
    shape = output.shape or ()
    if len(stored) < _MIN_SAMPLES or not shape or not math.prod(shape):
        return None
    samples = stored[:: len(stored) // _MAX_SAMPLES + 1]
    is_filler = np.array([values.ravel() == samples[0].flat[-1] for values in samples])
    if shape[-1] >= _MIN_SIDE:
        side = _filled_length(is_filler.reshape(-1, shape[-1]))
        if side and shape[-1] in _aligned(side):
            return output.changed(shape=(*shape[:-1], side), stored=shape)
    if output.layout not in ("nchw", "nhwc"):
        return None
    channels, height, width = axes.turned(shape[-3:], output.layout)
    for block in (block for block in _BLOCKS if channels % block == 0):
        blocks = is_filler.reshape(-1, channels // block, height * width, block)
        count = _filled_length(blocks[:, -1].reshape(-1, block))
        if count:
            return output.changed(
                shape=(1, channels - block + count, height, width),
                stored=(1, channels // block, height, width, block),
                layout="nc1hwc0",
            )
    return None


def _filled_length(is_filler: Array) -> int | None:
    """Of rows, before the filler that ends them all."""
    used = np.flatnonzero(~is_filler.all(axis=0))
    if not len(used) or used[-1] + 1 == is_filler.shape[1]:
        return None
    length = int(used[-1]) + 1
    is_dense = max(is_filler[:, :length].mean(), is_filler[:, length - 1].mean()) < _RARE
    return length if is_dense else None


def padded_forms(output: OutputSignature) -> Iterator[tuple[str, OutputSignature]]:
    """The usual ways to pad an output of a known shape, each with a name for that way."""
    shape = output.shape or ()
    if not shape or min(shape) < 1:
        return
    for side in _aligned(shape[-1]):
        yield "rows", output.changed(stored=(*shape[:-1], side))
    if len(shape) != 4:
        return
    batch, channels, height, width = shape
    for side in _aligned(channels):
        last = (batch, height, width)
        yield "cells", output.changed(shape=(*last, channels), stored=(*last, side), layout="nhwc")
    for block in _BLOCKS:
        stored = (batch, math.ceil(channels / block), height, width, block)
        yield f"blocks of {block}", output.changed(stored=stored, layout="nc1hwc0")


def _aligned(side: int) -> set[int]:
    return {math.ceil(side / alignment) * alignment for alignment in _ALIGNMENTS}
