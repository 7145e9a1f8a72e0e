"""Staging a dataset's source, which may be several files, or hold archives in place of samples."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE, link_or_copy
from tensormill.core.errors import UserError
from tensormill.core.junk_files import why_hidden
from tensormill.image_io.formats import is_image
from tensormill.packed.archives import open_archives, require_one_split
from tensormill.sources.clip_formats import WAV_SCP, is_clip_name
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import checked_digest, require_existing
from tensormill.sources.parts import parts_of
from tensormill.sources.remote.download import Download
from tensormill.sources.requests import Part
from tensormill.sources.source_files import File, SourceFiles
from tensormill.sources.stage import stage, stage_download
from tensormill.sources.staged import OPENED, PARTS, ROWS, Staged
from tensormill.sources.unpack import Budget
from tensormill.sources.walk import is_folder, walk


def stage_source(
    parts: Sequence[Part],
    out: Path,
    limits: SourceLimits,
    sha256: Collection[str] = (),
    encoding: str | None = None,
    of_images: bool = False,
    in_place: str | None = None,
    of_clips: bool = False,
) -> None:
    # Clips beside images are no reason to leave archives of images unopened.
    are_clips = of_clips and not of_images
    if len(parts) > 1:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out) as together:
            _stage_list(parts, Path(together), out, limits, encoding, are_clips)
        return
    make_ready = stage_download if parts[0].is_download else stage
    make_ready(parts[0].path, out, limits, sha256, encoding, in_place)
    if (of_images or of_clips) and not Staged.read(out).is_indexed:
        open_containers(out, limits, encoding, are_clips)


def open_containers(
    out: Path, limits: SourceLimits, encoding: str | None, of_clips: bool = False
) -> None:
    """If the location staged in `out` holds no sample, open the containers that it holds."""
    staged = Staged.read(out)
    origin = None if staged.kind == "file" else staged.origin
    files = _files_unless_samples(staged.top(out), origin, staged.origin, limits, of_clips)
    if files and staged.kind == "folder" and not staged.copy:
        require_one_split(files, staged.origin)
    if files:
        _open(SourceFiles(staged.origin, files, [], []), staged, out, limits, encoding, of_clips)


def _stage_list(
    parts: Sequence[Part],
    together: Path,
    out: Path,
    limits: SourceLimits,
    encoding: str | None,
    of_clips: bool,
) -> None:
    """Downloads are linked into `together`, since a split archive's parts must share a folder."""
    files: dict[Path, File] = {}
    origins = []
    for index, part in enumerate(parts):
        path, origin = _part_file(part, out)
        origins.append(origin)
        if part.is_download and not (together / path.name).exists():
            link_or_copy(path, together / path.name)
            path = together / path.name
        volumes = [path] if part.is_download else parts_of(path)
        for volume in volumes:
            shown = origin if volume == path else str(volume)
            files[volume] = File(volume.parent, volume.name, index, None, shown)
    joined = " + ".join(origins)
    if len(origins) > 3:
        joined = f"{origins[0]} and {len(origins) - 1:,} more"
    staged = Staged(joined, "archive", None)
    found = SourceFiles(staged.origin, list(files.values()), [], [])
    staged = _open(found, staged, out, limits, encoding, of_clips)
    unread = staged.beside if staged.is_opened else origins
    if unread:
        raise UserError(
            "a list of sources is for archives, or for Parquet, CIFAR or MNIST files, all of one "
            "kind. Name the folder that holds the samples, or remove these:",
            unread,
        )
    replace(staged, splits=[]).write(out)  # they were asked for together


def _part_file(part: Part, out: Path) -> tuple[Path, str]:
    path = part.path
    origin = str(part.path)
    checked = None
    if part.is_download:
        download = Download(path)
        whole = download.whole()
        if whole is None:
            raise UserError(f"{path} is not a finished download. Run the stage target.")
        path = download.files / (whole.file or "")
        origin = whole.origin
        checked = whole.sha256
        Staged(origin, "file", None, whole.version).write(out / PARTS / part.name)
    require_existing(path)
    if not path.is_file():
        raise UserError(f"{origin} is a folder, and a list of sources takes files. Name it alone.")
    if part.sha256 not in (None, checked):
        checked_digest(path, [part.sha256], origin)
    return path, origin


def _files_unless_samples(
    top: Path, location: str | None, origin: str, limits: SourceLimits, of_clips: bool
) -> list[File]:
    files = []
    for path, entry in walk(top, limits.entries):
        if not (is_folder(entry) or why_hidden(path)) and entry.is_file():
            if _is_clip_or_list(entry.name) if of_clips else is_image(Path(entry)):
                return []
            files.append(File(top, path, 0, location, origin))
    return files


def _is_clip_or_list(name: str) -> bool:
    return is_clip_name(name) or name == WAV_SCP


def _open(
    found: SourceFiles,
    staged: Staged,
    out: Path,
    limits: SourceLimits,
    encoding: str | None,
    of_clips: bool,
) -> Staged:
    # NumPy is slow to load.
    from tensormill.packed.parquet import ParquetImages
    from tensormill.packed.parquet_clips import ParquetClips
    from tensormill.packed.rows import has_rows, open_rows

    budget = Budget(limits, out, f"Unpacking {found.origin}")
    with tempfile.TemporaryDirectory(dir=out) as holding:
        unpacked = Path(holding, OPENED)
        unpacked.mkdir(FOLDER_MODE)
        used: list[File] = []
        inner = found
        if not has_rows(found):
            used = open_archives(found.files, unpacked, budget, encoding)
            if not used:
                return staged
            files = _files_unless_samples(unpacked, found.origin, found.origin, limits, of_clips)
            inner = replace(found, files=files)
        if has_rows(inner):
            parquet = ParquetClips if of_clips else ParquetImages
            read, splits = open_rows(inner, out / OPENED, out / ROWS, budget, parquet)
            used = used or read
            staged = replace(staged, splits=splits if len(splits) > 1 else [])
        else:
            unpacked.rename(out / OPENED)
    beside = sorted(file.inside for file in set(found.files) - set(used))
    staged = replace(staged, is_opened=True, beside=beside)
    staged.write(out)
    return staged
