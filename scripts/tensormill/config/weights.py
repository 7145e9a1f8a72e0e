"""The `weights` section."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tensormill.fields import ANY_CASE, AnyLocation, Section
from tensormill.weights.requests import (
    Cast,
    ConvertOptions,
    Format,
    Preset,
    Reader,
    Rename,
    Transpose,
    WeightsLocation,
)


def _protocol(value: Any) -> Any:
    return {"2": 2, "4": 4}.get(value.strip(), value) if isinstance(value, str) else value


def _listed_once(formats: list[Format]) -> list[Format]:
    if len(set(formats)) < len(formats):
        raise ValueError("a format is listed twice; remove one")
    return formats


def _permutation(axes: list[int]) -> list[int]:
    if not axes or sorted(axes) != list(range(len(axes))):
        raise ValueError("must list each axis once, counting from 0, such as [3, 2, 0, 1]")
    return axes


def _long_form(value: Any) -> Any:
    return {"match": value} if isinstance(value, str) else value


class RenameRule(Section):
    """Replaces every match in every name, as Python's re.sub does."""

    pattern: Annotated[str, Field(min_length=1)]
    """A regular expression."""
    to: str
    r"""Its replacement, in which \1 is the first group."""

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        try:
            re.sub(self.pattern, self.to, "")
        except (re.error, IndexError, OverflowError, RecursionError) as error:
            raise ValueError(f"this is not a regular expression's rule: {error}") from None
        return self


class TransposeRule(Section):
    """Reorders the axes of some tensors."""

    match: str
    """A shell pattern for the checkpoint's names."""
    axes: Annotated[list[int], AfterValidator(_permutation)] = [1, 0]
    """As numpy.transpose takes them."""


class Conversion(Section):
    """A checkpoint to convert."""

    source: AnyLocation
    """A checkpoint's prefix, any of its files, its folder, a file of weights, or an archive."""
    like: AnyLocation | None = None
    """The target model's own weights. The result must have their names and shapes."""
    allow_missing: list[str] = []
    """Shell patterns for the target's tensors that the result may lack, such as a new head."""
    formats: Annotated[
        list[Annotated[Format, ANY_CASE]], Field(min_length=1), AfterValidator(_listed_once)
    ] = ["pickle"]
    """Each gives a file called weights.<format>."""
    protocol: Annotated[Literal[2, 4], BeforeValidator(_protocol)] = 2
    """Of weights.pickle. 4 is quicker and smaller."""
    reader: Annotated[Reader, ANY_CASE] = "builtin"
    """V1 checkpoints need tensorflow, which gets an env of its own."""
    include: list[str] = []
    """Shell patterns for the names to keep. By default all are kept."""
    exclude: list[str] = []
    """Shell patterns for the names to leave out."""
    drop_optimizer: bool = False
    """Leave out the optimiser's slots and counters."""
    moving_averages: bool = False
    """Take each weight's moving average in its place."""
    layer_names: bool = False
    """Call the tensors of TF2 and Keras by their layers' names, such as stem/kernel."""
    preset: Annotated[Preset, ANY_CASE] | None = None
    """Rename and transpose BERT for another library. It drops the optimiser too."""
    rename: list[RenameRule] = []
    """Applied in order, after the preset, except those that lead to the names that it knows."""
    transpose: list[
        Annotated[
            TransposeRule, BeforeValidator(_long_form, json_schema_input_type=str | TransposeRule)
        ]
    ] = []
    """A pattern alone swaps the two axes of matrices."""
    cast: Annotated[Cast, ANY_CASE] | None = None
    """The type for all floating-point tensors."""

    @model_validator(mode="after")
    def _has_target(self) -> Self:
        if self.allow_missing and self.like is None:
            raise ValueError("allow_missing needs like; add that, or remove this")
        return self

    def options(self) -> ConvertOptions:
        values = self.model_dump()
        values["source"] = WeightsLocation(**values["source"])
        if self.like:
            values["like"] = WeightsLocation(**values["like"])
        values["rename"] = [Rename(rule.pattern, rule.to) for rule in self.rename]
        values["transpose"] = [Transpose(rule.match, rule.axes) for rule in self.transpose]
        return ConvertOptions(**values)
