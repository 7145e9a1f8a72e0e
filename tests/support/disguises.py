"""The same outputs, as different devices and runners would write them."""

import math
from dataclasses import dataclass

import numpy as np

from support.files import write_tree
from support.scoring import npy

_BLOCK = 16


@dataclass(frozen=True)
class Disguise:
    numbers: str  # float32, float16 or codes
    form: str  # bin, npy, txt, or QNN's raw, whose names keep no order
    layout: str  # nchw, nhwc, nc1hwc0 or padded
    is_described: bool  # whether the user types in the whole signature
    has_reference: bool

    @classmethod
    def random(cls, rng, numbers):
        layout = str(rng.choice(["nchw", "nhwc", "nhwc", "nc1hwc0", "padded"]))
        return cls(
            numbers=numbers,
            form=str(rng.choice(["bin", "bin", "raw", "raw", "npy", "txt"])),
            layout=layout,
            is_described=layout in ("nc1hwc0", "padded") or rng.random() < 0.2,
            has_reference=rng.random() < 0.5,
        )


@dataclass(frozen=True)
class Encoding:
    """How a device keeps the numbers of one output."""

    dtype: str
    scale: float | None = None
    zero_point: int = 0

    @classmethod
    def of(cls, arrays, numbers):
        if arrays[0].dtype.kind != "f":
            return cls(arrays[0].dtype.name)
        if numbers != "codes":
            return cls(numbers)
        low = min(float(array.min(initial=0)) for array in arrays)
        span = max(float(array.max(initial=1)) for array in arrays) - low
        dtype, lowest, steps = ("int8", -128, 254) if span < 30 else ("uint16", 0, 65_534)
        scale = 1 / math.floor(steps / span)  # so that classes stay whole
        return cls(dtype, scale, lowest - math.floor(low / scale))

    def stored(self, values):
        if self.scale:
            values = np.round(values / self.scale) + self.zero_point
        return values.astype(self.dtype)

    def rounded(self, values):
        """What is left of the values once they are stored."""
        if values.dtype.kind != "f":
            return values
        stored = self.stored(values).astype(np.float32)
        return (stored - self.zero_point) * np.float32(self.scale or 1)

    def keys(self):
        scale = {"scale": self.scale, "zero_point": self.zero_point} if self.scale else {}
        return {"dtype": self.dtype, **scale}


def _laid_out(array, layout, is_map):
    """With the keys of `signature` that say so."""
    if is_map and layout == "nhwc":
        array = np.moveaxis(array, 0, -1)
        return array, {"shape": array.shape, "layout": "nhwc"}
    if is_map and layout == "nc1hwc0":
        padded = np.pad(array, [(0, -len(array) % _BLOCK), (0, 0), (0, 0)], constant_values=7)
        blocks = np.moveaxis(padded.reshape(-1, _BLOCK, *array.shape[1:]), 1, -1)
        return blocks, {"shape": array.shape, "layout": layout, "stored": blocks.shape}
    if layout == "padded" and array.ndim:
        padded = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 3)], constant_values=7)
        return padded, {"shape": array.shape, "stored": padded.shape}
    return array, {"shape": array.shape}


def _file(array, form):
    if form == "npy":
        return npy(array[None])
    if form == "txt":
        return " ".join(map(repr, array.ravel().tolist())).encode()
    return array.tobytes()


def write_disguised(folder, scenario, samples, encodings, maps, disguise):
    """`maps` says which outputs are such. Gives the signature that would describe the files."""
    are_alike = len({tuple(array.shape for array in arrays) for arrays in samples}) == 1
    layout = disguise.layout if are_alike or disguise.layout == "nhwc" else "nchw"
    signature = {name: encodings[index].keys() for index, name in enumerate(scenario.names)}
    for row, (sample, arrays) in enumerate(zip(scenario.export.samples, samples, strict=True)):
        for index, name in enumerate(scenario.names):
            array, keys = _laid_out(encodings[index].stored(arrays[index]), layout, maps[index])
            if are_alike:
                signature[name] |= keys
            path = f"{sample.stem}_{index}.{disguise.form}"
            if disguise.form == "raw":
                path = f"Result_{row}/{name.replace('/', '_').replace('.', '_')}.raw"
            write_tree(folder, {path: _file(array, disguise.form)})
    return signature
