"""What each of an export's four jobs is asked to do, for any kind of sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tensormill.core.request import Request, Untracked
from tensormill.exports.own_samples import OwnSamples
from tensormill.sources.tree import SourceTree, open_tree

# Takes a staged source, and the fields of its `SampleReading`.
OpenSource = Callable[[Path, Mapping[str, Any]], SourceTree]


def open_files(staged: Path, reading: Mapping[str, Any]) -> SourceTree:
    """For the kinds whose samples are files."""
    return open_tree(staged, reading["inside"], reading["max_entries"])


@dataclass(frozen=True, kw_only=True)
class SampleReading:
    """The config's keys that decide what a source's samples are."""

    max_entries: int
    inside: str | None = None
    pattern: str | None = None
    samples: str | None = None  # FILE:FUNCTION, if the user's function lists them
    # Those of clips.
    formats: list[str] | None = None
    has_class_folders: bool = False
    # Those of a file of texts.
    encoding: str | None = None
    format: str | None = None
    text: list[str] | None = None
    label: str | None = None
    target: list[str] | None = None
    group: str | None = None
    header: bool | None = None
    max_blocks: int | None = None  # a stream's `limit`


@dataclass(frozen=True, kw_only=True)
class PlannedRecipe:
    """A recipe as the config has it. A job, which has its libraries, makes a `Target` of it."""

    name: str
    spec: dict[str, Any]  # see config/recipes.py
    resolved: Path | None = None  # the folder that its provider has filled, if it has one
    result: Path = Path()
    program: str = ""  # a digest of our code that makes the tensors
    max_pixels: int = 0  # for images
    copies: int = 0  # of each tensor in other forms, which need room too


@dataclass(frozen=True, kw_only=True)
class CalibrationSubset:
    count: int
    seed: int = 0
    batch: int | None = None


@dataclass(frozen=True, kw_only=True)
class Forms:
    """What a result holds beside its tensors and its tables."""

    outputs: list[str] = field(default_factory=list)
    calibration: CalibrationSubset | None = None
    info_prefix: str | None = None


@dataclass(frozen=True, kw_only=True)
class SourceRequest(Request):
    source: Untracked[Path]  # the staged folder
    reading: SampleReading

    def open(self, open_source: OpenSource, listing: Path | None = None) -> SourceTree:
        """Samples that the user's function has listed are in `listing`."""
        tree = open_source(self.source, vars(self.reading))
        return OwnSamples(tree, listing) if listing and self.reading.samples else tree


@dataclass(frozen=True, kw_only=True)
class ListingRequest(SourceRequest):
    labelling: dict[str, Any]  # the dataset's `label_keys`, which differ for each kind
    label_files: Untracked[dict[str, Path]]  # the staged folders of those keys that name a file
    out: Untracked[Path]
    # The rest is for a user's function that lists the samples.
    resolved: Untracked[Path | None] = None  # the folder of the recipe in whose env it runs
    code_revision: str | None = None  # see core/user_code.py
    dependency_record: Untracked[Path | None] = None


@dataclass(frozen=True, kw_only=True)
class TasksRequest(SourceRequest):
    recipes: Untracked[list[PlannedRecipe]]  # each has a fingerprint of its own
    listing: Untracked[Path | None]  # without one, every sample is exported
    out: Untracked[Path]  # the shards are to lie beside it


@dataclass(frozen=True, kw_only=True)
class ShardRequest(SourceRequest):
    dataset: Untracked[str]  # for messages
    tasks: Untracked[Path]
    shard: Untracked[int]  # from 1
    shards: Untracked[int]
    out: Untracked[Path]
    listing: Untracked[Path | None] = None  # only if the user's function lists the samples

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Without pydantic, whose import would take longer than all else in an idle shard."""
        names = ("source", "tasks", "out", "listing")
        paths = {name: Path(values[name]) for name in names if values.get(name)}
        return cls(**{**values, **paths, "reading": SampleReading(**values["reading"])})


@dataclass(frozen=True, kw_only=True)
class DescribeRequest(SourceRequest):
    dataset: dict[str, Any]  # all its settings as the manifest records them, the next two included
    forms: Untracked[Forms]
    skips_unusable: Untracked[bool]
    recipe: Untracked[PlannedRecipe]
    listing: Untracked[Path]
    shards: Untracked[tuple[Path, ...]] = ()
    # Only the workflow has the rest.
    tensors_fingerprint: Untracked[str | None] = None
    code_revision: Untracked[str | None] = None  # of a user's function: see core/user_code.py
    results: Untracked[Path | None] = None  # where the report finds the export's checks
    scores: Untracked[tuple[str, ...]] = ()
