"""Staging a location: the job, and the same in one process for a location that may be remote."""

from pathlib import Path

from tensormill.core.ownership import work_folder
from tensormill.packed.stage import stage_source
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location, is_remote, local_path
from tensormill.sources.remote.settings import Storage
from tensormill.sources.requests import FetchRequest, Part, StageRequest


def run_staging(request: StageRequest) -> None:
    with work_folder(request.out, request.fingerprint, request.keep_strays) as built:
        stage_source(
            request.parts,
            built,
            request.limits,
            request.sha256,
            request.encoding,
            request.of_images,
            request.in_place,
            request.of_clips,
        )


def stage_location(
    location: Location,
    out: Path,
    limits: SourceLimits,
    storage: Storage,
    downloads: Path | None = None,
    keep_strays: bool = False,
    in_place: str | None = None,
) -> None:
    """A transfer resumes from what `downloads` holds, and a prefix is read from there."""
    parts = []
    for part in location.parts:
        name = part.staged_name()
        is_download = is_remote(part.url)
        path = (downloads or out / "downloads") / name if is_download else local_path(part.url)
        if is_download:
            from tensormill.sources.remote.fetch import fetch_source  # local data never loads it

            fetch_source(
                FetchRequest(
                    location=part,
                    download=path,
                    limits=limits,
                    storage=storage,
                    keep_strays=keep_strays,
                )
            )
        parts.append(Part(name, path, is_download, part.sha256))
    run_staging(
        StageRequest(
            parts=parts,
            sha256=[location.sha256] if location.sha256 else [],
            encoding=location.encoding,
            limits=limits,
            of_images=location.of_images,
            of_clips=location.of_clips,
            out=out,
            in_place=in_place,
            keep_strays=keep_strays,
        )
    )
