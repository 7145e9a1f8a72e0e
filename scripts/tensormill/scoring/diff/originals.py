"""Finding the images that an export was made from."""

from collections.abc import Iterator
from pathlib import Path

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.exports.result import Sample
from tensormill.scoring.image_export import ImageExport
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import local_path
from tensormill.sources.stage import stage
from tensormill.sources.staged import data_root


def find_originals(
    ours: ImageExport, samples: list[Sample], given: str | None, scratch: Path
) -> dict[Sample, Path] | None:
    """Only files with the recorded digests count. An archive is unpacked into `scratch`."""
    inside = ours.manifest.settings["source"]["inside"]
    for staged in _staged_candidates(ours, given, scratch):
        for part in dict.fromkeys([inside, None]):
            try:
                root = data_root(staged, part)
                paths = {one: root / one.source for one in samples}
                if all(file_digest(path) == one.source_sha256 for one, path in paths.items()):
                    return paths
            except (UserError, OSError):
                continue
    if given is not None:
        raise UserError(f"{given} does not hold the images of {ours.folder}. Check --source.")
    return None


def _staged_candidates(ours: ImageExport, given: str | None, scratch: Path) -> Iterator[Path]:
    # The recorded path starts from where the export ran: here, or most likely above the result.
    bases = list(dict.fromkeys([Path.cwd(), *ours.folder.absolute().parents]))
    recorded = [base / ours.manifest.inputs["source"]["path"] for base in bases]
    paths = [local_path(given)] if given else [path for path in recorded if path.exists()]
    if not given:
        yield from (folder for base in bases for folder in base.glob("work/sources/*"))
    for number, path in enumerate(dict.fromkeys(paths)):
        encoding = ours.manifest.settings["source"]["encoding"]
        stage(path, scratch / str(number), SourceLimits(), encoding=encoding)
        yield scratch / str(number)
