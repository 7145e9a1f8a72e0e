"""The sections of datasets to export: `images`, `texts` and `audio`."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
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
    listed,
)
from tensormill.exports.lists import fits_a_column
from tensormill.recipes.presets import DEFAULT_PRESET
from tensormill.sources.location import Location

MAX_SHARDS = 10_000
Output = Annotated[Literal["original-size", "jpg", "npy", "npy-batch", "qnn"], ANY_CASE]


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
    """Which samples the parity target compares."""

    samples: CountOrAll = 64
    """A number, or `all`."""
    seed: int = 0


Recipes = Annotated[list[Name], Field(min_length=1)]
Shards = Annotated[Count, Field(le=MAX_SHARDS, json_schema_extra={"maximum": MAX_SHARDS})]


class Dataset(Section):
    """What every kind of sample has."""

    label_keys: ClassVar[set[str]]  # they decide the labels, and no tensor
    reading_keys: ClassVar[set[str]]  # they decide what the samples are

    source: AnyLocation
    """A folder, an archive or a file."""
    recipes: Recipes
    """Presets, or names from the `recipes` section. Each gives one result folder."""
    outputs: list[Output] = []
    """More forms of the same export."""
    calibration: Calibration | None = None
    parity: Parity = Parity()
    shards: Shards = 8
    """Jobs, which the recipes share. The bytes never depend on it."""
    on_error: Annotated[Literal["fail", "skip"], ANY_CASE] = "fail"
    """Whether an unusable sample fails the run or goes to rejects.tsv."""
    info_prefix: Annotated[TypedPath, AfterValidator(_info_prefix)] | None = None
    """The folder that will hold the .bin files on the target board."""

    def reading(self) -> dict[str, Any]:
        return self.model_dump(include=self.reading_keys) | {"inside": self.source.inside}

    def label_locations(self) -> dict[str, Location]:
        given = {key: getattr(self, key, None) for key in ("labels", "classes")}
        return {key: one.plain() for key, one in given.items() if isinstance(one, LongLocation)}

    def locations(self) -> Iterator[tuple[str, Location]]:
        yield "source", self.source.plain()
        yield from self.label_locations().items()


class _FileDataset(Dataset):
    """Each sample is a file."""

    reading_keys = {"pattern"}

    pattern: TypedPath | None = None
    """Which files are samples, such as *.ply. By default, those of the section's own formats."""
    labels: LocationOrNone | None = None
    """A label file, a devkit, or `none`. By default, class folders or LibriSpeech's transcripts."""
    label_column: str | None = None
    """The label file's column, by heading or by number from 1, where several could be meant."""
    unlabelled: Annotated[Literal["fail", "keep"], ANY_CASE] = "fail"
    """Whether a sample that the label file lacks fails the run or is exported with no label."""

    @model_validator(mode="after")
    def _column_applies(self) -> Self:
        if self.label_column and "labels" not in self.label_locations():
            raise ValueError("label_column needs a label file in `labels`")
        return self


class ImageDataset(_FileDataset):
    """Images to export."""

    label_keys = {"labels", "classes", "label_column", "unlabelled"}

    classes: AnyLocation | None = None
    """A class list or ImageNet's devkit, which fixes the class indexes."""
    recipes: Recipes = [DEFAULT_PRESET]
    """Presets, or names from the `recipes` section. Each gives one result folder."""

    @model_validator(mode="after")
    def _classes_apply(self) -> Self:
        if self.classes and self.labels and "labels" not in self.label_locations():
            raise ValueError("`classes` has no use with `labels: none`; remove one")
        return self


class AudioDataset(_FileDataset):
    """WAV and FLAC files to export."""

    label_keys = {"labels", "label_column", "unlabelled"}

    recipes: Recipes = ["waveform"]
    """Presets, or names from the `recipes` section. Each gives one result folder."""
    shards: Shards = 4
    """Jobs, which the recipes share. The bytes never depend on it."""


class TextDataset(Dataset):
    """One file of texts to export."""

    label_keys, reading_keys = {"classes"}, {"format", "text", "label", "header"}

    format: (
        Annotated[Literal["tsv", "csv", "json", "parquet", "conll", "lines"], ANY_CASE] | None
    ) = None
    """By default, as the file's name or its first lines say."""
    text: (
        Annotated[
            list[str],
            Field(min_length=1, max_length=2),
            BeforeValidator(listed, json_schema_input_type=str | int | list[str | int]),
        ]
        | None
    ) = None
    """One column or two, by heading or by number from 1. By default, those with usual headings."""
    label: str | None = None
    """The column of the labels or tags, or `none`."""
    header: bool | None = None
    """Whether the first row holds headings. By default it does, if it has a known one."""
    classes: AnyLocation | None = None
    """A class list, which fixes the class indexes."""
    shards: Shards = 2
    """Jobs, which the recipes share. The bytes never depend on it."""

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"encoding": self.source.encoding}
