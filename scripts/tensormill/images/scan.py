"""Sorting a dataset's files into samples and ignored files."""

import posixpath
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, examples
from tensormill.core.records import write_json, write_records
from tensormill.images.listing import IGNORED, SAMPLES, SUMMARY, Ignored, Sample
from tensormill.images.stems import assign_stems
from tensormill.pictures.formats import image_suffix, is_image
from tensormill.sources.litter import why_hidden
from tensormill.sources.sniff import is_archive_name
from tensormill.sources.staged import Staged, data_root
from tensormill.sources.walk import is_folder, walk


def list_images(staged: Path, out: Path, inside: str | None, most_entries: int) -> None:
    """Write the listing of the location staged in `staged` to the folder `out`."""
    origin, root = Staged.read(staged).origin, data_root(staged, inside)
    sources: list[str] = []
    ignored: list[Ignored] = []
    folders: set[str] = set()
    occupied: set[str] = set()
    for path, entry in walk(root, most_entries):
        if is_folder(entry):
            if why_hidden(f"{path}/") is not None:
                continue
            folders.add(path)
        elif (reason := why_hidden(path)) is not None:
            ignored.append(Ignored(source=path, reason=reason))
            continue
        elif image_suffix(entry.name) or is_image(Path(entry.path)):
            sources.append(path)
        else:
            reason = "not an image" if entry.is_file() else "broken link or device"
            ignored.append(Ignored(source=path, reason=reason))
        occupied.add(posixpath.dirname(path))
    if not sources:
        raise _no_images(origin, [one["source"] for one in ignored])

    sources.sort(key=natural_key)
    pairs = zip(sources, assign_stems(sources), strict=True)
    write_records(out / SAMPLES, (Sample(source=source, stem=stem) for source, stem in pairs))
    write_records(out / IGNORED, sorted(ignored, key=lambda one: natural_key(one["source"])))
    summary = {"origin": origin, "count": len(sources), "empty_folders": sorted(folders - occupied)}
    write_json(out / SUMMARY, summary)


def _no_images(origin: str, others: list[str]) -> UserError:
    found = f", only {counted(len(others), 'other file')} ({_kinds(others)})" if others else ""
    archives = [name for name in others if is_archive_name(name)]
    remedy = (
        f"Name an archive itself, such as {archives[0]}, or unpack it first."
        if archives
        else "Name a folder or an archive of JPEG, PNG, BMP, WebP or TIFF files."
    )
    return UserError(f"{origin} holds no images{found}. {remedy}")


def _kinds(paths: Iterable[str]) -> str:
    kinds = Counter(
        posixpath.splitext(path)[1].lower() or posixpath.basename(path) for path in paths
    )
    return examples([kind for kind, _ in kinds.most_common()], 5)
