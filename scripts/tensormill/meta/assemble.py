"""Putting the finished pieces in a result folder."""

import platform
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.atomic import plain_file_opener
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.manifest import Manifest
from tensormill.core.ownership import OwnedFolder
from tensormill.core.phrases import examples
from tensormill.core.records import write_json
from tensormill.core.tables import write_table
from tensormill.meta.names import class_split_file, features_file
from tensormill.meta.piece import FILES, Piece
from tensormill.meta.shuffle import Shares, split_classes

CONTENTS = "contents.tsv"


def assemble(
    folders: Sequence[Path], result: Path, settings: Mapping[str, Any], fingerprint: str | None
) -> None:
    """`settings` are recorded in the manifest; each set's `class_split` is also used here."""
    pieces = [Piece.read(folder) for folder in folders]
    owned = OwnedFolder(result, "meta")
    earlier = {name for name in owned.files if not name.endswith("/")}
    with owned.scratch() as built:
        contents, lines = _fill(built, folders, pieces, settings)
        write_table(built / CONTENTS, ("file", "holds"), contents.items())
        versions = {"python": platform.python_version(), "numpy": np.__version__}
        Manifest(
            stage="meta",
            fingerprint=fingerprint,
            settings=settings,
            versions=versions
            | {key: one for piece in pieces for key, one in piece.versions.items()},
            summary=_by_piece(pieces, "summary"),
            inputs=_by_piece(pieces, "inputs"),
            outputs={name: file_digest(built / name) for name in (*contents, CONTENTS)},
        ).write(built)
        owned.install(built)
    if stale := sorted(name for name in earlier if not (result / name).exists()):
        lines.append(f"removed, as the config no longer gives them: {examples(stale, 8)}")
    say(f"{result}:", *(f"  {line}" for line in lines))


def _fill(
    built: Path, folders: Sequence[Path], pieces: Sequence[Piece], settings: Mapping[str, Any]
) -> tuple[dict[str, str], list[str]]:
    """Returns what each file holds, and the lines to show."""
    contents: dict[str, str] = {}
    lines = []
    for folder, piece in zip(folders, pieces, strict=True):
        files = dict(piece.files)
        lines += piece.lines
        for name in files:  # copies, so that editing a result cannot spoil the piece behind it
            require_room(built, (folder / FILES / name).stat().st_size, f"Copying {name}")
            (built / name).parent.mkdir(parents=True, exist_ok=True)
            copy_for_mapping(folder / FILES / name, built / name)
        if piece.kind == "features" and (shares := settings["features"][piece.name]["class_split"]):
            parts = split_classes(piece.class_sizes, Shares(**shares), features_file(piece.name))
            name = class_split_file(piece.name)
            write_json(built / name, {str(part): ids for part, ids in parts.items()})
            files[name] = (
                ", ".join(f"{len(ids):,} {part}" for part, ids in parts.items()) + " classes"
            )
            lines.append(f"  {name}: {files[name]}")
        contents |= files
    return contents, lines


def copy_for_mapping(source: Path, target: Path) -> None:
    """Linux caches large aligned writes in huge pages, from which the loaders gather faster."""
    with source.open("rb") as reader, open(target, "wb", opener=plain_file_opener) as writer:
        shutil.copyfileobj(reader, writer, 1 << 24)


def _by_piece(pieces: list[Piece], field: str) -> dict[str, dict[str, Any]]:
    return {
        kind: {piece.name: getattr(piece, field) for piece in pieces if piece.kind == kind}
        for kind in ("features", "tasks")
    }
