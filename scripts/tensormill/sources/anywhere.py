"""Staging any location, local or remote, in this process."""

from pathlib import Path

from tensormill.core.ownership import work_folder
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location, is_remote, local_path
from tensormill.sources.remote.settings import Storage
from tensormill.sources.stage import stage, stage_download


def stage_location(
    location: Location,
    out: Path,
    limits: SourceLimits,
    storage: Storage,
    downloads: Path | None = None,
    keep_strays: bool = False,
) -> None:
    """A transfer resumes from what `downloads` holds, and a prefix is read from there."""
    path, digests = local_path(location.url), [location.sha256] if location.sha256 else []
    if is_remote(location.url):
        from tensormill.sources.remote.fetch import fetch  # local data never pays for the clients

        path = (downloads or out / "downloads") / location.staged_name()
        fetch(location, path, limits, storage, keep_strays=keep_strays)
    with work_folder(out, None, keep_strays) as built:
        make_ready = stage_download if is_remote(location.url) else stage
        make_ready(path, built, limits, digests, location.encoding)
