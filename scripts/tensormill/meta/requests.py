"""What each meta job is asked to do.

`sources` are the folders of staged locations, and `inside` has each one's key of that name.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensormill.core.request import Request, Untracked
from tensormill.meta.names import Format, Role
from tensormill.meta.shuffle import Shares

SHARD_FOLDER = "shard-{shard}-of-{shards}"


@dataclass(frozen=True, kw_only=True)
class FetchNetworkRequest(Request):
    timm: str
    size: int
    weights: Untracked[Path | None] = None  # a staged location; without one they are downloaded
    inside: str | None = None
    max_entries: int
    result: Untracked[Path]  # its manifest, if there is one, says which weights were used before
    out: Untracked[Path]


@dataclass(frozen=True, kw_only=True)
class ReadRawSetRequest(Request):
    name: str
    sources: Untracked[list[Path]]
    inside: list[str | None]
    max_entries: int
    format: Format | None = None
    part: str = "train"
    level: str | None = None
    class_order: str | None = None
    class_map: Untracked[Path | None] = None  # a staged location
    class_map_inside: str | None = None
    out: Untracked[Path]


@dataclass(frozen=True, kw_only=True)
class ExtractFeaturesRequest(Request):
    title: Untracked[str]  # for messages
    sources: Untracked[list[Path]]
    inside: list[str | None]
    listing: Untracked[Path]
    network: Untracked[Path]
    shard: Untracked[int]  # from 1
    shards: Untracked[int]
    batch_size: int
    device: str
    max_pixels: int
    mean: list[float] | None = None
    std: list[float] | None = None
    out: Untracked[Path]


@dataclass(frozen=True, kw_only=True)
class PackFeaturesRequest(Request):
    name: str
    on_error: str
    listing: Untracked[Path]
    network: Untracked[Path]
    shards: Untracked[int]
    out: Untracked[Path]

    def shard_folders(self) -> list[Path]:
        """They lie beside `out`. A list of thousands would not fit on a command line."""
        return [
            self.out.with_name(SHARD_FOLDER.format(shard=shard, shards=self.shards))
            for shard in range(1, self.shards + 1)
        ]


@dataclass(frozen=True, kw_only=True)
class AdoptFeaturesRequest(Request):
    name: str
    source: Untracked[Path]
    inside: str | None = None
    max_entries: int
    out: Untracked[Path]


@dataclass(frozen=True, kw_only=True)
class SplitTasksRequest(Request):
    role: Role
    split: Shares | None = None  # None keeps a published split, if there is one
    database: Untracked[Path]  # a staged location
    inside: str | None = None
    # The files that go with the database, by name, if they were staged apart from it
    neighbours: Untracked[dict[str, Path]] = field(default_factory=dict)
    task_list_inside: str | None = None
    max_entries: int
    classes: Untracked[Path | None] = None  # has the class sizes of the set that the ids count in
    out: Untracked[Path]


@dataclass(frozen=True, kw_only=True)
class AssembleMetaRequest(Request):
    entry: dict[str, Any]  # of the config, which the manifest records and nothing else reads
    class_splits: Untracked[dict[str, Shares]]  # by set; `entry` tracks them
    pieces: Untracked[list[Path]]
    out: Untracked[Path]
