"""Staging any location, local or remote, in this process."""

from pathlib import Path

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
) -> None:
    """A transfer resumes from what `downloads` holds, and a prefix is read from there."""
    digests = [location.sha256] if location.sha256 else []
    if not is_remote(location.url):
        stage(local_path(location.url), out, limits, digests, location.encoding)
        return
    from tensormill.sources.remote.fetch import fetch  # local data never pays for the clients

    folder = (downloads or out / "downloads") / location.staged_name()
    fetch(location, folder, limits, storage)
    stage_download(folder, out, limits, digests, location.encoding)
