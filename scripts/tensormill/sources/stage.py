"""Making any location a folder that stages can read."""

import shutil
from collections.abc import Collection
from pathlib import Path

from tensormill.core.atomic import atomic_folder
from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.sources.data_files import is_data_file
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import require_existing
from tensormill.sources.sniff import HEAD_BYTES, archive_kind, is_archive_name, why_not_an_archive
from tensormill.sources.staged import FILES, Staged
from tensormill.sources.unpack import unpack


def stage(
    path: Path,
    out: Path,
    limits: SourceLimits,
    expected_sha256: Collection[str] = (),
    encoding: str | None = None,
) -> None:
    """Unpack an archive or copy a single file into `out`; a folder is read where it is."""
    require_existing(path)
    out.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        if expected_sha256:
            raise UserError(f"{path} is a folder, which has no sha256. Remove that setting.")
        Staged(str(path), "folder", None).write(out)
        return
    if not path.is_file():
        raise UserError(f"{path} is a pipe or a device. Save its data to a file, and name that.")

    # With no digest to check, hashing waits, so that a bad archive is refused quickly.
    digest = _checked_digest(path, expected_sha256) if expected_sha256 else None
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    kind = archive_kind(head)
    if keep_whole := is_data_file(path, head, kind):
        kind = None
    with atomic_folder(out / FILES) as files:
        if kind is not None:
            unpack(path, kind, files, limits, encoding)
        elif is_archive_name(path.name) and not keep_whole:
            raise UserError(f"{path} {why_not_an_archive(head)}")
        else:
            require_room(files, path.stat().st_size, f"Copying {path}")
            shutil.copyfile(path, files / path.name)
    Staged(str(path), "archive" if kind else "file", digest or file_digest(path)).write(out)


def _checked_digest(path: Path, expected: Collection[str]) -> str:
    digest = file_digest(path)
    for wanted in expected:
        if wanted != digest:
            raise UserError(
                f"{path} has sha256 {digest}, not {wanted}. "
                "Download it again, or correct sha256 if the file is the right one."
            )
    return digest
