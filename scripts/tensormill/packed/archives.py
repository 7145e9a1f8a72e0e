"""Several archives as one tree of files."""

import filecmp
import os
import posixpath
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.image_io.class_folders import split_named
from tensormill.image_io.formats import image_suffix
from tensormill.sources.parts import archives_among, require_all, series_of, without_suffix
from tensormill.sources.sniff import is_parquet_name
from tensormill.sources.source_files import File
from tensormill.sources.stage import kind_to_unpack
from tensormill.sources.unpack import Budget, unpack


@dataclass(frozen=True)
class _Unpacked:
    name: str  # the archive's
    origin: str
    folder: Path

    @property
    def top(self) -> str | None:
        """Its only entry, if that is a folder."""
        entries = list(self.folder.iterdir())
        return entries[0].name if len(entries) == 1 and _is_real_folder(entries[0]) else None


def require_one_split(files: Sequence[File], origin: str) -> None:
    """Before hours go into unpacking a training set that was not meant."""
    by_split: dict[str, list[Path]] = defaultdict(list)
    for file in filter(_is_split_container, files):
        if split := split_named(file.inside):
            by_split[split].append(file.path)
    if len(by_split) < 2:
        return
    split = max(by_split)
    example = by_split[split][0]
    if len(by_split[split]) > 1:
        start = example.name.lower().find(split)
        prefix = example.name[: start + len(split)] if start >= 0 else ""
        example = example.with_name(f"{prefix}*")
    raise UserError(
        f"{origin} holds several splits: {examples(sorted(by_split), 5)}. Name one as the source, "
        f"such as {example}"
    )


def _is_split_container(file: File) -> bool:
    is_archive = bool(archives_among([file.name])) and "ubyte" not in file.name  # MNIST is small
    return is_archive or is_parquet_name(file.name)


def open_archives(
    files: Sequence[File], out: Path, budget: Budget, encoding: str | None
) -> list[File]:
    """Fill `out` from the archives among `files`. Returns the files that were read."""
    by_folder: dict[Path, dict[str, File]] = defaultdict(dict)
    for file in files:
        by_folder[file.path.parent][file.name] = file
    used: list[File] = []
    unpacked: dict[str, list[_Unpacked]] = defaultdict(list)  # by the folder that they lay in
    with tempfile.TemporaryDirectory(dir=out.parent) as holding:
        for folder, named in by_folder.items():
            for name, parts in sorted(archives_among(named).items()):
                first = named[parts[0]]
                paths = [folder / part for part in parts]
                require_all(paths, first.origin)
                if kind := kind_to_unpack(paths, first.origin):
                    own = Path(holding, str(len(used)))
                    own.mkdir(FOLDER_MODE)
                    unpack(paths, kind, own, budget, first.origin, encoding)
                    used += [named[part] for part in parts]
                    parent = posixpath.dirname(first.inside)
                    unpacked[parent].append(_Unpacked(name, first.origin, own))
        shared = os.path.commonpath(list(unpacked)) if unpacked else ""
        for parent, archives in unpacked.items():
            _place(archives, out / posixpath.relpath(parent or ".", shared or "."))
    _require_links_inside(out)
    return used


def _place(archives: list[_Unpacked], folder: Path) -> None:
    """Archives that continue one another are joined. Any other becomes a folder of its name."""
    tops = {archive.top for archive in archives}
    splits = {split_named(archive.name) for archive in archives}
    share_a_top = len(tops) == len(splits) == 1 and None not in tops
    for archive in archives:
        name = without_suffix(archive.name)
        series = series_of(archive.name)
        if archive.top == name or share_a_top or len(archives) == 1:
            target = folder
        elif series is None or any(map(image_suffix, os.listdir(archive.folder))):
            target = folder / name
        elif len(splits) > 1:  # two series, such as train-001 and val-001, stay apart
            target = folder / series
        else:
            target = folder
        _move_in(archive.folder, target, archive.origin)


def _move_in(source: Path, target: Path, origin: str) -> None:
    if not os.path.lexists(target):
        target.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        source.rename(target)
    elif _is_real_folder(source) and _is_real_folder(target):
        for name in os.listdir(source):
            _move_in(source / name, target / name, origin)
    elif not (source.is_file() and target.is_file() and filecmp.cmp(source, target, shallow=False)):
        raise UserError(
            f"{origin} and another archive hold different files called "
            f"{target.parent.name}/{target.name}, and one would overwrite the other. "
            "Export them as separate datasets."
        )


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _require_links_inside(top: Path) -> None:
    """Links that stay inside their own archives can still lead out together."""
    real = os.path.realpath(top)
    folders = [str(top)]
    for folder in folders:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.is_symlink() and not Path(os.path.realpath(entry)).is_relative_to(real):
                    raise UserError(
                        f"the link {os.path.relpath(entry, top)} leads outside the archives. "
                        "Make them again with no links to elsewhere."
                    )
