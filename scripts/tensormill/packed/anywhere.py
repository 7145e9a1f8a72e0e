"""Staging any location, local or remote, in this process."""

from pathlib import Path
from typing import Any

from tensormill.core.ownership import work_folder
from tensormill.packed.stage import stage_source
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location, is_remote, local_path
from tensormill.sources.remote.settings import Storage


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

    def made_local(part: Location) -> dict[str, Any]:
        path, name, is_download = local_path(part.url), part.staged_name(), is_remote(part.url)
        if is_download:
            from tensormill.sources.remote.fetch import fetch  # local data never pays for this

            path = (downloads or out / "downloads") / name
            fetch(part, path, limits, storage, keep_strays=keep_strays)
        return {"name": name, "path": str(path), "is_download": is_download, "sha256": part.sha256}

    parts = list(map(made_local, location.parts))
    digests = [location.sha256] if location.sha256 else []
    with work_folder(out, None, keep_strays) as built:
        stage_source(parts, built, limits, digests, location.encoding, location.of_images, in_place)
