"""What the jobs that look at a location, fetch it and stage it are asked to do."""

from dataclasses import dataclass
from pathlib import Path

from tensormill.core.request import Request, Untracked
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location
from tensormill.sources.remote.settings import Storage


@dataclass(frozen=True, kw_only=True)
class RemoteRequest(Request):
    location: Untracked[Location]
    # Snakemake logs requests, so there an address's password and query come in this file.
    secret_file: Untracked[Path | None] = None
    limits: Untracked[SourceLimits]
    storage: Untracked[Storage]


@dataclass(frozen=True, kw_only=True)
class LookRequest(RemoteRequest):
    held: str | None  # the version that has been fetched


@dataclass(frozen=True, kw_only=True)
class FetchRequest(RemoteRequest):
    """Only the version is tracked, so that other settings or a newer client fetch nothing."""

    version: str | None = None  # the one that a plan has counted on
    download: Untracked[Path]
    out: Untracked[Path | None] = None  # where the workflow wants a receipt
    keep_strays: Untracked[bool] = False  # whether others' files may lie among the copy's


@dataclass(frozen=True)
class Part:
    """A location, or one file of a list."""

    name: str
    path: Path  # the user's, or the folder of a download
    is_download: bool
    sha256: str | None


@dataclass(frozen=True, kw_only=True)
class StageRequest(Request):
    parts: list[Part]
    sha256: list[str]  # all that the config gives for this location
    encoding: str | None
    limits: SourceLimits
    of_images: bool
    of_clips: bool = False
    out: Untracked[Path]
    in_place: Untracked[str | None] = None  # how the names end that may stay in their archive
    keep_strays: Untracked[bool] = False
