"""The `images` section."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapSerializer,
    WrapValidator,
    model_validator,
)

from tensormill.config.fields import (
    ANY_CASE,
    AnyLocation,
    Count,
    LongLocation,
    Name,
    Section,
    TypedPath,
)
from tensormill.exports.lists import fits_a_column
from tensormill.recipes.presets import DEFAULT_PRESET
from tensormill.sources.location import Location

MAX_SHARDS = 10_000
LABEL_KEYS = {"labels", "classes", "label_column", "unlabelled"}
Output = Annotated[Literal["original-size", "jpg", "npy", "qnn"], ANY_CASE]


def _info_prefix(value: str) -> str:
    if not fits_a_column(value):
        raise ValueError("a space would shift the columns of the .info file; choose another folder")
    return value


def _or_none(value: Any, as_location: ValidatorFunctionWrapHandler) -> Any:
    """The word `none` passes through. As a union, each mistake would be reported twice."""
    return "none" if str(value).lower() in ("none", "false") else as_location(value)


LocationOrNone = Annotated[
    AnyLocation,
    WrapValidator(_or_none),
    WrapSerializer(lambda value, as_location: value if value == "none" else as_location(value)),
]


CountOrAll = Annotated[
    Count,
    WrapValidator(
        lambda value, as_count: "all" if str(value).lower() == "all" else as_count(value),
        json_schema_input_type=int | Literal["all"],
    ),
    PlainSerializer(lambda value: value),
]


class Calibration(Section):
    """A seeded, class-balanced subset."""

    count: Count = 64
    seed: int = 0
    batch: Count | None = None
    """Samples in each batch file; by default, all of them."""

    @model_validator(mode="after")
    def _whole_batches(self) -> Self:
        if self.batch and self.count % self.batch:
            raise ValueError(f"count ({self.count}) must be a multiple of batch ({self.batch})")
        return self


class Parity(Section):
    """Which images the parity target compares."""

    samples: CountOrAll = 64
    """A number, or `all`."""
    seed: int = 0


class Dataset(Section):
    """Images to export."""

    source: AnyLocation
    """A folder or an archive of images."""
    labels: LocationOrNone | None = None
    """A label file, ImageNet's devkit, or `none`. By default, class folders if there are any."""
    classes: AnyLocation | None = None
    """A class list or ImageNet's devkit, which fixes the class indexes."""
    label_column: str | None = None
    """The label file's column, by heading or by number from 1, where several could be meant."""
    unlabelled: Annotated[Literal["fail", "keep"], ANY_CASE] = "fail"
    """Whether an image that the label file lacks fails the run or is exported with no label."""
    recipes: Annotated[list[Name], Field(min_length=1)] = [DEFAULT_PRESET]
    """Presets, or names from the `recipes` section. Each gives one result folder."""
    outputs: list[Output] = []
    """More forms of the same export."""
    calibration: Calibration | None = None
    parity: Parity = Parity()
    shards: Annotated[Count, Field(le=MAX_SHARDS, json_schema_extra={"maximum": MAX_SHARDS})] = 8
    """Jobs, which the recipes share. The bytes never depend on it."""
    on_error: Annotated[Literal["fail", "skip"], ANY_CASE] = "fail"
    """Whether an unusable image fails the run or goes to rejects.tsv."""
    info_prefix: Annotated[TypedPath, AfterValidator(_info_prefix)] | None = None
    """The folder that will hold the .bin files on the target board."""

    @model_validator(mode="after")
    def _label_keys_apply(self) -> Self:
        if self.label_column and "labels" not in self.label_locations():
            raise ValueError("label_column needs a label file in `labels`")
        if self.classes and self.labels and "labels" not in self.label_locations():
            raise ValueError("`classes` has no use with `labels: none`; remove one")
        return self

    def label_locations(self) -> dict[str, Location]:
        given = {"labels": self.labels, "classes": self.classes}
        return {key: one.plain() for key, one in given.items() if isinstance(one, LongLocation)}

    def locations(self) -> Iterator[tuple[str, Location]]:
        yield "source", self.source.plain()
        yield from self.label_locations().items()
