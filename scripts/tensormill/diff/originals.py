"""Finding the images and the processor that an export was made from."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.exports.result import Export, Sample
from tensormill.image_io.formats import IMAGE_SUFFIX
from tensormill.packed.anywhere import stage_location
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location, local_path
from tensormill.sources.remote.settings import Storage
from tensormill.sources.staged import FILES
from tensormill.sources.tree import FolderTree, SourceTree, open_tree


def find_originals(
    ours: Export, samples: list[Sample], given: str | None, scratch: Path
) -> dict[Sample, Path] | None:
    """Only files with the recorded digests count. An archive's are copied to `scratch`."""
    inside = ours.manifest.settings["source"]["inside"]
    for staged in _staged_candidates(ours, given, scratch):
        for part in dict.fromkeys([inside, None]):
            try:
                tree = open_tree(staged, part)
                paths = {sample: _as_file(tree, sample, scratch) for sample in samples}
                if all(file_digest(paths[sample]) == sample.source_sha256 for sample in samples):
                    return paths
            except (UserError, OSError):
                continue
    if given is not None:
        raise UserError(f"{given} does not hold the images of {ours.folder}. Check --source.")
    return None


def _as_file(tree: SourceTree, sample: Sample, scratch: Path) -> Path:
    if isinstance(tree, FolderTree):
        return Path(tree.path(sample.source))
    path = scratch / f"{sample.source_sha256}{Path(sample.source).suffix}"
    path.write_bytes(tree.read(sample.source))
    return path


def model_files(ours: Export) -> str:
    """The folder of its image processor if that is here, and else its name on the hub."""
    recipe = ours.provided["huggingface"]
    if recipe["revision"]:
        recorded = Path("work/providers", ours.manifest.settings["recipe"], FILES)
    else:
        recorded = Path(recipe["name"]).expanduser()
    for base in _project_folders(ours):
        if (base / recorded).is_dir():
            return str(base / recorded)
    repository: str = recipe["name"].partition("@")[0]
    return f"{repository}@{recipe['revision']}" if recipe["revision"] else repository


def _project_folders(ours: Export) -> list[Path]:
    """Recorded paths start from where the export ran: here, or most likely above the result."""
    return list(dict.fromkeys([Path.cwd(), *ours.folder.absolute().parents]))


def _staged_candidates(ours: Export, given: str | None, scratch: Path) -> Iterator[Path]:
    bases = _project_folders(ours)
    source = ours.manifest.settings["source"]
    urls = [part["url"] for part in (source, *source.get("also", ()))]
    candidates: list[tuple[str, ...]]  # each has the parts of one location
    if given:
        candidates = [(given,)]
    else:
        for base in bases:
            yield from base.glob("work/sources/*")
        candidates = [tuple(str(base / local_path(url)) for url in urls) for base in bases]
    is_images = not ours.manifest.settings.get("pattern")
    suffix = IMAGE_SUFFIX if is_images else None
    for number, (first, *others) in enumerate(dict.fromkeys(candidates)):
        location = Location.of(first, encoding=source["encoding"])
        location = replace(location, others=tuple(map(Location, others)), of_images=is_images)
        if given or local_path(location.expanded().url).exists():
            out = scratch / str(number)
            stage_location(location.expanded(), out, SourceLimits(), Storage(), in_place=suffix)
            yield out
