"""What the bytes of each output mean, as a model's file or a user describes them."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, ValidationError, model_validator

from tensormill.fields import ANY_CASE, Section, listed

_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
BFLOAT16 = "bfloat16"  # which NumPy lacks, so it becomes float32 as soon as it is read
TYPES = ("float32", "float16", BFLOAT16, "float64", *_INTEGERS, "bool")
Shape = tuple[int, ...]
Arrangement = Literal["nchw", "nhwc", "nc1hwc0", "transposed"]
_EXAMPLE = "{output0: {shape: 1x84x8400, dtype: int8, scale: 0.0047, zero_point: -128}}"
_SIDES = re.compile(r"(?:-1|\d+)(?:x(?:-1|\d+))*")


def _sides(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    text = "".join(str(value).lower().split())
    if not _SIDES.fullmatch(text):
        raise ValueError(f"'{value}' is no shape; write 1x84x8400, or -1x6")
    return text.split("x")


_Shape = Annotated[
    tuple[Annotated[int, Field(ge=-1)], ...],
    BeforeValidator(_sides, json_schema_input_type=str | int | list[int]),
]
_Scales = Annotated[
    tuple[Annotated[FiniteFloat, Field(gt=0)], ...],
    BeforeValidator(listed, json_schema_input_type=float | list[float]),
]
_ZeroPoints = Annotated[
    tuple[int, ...], BeforeValidator(listed, json_schema_input_type=int | list[int])
]


class OutputSignature(Section):
    """One output. What is left out is not known yet."""

    name: str = ""
    shape: _Shape | None = None
    """In the file's order of axes, without padding. A side of -1 is worked out."""
    dtype: Annotated[Literal[*TYPES], ANY_CASE] | None = None  # type: ignore[valid-type]
    """The type of the stored numbers."""
    layout: Annotated[Arrangement, ANY_CASE] | None = None
    """nchw, nhwc or nc1hwc0 for a map; transposed for a table whose two axes are swapped."""
    stored: _Shape | None = None
    """The shape with its padding, as in 1x84x8416, or with its blocks, as in 1x6x40x40x16."""
    scale: _Scales = ()
    """A value is (code - zero_point) * scale. A list has one for each index of `axis`."""
    zero_point: _ZeroPoints = ()
    """The code of the value 0. By default 0."""
    axis: int | None = None
    """Of `shape`, for a list of scales."""
    sequence_axes: (
        Annotated[tuple[int, ...], BeforeValidator(listed, json_schema_input_type=int | list[int])]
        | None
    ) = None
    """The axes of a text's tokens or a clip's time, whose padding is not compared. [] is none."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.zero_point and not self.scale:
            raise ValueError("`zero_point` needs a `scale`")
        if len(self.zero_point) not in (0, 1, len(self.scale)):
            raise ValueError("give one `zero_point`, or one for each `scale`")
        if len(self.scale) > 1 and self.axis is None:
            raise ValueError("several scales need the `axis` that they lie along")
        if self.layout == "nc1hwc0":
            self._check_blocks()
        elif self.stored:
            self._check_padding(self.stored)
        return self

    def _check_blocks(self) -> None:
        shape, stored = self.shape or (), self.stored or ()
        if len(shape) < 3 or len(stored) != len(shape) + 1 or min(shape + stored) < 1:
            raise ValueError(
                "nc1hwc0 needs the true `shape`, as in 1x85x40x40, and the `stored` one, "
                "as in 1x6x40x40x16"
            )
        blocks, height, width, block = stored[-4:]
        if blocks * block < shape[-3] or height < shape[-2] or width < shape[-1]:
            raise ValueError("`stored` is too small to hold `shape`")

    def _check_padding(self, stored: Shape) -> None:
        shape = self.shape or ()
        if len(shape) != len(stored) or min(shape) < 1:
            raise ValueError("`stored` needs a `shape` with as many sides, none of them -1")
        if any(side > room for side, room in zip(shape, stored, strict=True)):
            raise ValueError("`stored` is too small to hold `shape`")

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def typed(self) -> dict[str, Any]:
        """What is known, as a user would type it after the output's name."""
        keys = self.model_dump(mode="json", exclude={"name"}, exclude_defaults=True)
        for key in keys.keys() & {"shape", "stored"}:
            keys[key] = sides_text(keys[key])
        for key in keys.keys() & {"scale", "zero_point"}:
            if len(keys[key]) == 1:
                [keys[key]] = keys[key]
        return keys


@dataclass(frozen=True, kw_only=True)
class Stated:
    """What is said of a score's outputs before any is read. Lists follow the runner's names."""

    outputs: Sequence[OutputSignature]  # by the user, which binds
    declared: Sequence[OutputSignature]  # by a model's file, which a device may depart from
    order: Sequence[str]  # of their names, for the head
    dtype: str | None = None  # the key `dtype`
    key: str = "signature"  # that gave the shapes, for messages
    widened: Collection[str] = ()  # the names of the outputs that are stored as bfloat16

    def type_of(self, index: int) -> str | None:
        return self.outputs[index].dtype or self.dtype

    def without_bfloat16(self) -> Self:
        outputs = list(self.outputs)
        widened = []
        for index, output in enumerate(outputs):
            if self.type_of(index) == BFLOAT16:
                outputs[index] = output.changed(dtype="float32")
                widened.append(output.name)
        dtype = "float32" if self.dtype == BFLOAT16 else self.dtype
        return replace(self, outputs=outputs, dtype=dtype, widened=widened)


def typed_signature(value: Any) -> tuple[OutputSignature, ...]:
    """From the key `signature`. It becomes a list, so that its order is kept wherever it goes."""
    if isinstance(value, dict):
        entries = []
        for name, keys in value.items():
            if not isinstance(keys, dict):
                raise ValueError(f"expected the keys of the output {name}, as in {_EXAMPLE}")
            entries.append(keys | {"name": str(name)})
        value = entries
    if not isinstance(value, list | tuple):
        raise ValueError(f"a model describes itself, so this is only typed in, as in {_EXAMPLE}")
    outputs = tuple(map(_typed_output, value))
    if len({plain_name(output.name) for output in outputs}) < len(outputs):
        raise ValueError(f"give each output a name of its own, as in {_EXAMPLE}")
    return outputs


def _typed_output(keys: Any) -> OutputSignature:
    try:
        output = OutputSignature.model_validate(keys)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            cause = f"unknown key. There are: {', '.join(list(OutputSignature.model_fields)[1:])}"
        place = [keys.get("name") if isinstance(keys, dict) else None, *problem["loc"][:1]]
        raise ValueError(f"{'.'.join(map(str, filter(None, place)))}: {cause}") from None
    if output.shape and output.shape.count(-1) > 1:
        raise ValueError(f"{output.name}.shape: only one side may be -1")
    return output


def sides_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "1"


def signature_line(outputs: Iterable[OutputSignature], blanks: Collection[str] = ()) -> str:
    """To paste into a score. The outputs named in `blanks` get a scale to fill in."""
    entries = []
    for output in outputs:
        keys = ", ".join(f"{key}: {value}" for key, value in output.typed().items())
        if output.name in blanks:
            keys += f"{', ' if keys else ''}scale: SCALE, zero_point: ZERO_POINT"
        is_word = re.fullmatch(r"[A-Za-z_]\w{5,}|[1-9]\d*|0", output.name, re.ASCII)
        entries.append(f"{output.name if is_word else json.dumps(output.name)}: {{{keys}}}")
    return f"signature: {{{', '.join(entries)}}}"


def plain_name(name: str) -> str:
    """QNN puts _ for all else in a tensor's name, and before a leading digit. It adds _native to
    the files that it has not turned into float32."""
    return re.sub(r"\W", "_", name).lstrip("_").removesuffix("_native")
