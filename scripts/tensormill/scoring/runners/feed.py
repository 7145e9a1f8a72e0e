"""Converting an export's tensors to the types and the layout that a model declares."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.recipes.steps.quantize import Quantize
from tensormill.recipes.steps.state import CODES
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.model_files.declared import FREE, DeclaredTensor
from tensormill.scoring.runners.decoder_inputs import DecoderInput, decoder_inputs
from tensormill.scoring.runners.predict import Batch, misfit, paired_inputs

_Conversion = Callable[[Array], Array]
_FLOATS = ("float16", "float32", "float64")
_NUMBERS = (*_FLOATS, *CODES, "int32", "uint32", "int64", "uint64", "bool")
_COLOUR_CHANNELS = (1, 3, 4)
_SURVEYED = 16  # samples
_SURVEYED_VALUES = 100_000  # of each
_OUTLIERS = 0.1  # percent, at each end
# Where a model's codes stand for one of these, they are simply the 256 levels of a pixel.
_PIXEL_RANGES = ((0, 255), (0, 1), (-1, 1))
_SAME_WITHIN_CODES = 2
# Inputs by which a detector scales its boxes, given the tensor's height and width. With these
# values it leaves them in the tensor's pixels.
_SIZE_INPUTS: dict[str, Callable[[int, int], tuple[int, int]]] = {
    "orig_target_sizes": lambda height, width: (width, height),  # RT-DETR, D-FINE and DEIM
    "im_shape": lambda height, width: (height, width),  # PaddleDetection
    "scale_factor": lambda height, width: (1, 1),
}


class Feed:
    """Gives a batch to a model as it takes it, and says once what that changes."""

    def __init__(self, origin: str, declared: Sequence[DeclaredTensor], export: Export) -> None:
        theirs = [tensor.alias or tensor.name for tensor in declared]
        sizes = [name for name in theirs if _is_size(name, export) and len(theirs) > 1]
        of_decoder = decoder_inputs(dict(zip(theirs, declared, strict=True)), export)
        made_here = [*sizes, *of_decoder]
        our_names = paired_inputs([name for name in theirs if name not in made_here], export)
        if len(our_names) + len(made_here) < len(theirs):
            raise misfit(origin, f"{counted(len(theirs), 'input')} ({', '.join(theirs)})", export)
        self._inputs: list[_Size | _Input | DecoderInput] = []
        for tensor, name in zip(declared, theirs, strict=True):
            if name in sizes:
                self._inputs.append(_Size(tensor, name, export))
            elif name in of_decoder:
                self._inputs.append(of_decoder[name])
            else:
                self._inputs.append(_Input(origin, tensor, export, our_names[name]))
        for notice in dict.fromkeys(made.notice for made in of_decoder.values()):
            say(f"{origin} {notice}.")
        if sizes:
            say(f"{origin} gets {', '.join(sizes)} as if each tensor were the original image.")
        for model_input in self._inputs:
            if isinstance(model_input, _Input) and model_input.notices:
                say(*model_input.notices)
        unused = [name for name in export.dtypes if name not in our_names.values()]
        if unused:
            say(f"{origin} does not take {', '.join(unused)}, so leave that out on the device too.")

    def __call__(self, batch: Batch) -> list[Array]:
        """In the order of the declared inputs."""
        return [model_input.converted(batch) for model_input in self._inputs]


def dequantised(export: Export, tensor: Array) -> Array:
    """The values that an export's tensor stands for, if its recipe has `quantize`."""
    step = _quantisation_of(export.image_format or {})
    return step.dequantized(tensor.astype(np.float32)) if step else tensor


def _quantisation_of(tensor: Mapping[str, object]) -> Quantize | None:
    if not tensor.get("scale"):
        return None
    return Quantize.from_json(
        "quantize", {key: tensor[key] for key in ("dtype", "scale", "zero_point")}
    )


def _is_size(name: str, export: Export) -> bool:
    """Whether it is an input for the image's size, which the export does not hold."""
    return name in _SIZE_INPUTS and name not in export.dtypes and bool(export.image_format)


class _Size:
    """An input that tells a detector how large its image is."""

    def __init__(self, declared: DeclaredTensor, name: str, export: Export) -> None:
        self._dtype = declared.dtype
        self._values = _SIZE_INPUTS[name]
        self._is_channels_last = (export.image_format or {}).get("layout") == "hwc"

    def converted(self, batch: Batch) -> Array:
        images = next(iter(batch.values()))
        height, width = images.shape[1:3] if self._is_channels_last else images.shape[-2:]
        return np.array([self._values(height, width)] * len(images), self._dtype)


class _Input:
    """One input of a model, and the export's tensor for it."""

    def __init__(self, origin: str, declared: DeclaredTensor, export: Export, name: str) -> None:
        self._origin = origin
        self._declared = declared
        self._export = export
        self._name = name
        self._dtype = export.dtypes[name]
        self._ours = _quantisation_of(export.image_format or {})
        self._theirs = _quantisation_of(vars(declared))
        self.notices: list[str] = []
        self._axes = self._order_of_axes()
        self._convert = self._conversion()

    def converted(self, batch: Batch) -> Array:
        tensors = self._convert(batch[self._name])
        return np.ascontiguousarray(tensors.transpose(self._axes)) if self._axes else tensors

    # The layout.

    def _order_of_axes(self) -> tuple[int, ...] | None:
        index = list(self._export.dtypes).index(self._name)
        shapes = {sample.shapes[index] for sample in self._export.samples}
        if all(map(self._fits, shapes)):
            return None
        for axes, channels, place in (((1, 2, 0), 0, "last"), ((2, 0, 1), 2, "first")):
            if all(_has_channels_at(shape, channels) for shape in shapes):
                turned = [tuple(shape[axis] for axis in axes) for shape in shapes]
                if all(map(self._fits, turned)):
                    self._notice(f"its channels are moved {place}")
                    return (0, *(axis + 1 for axis in axes))
        raise self._misfit()

    def _fits(self, shape: tuple[int, ...]) -> bool:
        if self._declared.shape is None:
            return True
        sides = self._declared.shape[1:]
        if len(self._declared.shape) != len(shape) + 1:
            return False
        return all(side in (own, FREE) for side, own in zip(sides, shape, strict=True))

    # The type.

    def _conversion(self) -> _Conversion:
        dtype = self._declared.dtype
        if dtype not in _NUMBERS:
            raise self._misfit()
        if self._dtype in CODES and not self._ours:
            return self._conversion_of_bytes()
        if self._theirs and not self._has_their_codes():
            self._require_range(self._theirs)
            return self._quantised
        if dtype == self._dtype:
            return _unchanged
        self._notice(f"it is {'dequantised' if self._ours else 'converted'} to {dtype}")
        return self._cast

    def _conversion_of_bytes(self) -> _Conversion:
        """Narrow integers with no scale are pixels, or the model's own codes."""
        dtype, theirs = self._declared.dtype, self._theirs
        are_pixels = bool(self._export.image_format)
        if dtype == self._dtype:
            if theirs and are_pixels and not _stands_for_pixels(theirs):
                self.notices.append(
                    f"{self._origin} is given the pixels as its codes, which stand for "
                    f"{_range_text(*theirs.range)}. If it was calibrated on normalised values, "
                    "export those."
                )
            return _unchanged
        if self._dtype == "uint8" and dtype == "int8" and theirs and _stands_for_pixels(theirs):
            self._notice("128 is taken from each value")
            return _signed
        if dtype in _FLOATS or dtype in CODES:
            raise self._misfit(
                f"Nothing says what values its {self._dtype} stands for. Export float32, scaled "
                "and normalised as the model was trained."
            )
        self._notice(f"it is converted to {dtype}")
        return self._cast

    def _has_their_codes(self) -> bool:
        """A scale is typed with fewer digits than a model holds."""
        ours, theirs = self._ours, self._theirs
        if not (ours and theirs) or ours.dtype != theirs.dtype:
            return False
        return bool(np.allclose(ours.range, theirs.range, rtol=0, atol=theirs.scale / 2))

    def _require_range(self, theirs: Quantize) -> None:
        values = self._surveyed
        low, high = np.percentile(values, (_OUTLIERS, 100 - _OUTLIERS)).tolist()
        ranges = (
            f"The model's codes stand for {_range_text(*theirs.range)}, and the export's values "
            f"run from {_range_text(low, high)}"
        )
        codes = np.unique(theirs.compute(values))
        loses_levels = theirs.flattens(low, high) and len(codes) < len(np.unique(values))
        if theirs.cuts_off(low, high) or loses_levels:
            remedy = "Export them scaled and normalised as for the float model"
            if theirs.dtype == "uint8" and _stands_for_pixels(theirs):
                remedy += ", or as plain uint8 pixels"
            raise self._misfit(f"{ranges}. {remedy}.")
        self._notice(
            f"it is quantised {'again, ' if self._ours else ''}with scale {theirs.scale:.9g} and "
            f"zero point {theirs.zero_point}. {ranges}"
        )

    @cached_property
    def _surveyed(self) -> Array:
        """Values from all over the export."""
        samples = self._export.samples
        parts = []
        for sample in samples[:: -(-len(samples) // _SURVEYED)]:
            tensor = self._export.tensors(sample)[self._name].ravel()
            if tensor.size > _SURVEYED_VALUES:  # at random, since a stride may meet one channel
                tensor = np.random.default_rng(0).choice(tensor, _SURVEYED_VALUES)
            parts.append(self._finite(dequantised(self._export, tensor)))
        return np.concatenate(parts, dtype=np.float64)

    def _quantised(self, tensors: Array) -> Array:
        assert self._theirs
        codes: Array = self._theirs.compute(self._finite(dequantised(self._export, tensors)))
        return codes

    def _finite(self, values: Array) -> Array:
        if not np.isfinite(values).all():
            raise self._misfit("It has NaN or infinity, for which there is no code. Check it.")
        return values

    def _cast(self, tensors: Array) -> Array:
        """Rounding to a float is the only change that it allows."""
        dtype = self._declared.dtype
        values = dequantised(self._export, tensors)
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
        if dtype in _FLOATS and values.dtype.kind == "f":
            changed = np.isfinite(cast) != np.isfinite(values)
        else:
            changed = cast != values
        if changed.any():
            raise self._misfit(
                f"Its value {values[changed][0]:g} does not fit {dtype}. Export the values that "
                "the model takes" + (", such as plain pixels." if dtype == "uint8" else ".")
            )
        return cast

    # Messages.

    def _wanted(self) -> str:
        declared = self._declared
        sides = ("any" if side == FREE else str(side) for side in (declared.shape or ())[1:])
        wanted = f"{declared.dtype} {'x'.join(sides)}".rstrip()
        return f"{declared.name} {wanted}" if len(self._export.dtypes) > 1 else wanted

    def _notice(self, change: str) -> None:
        if self.notices:
            self.notices.append(f"  {change}.")
        else:
            self.notices += [
                f"{self._origin} takes {self._wanted()}, so {self._export.folder} is converted "
                "for this score. A device needs the same:",
                f"  {change}.",
            ]

    def _misfit(self, remedy: str | None = None) -> UserError:
        return misfit(self._origin, self._wanted(), self._export, remedy)


def _has_channels_at(shape: tuple[int, ...], axis: int) -> bool:
    """Whether it is a picture whose other end cannot be the channels."""
    if len(shape) != 3:
        return False
    return shape[axis] in _COLOUR_CHANNELS and shape[2 - axis] not in _COLOUR_CHANNELS


def _stands_for_pixels(codes: Quantize) -> bool:
    within = _SAME_WITHIN_CODES * codes.scale
    return any(np.allclose(codes.range, ends, rtol=0, atol=within) for ends in _PIXEL_RANGES)


def _range_text(low: float, high: float) -> str:
    return f"{low:.3g} to {high:.3g}"


def _unchanged(tensors: Array) -> Array:
    return tensors


def _signed(pixels: Array) -> Array:
    return (pixels.astype(np.int16) - 128).astype(np.int8)
