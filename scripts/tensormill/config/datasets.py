"""The sections of datasets to export: `images`, `texts` and `audio`."""

from collections.abc import Iterator
from dataclasses import replace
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

from tensormill.config.recipes import function_address
from tensormill.exports.lists import fits_a_column
from tensormill.fields import (
    ANY_CASE,
    AnyLocation,
    Count,
    LongLocation,
    Name,
    OneOrMoreLocations,
    Section,
    TypedPath,
    listed,
)
from tensormill.image_io.formats import IMAGE_SUFFIX
from tensormill.recipes.presets import DEFAULT_PRESET
from tensormill.sources.clip_formats import CLIP_SUFFIX, ClipFormat
from tensormill.sources.location import Location

MAX_SHARDS = 10_000
_LABEL_WORDS = ("none", "folders", "cls")
_FILE_LABEL_KEYS = {
    "labels",
    "label_column",
    "unlabelled",
    "missing",
    "select",
    "select_where",
    "limit",
}
_CLASS_KEYS = {"classes", "first_label", "multi_label", "class_order"}
Output = Annotated[
    Literal["original-size", "jpg", "npy", "npy-batch", "qnn", "checksums"], ANY_CASE
]


def _info_prefix(value: str) -> str:
    if not fits_a_column(value):
        raise ValueError("a space would shift the columns of the .info file; choose another folder")
    return value


def _or_word(value: Any, as_location: ValidatorFunctionWrapHandler) -> Any:
    """The words pass through. As a union, each mistake would be reported twice."""
    word = str(value).lower()
    if word == "false":  # as YAML reads `no`
        word = "none"
    return word if word in _LABEL_WORDS else as_location(value)


LocationOrWord = Annotated[
    AnyLocation,
    WrapValidator(_or_word),
    WrapSerializer(lambda value, dump: value if value in _LABEL_WORDS else dump(value)),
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


class Limit(Section):
    """How many samples to export."""

    count: Count
    seed: int | None = None
    """With a seed, one sample of each class in turn. Without, the first ones."""


class SampleFunction(Section):
    """Your own way to find a source's samples."""

    python: Annotated[TypedPath, AfterValidator(function_address)]
    """FILE.py:FUNCTION. It takes the source's folder, and yields a dict for each sample."""


CountOrLimit = Annotated[
    Limit,
    BeforeValidator(
        lambda value: value if isinstance(value, dict | Limit) else {"count": value},
        json_schema_input_type=int | Limit,
    ),
]
TextFormat = Annotated[
    Literal["tsv", "csv", "json", "parquet", "conll", "lines", "stream"], ANY_CASE
]
Columns = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(listed, json_schema_input_type=str | int | list[str | int]),
]
ClipFormats = Annotated[
    list[Annotated[ClipFormat, ANY_CASE]],
    Field(min_length=1),
    BeforeValidator(listed, json_schema_input_type=ClipFormat | list[ClipFormat]),
]
Recipes = Annotated[list[Name], Field(min_length=1)]
Shards = Annotated[Count, Field(le=MAX_SHARDS, json_schema_extra={"maximum": MAX_SHARDS})]


class Dataset(Section):
    """What every kind of sample has."""

    label_keys: ClassVar[set[str]]  # they decide the labels and the choice of samples
    reading_keys: ClassVar[set[str]]  # they decide what the samples are
    suffix: ClassVar[str | None] = None  # of the samples' names, as a regular expression

    source: AnyLocation
    """A folder, an archive or a file."""
    recipes: Recipes
    """Presets, or names from the `recipes` section. Each gives one result folder."""
    outputs: list[Output] = []
    """More forms of the same export."""
    calibration: Calibration | None = None
    parity: Parity = Parity()
    shards: Shards | None = None
    """Jobs, by default as the cores and the data allow. The bytes never depend on it."""
    on_error: Annotated[Literal["fail", "skip"], ANY_CASE] = "fail"
    """Whether an unusable sample fails the run or goes to rejects.tsv."""
    info_prefix: Annotated[TypedPath, AfterValidator(_info_prefix)] | None = None
    """The folder that will hold the .bin files on the target board."""
    limit: CountOrLimit | None = None
    """Export only so many samples: a number, or a count with a seed."""

    @property
    def is_narrowed(self) -> bool:
        """Whether its samples are known only once they have been listed."""
        return bool(self.limit or getattr(self, "select", None) or self.sample_function)

    @property
    def sample_function(self) -> str | None:
        """FILE:FUNCTION, if the user's function lists the samples."""
        return None

    def source_location(self) -> Location:
        return self.source.plain()

    def reading(self) -> dict[str, Any]:
        return self.model_dump(include=self.reading_keys) | {"inside": self.source.inside}

    def label_locations(self) -> dict[str, Location]:
        given = {
            key: getattr(self, key, None) for key in ("labels", "classes", "select", "image_ids")
        }
        return {
            key: value.plain() for key, value in given.items() if isinstance(value, LongLocation)
        }

    def locations(self) -> Iterator[tuple[str, Location]]:
        yield "source", self.source_location()
        yield from self.label_locations().items()


class _FileDataset(Dataset):
    """Each sample is a file, unless the user's function says otherwise."""

    reading_keys = {"pattern"}

    source: OneOrMoreLocations
    """A folder or an archive. Several archives or Parquet files may be listed, or named with *."""
    pattern: TypedPath | None = None
    """Which files are samples, such as *.ply. By default, those of the section's own formats."""
    samples: SampleFunction | None = None
    """A function that lists the samples, for many in one file or one from many files."""
    labels: LocationOrWord | None = None
    """A label file, a devkit, `folders`, `cls` or `none`. By default, the source's own labels."""
    label_column: str | None = None
    """The label file's column, by heading or by number from 1, where several could be meant."""
    unlabelled: Annotated[Literal["fail", "keep"], ANY_CASE] = "fail"
    """Whether a sample that the label file lacks fails the run or is exported with no label."""
    missing: Annotated[Literal["fail", "skip"], ANY_CASE] = "fail"
    """Whether it fails the run if the source lacks a sample that `select` or `labels` names."""
    select: AnyLocation | None = None
    """A split list, a label file or COCO annotations. Only the samples in it are exported."""
    select_where: str | None = None
    """Keeps only the rows of `select` that have this value, given as VALUE or COLUMN=VALUE."""
    classes: AnyLocation | None = None
    """A class list or ImageNet's devkit, which fixes the class indexes."""
    first_label: Annotated[int, Field(ge=0)] | None = None
    """The number that the files give to the first class. It is taken off every label."""
    multi_label: bool = False
    """Whether a sample may have several right labels."""
    class_order: Annotated[Literal["timm", "torchvision"], ANY_CASE] | None = None
    """How class folders are numbered. By default as timm does, with a note if the two differ."""

    @property
    def sample_function(self) -> str | None:
        return self.samples.python if self.samples else None

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"samples": self.sample_function}

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        if self.samples and self.pattern:
            raise ValueError("`samples` and `pattern` both say what a sample is; remove one")
        if self.label_column and str(self.labels) in _LABEL_WORDS:
            raise ValueError("label_column needs a label file in `labels`")
        if self.select_where is not None and not self.select:
            raise ValueError("select_where needs a file in `select`")
        return self

    @model_validator(mode="after")
    def _classes_apply(self) -> Self:
        if self.classes and str(self.labels) == "none":
            raise ValueError("`classes` has no use with `labels: none`; remove one")
        if self.class_order and (self.classes or "labels" in self.label_locations()):
            raise ValueError("class_order is for class folders with no `classes`; remove it")
        return self


class ImageDataset(_FileDataset):
    """Images to export."""

    label_keys = _FILE_LABEL_KEYS | _CLASS_KEYS | {"image_ids"}
    suffix = IMAGE_SUFFIX

    recipes: Recipes = [DEFAULT_PRESET]
    """Presets, or names from the `recipes` section. Each gives one result folder."""
    image_ids: AnyLocation | None = None
    """A table of ids and images, for `labels` and `select` files that go by those ids."""

    def source_location(self) -> Location:
        return replace(self.source.plain(), of_images=not (self.pattern or self.samples))


class AudioDataset(_FileDataset):
    """Clips to export: files, rows of Parquet, or the utterances of Kaldi's data folder."""

    label_keys = _FILE_LABEL_KEYS | _CLASS_KEYS | {"label_type"}
    reading_keys = _FileDataset.reading_keys | {"formats"}
    suffix = CLIP_SUFFIX

    recipes: Recipes = ["waveform"]
    """Presets, or names from the `recipes` section. Each gives one result folder."""
    formats: ClipFormats | None = None
    """Which files are clips. By default WAV and FLAC, or if there are none, the other formats."""
    label_type: Annotated[Literal["transcripts", "classes"], ANY_CASE] | None = None
    """What the labels are. By default transcripts, unless the source or a key says classes."""

    def source_location(self) -> Location:
        return replace(self.source.plain(), of_clips=not (self.pattern or self.samples))

    def reading(self) -> dict[str, Any]:
        by_folder = self.label_type == "classes" and "labels" not in self.label_locations()
        return super().reading() | {"has_class_folders": by_folder}

    @model_validator(mode="before")
    @classmethod
    def _implied_label_type(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        implying = [key for key in sorted(_CLASS_KEYS) if keys.get(key) is not None]
        if keys.get("multi_label") is False:
            implying.remove("multi_label")
        if str(keys.get("labels")).lower() in ("folders", "cls"):
            implying.append(f"labels: {keys['labels']}")
        if implying and str(keys.get("label_type")).lower() == "transcripts":
            raise ValueError(f"`{implying[0]}` is for classes; remove it or `label_type`")
        return keys | {"label_type": keys.get("label_type") or "classes"} if implying else keys

    @model_validator(mode="after")
    def _clip_settings_apply(self) -> Self:
        if self.formats and (self.pattern or self.samples):
            raise ValueError("`formats` has no use beside `pattern` or `samples`; remove one")
        if self.label_type and str(self.labels) == "none":
            raise ValueError("`labels: none` leaves no classes or transcripts; remove one setting")
        return self


class TextDataset(Dataset):
    """One file of texts to export."""

    label_keys = {"classes", "first_label", "no_label", "limit"}
    reading_keys = {"format", "text", "label", "target", "group", "header"}

    format: TextFormat | None = None
    """By default, as the file's name or its first lines say. A stream is one long text."""
    text: Annotated[Columns, Field(max_length=2)] | None = None
    """One column or two, by heading or by number from 1. By default, those with usual headings."""
    label: str | None = None
    """The column of the labels or tags, or `none`."""
    target: Columns | None = None
    """The column of what a model should write for each text, or several for several references."""
    group: str | None = None
    """The column that says which rows are candidates for the same query."""
    header: bool | None = None
    """Whether the first row holds headings. By default it does, if it looks so."""
    classes: AnyLocation | None = None
    """A class list, which fixes the class indexes."""
    first_label: int | None = None
    """The number that the file gives to the first class. It is taken off every label."""
    no_label: str | None = None
    """The label that stands for none, such as -1."""

    def reading(self) -> dict[str, Any]:
        max_blocks = self.limit.count if self.limit and self.format == "stream" else None
        return super().reading() | {"encoding": self.source.encoding, "max_blocks": max_blocks}

    @model_validator(mode="after")
    def _stream_is_one_text(self) -> Self:
        if self.format != "stream":
            return self
        for key in ("label", "target", "group", "classes"):
            if getattr(self, key) not in (None, "none"):
                raise ValueError(f"a stream is one text, with no `{key}`; remove that")
        if self.limit and self.limit.seed is not None:
            raise ValueError("`limit` takes a stream's first blocks; remove its seed")
        return self
