"""Putting the finished pieces in a result folder."""

import filecmp
import platform
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.atomic import link_or_copy, plain_file_opener
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.manifest import Manifest
from tensormill.core.ownership import OwnedFolder
from tensormill.core.phrases import examples
from tensormill.core.records import write_json
from tensormill.core.tables import write_table
from tensormill.meta.names import (
    NB201_PREFIX,
    NB201_TASK_LIST,
    NB201_VARIANT,
    OFA_DATABASES,
    PARTS,
    TASK_SETS,
    class_split_file,
    features_file,
    split_file,
)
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
        digests = {name: file_digest(built / name) for name in contents}
        for alias, name in _aliases(pieces).items():
            if alias not in contents:
                link_or_copy(built / name, built / alias)
                contents[alias], digests[alias] = f"the same as {name}", digests[name]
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
            outputs=digests | {CONTENTS: file_digest(built / CONTENTS)},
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
        files, remarks = _new_files(piece, folder / FILES, built)
        lines += [*piece.lines, *remarks]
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


def _new_files(piece: Piece, folder: Path, built: Path) -> tuple[dict[str, str], list[str]]:
    """Both databases may bring a file of one name, such as the task list. The first one stays."""
    shared = [name for name in piece.files if (built / name).exists()]
    unlike = [name for name in shared if not filecmp.cmp(folder / name, built / name, False)]
    remarks = [f"  not used, as the predictor's differs: {', '.join(unlike)}"] if unlike else []
    if NB201_TASK_LIST in unlike:  # its task numbers would lead to other classes
        shared += [name for name in piece.files if name.startswith(NB201_PREFIX)]
        remarks.append("  so only tensormill's loaders can read these tasks from this folder")
    return {name: holds for name, holds in piece.files.items() if name not in shared}, remarks


def _aliases(pieces: Sequence[Piece]) -> dict[str, str]:
    """The names that MetaD2A's and DiffusionNAG's loaders insist on, each with our file."""
    aliases = {}
    for piece in pieces:
        if (piece.kind, piece.name) == ("features", TASK_SETS[1]):
            aliases[features_file(TASK_SETS[0])] = features_file(piece.name)
        if piece.kind == "tasks" and piece.summary["variant"] != NB201_VARIANT:
            ours = partial(split_file, piece.name, piece.summary["database"])
            for name in OFA_DATABASES:
                aliases |= {split_file(piece.name, name, part): ours(part) for part in PARTS}
            aliases[split_file(piece.name, OFA_DATABASES[1], "val")] = ours("valid")
    return aliases


def copy_for_mapping(source: Path, target: Path) -> None:
    """Linux caches large aligned writes in huge pages, from which the loaders gather faster."""
    with source.open("rb") as reader, open(target, "wb", opener=plain_file_opener) as writer:
        shutil.copyfileobj(reader, writer, 1 << 24)


def _by_piece(pieces: list[Piece], field: str) -> dict[str, dict[str, Any]]:
    return {
        kind: {piece.name: getattr(piece, field) for piece in pieces if piece.kind == kind}
        for kind in ("features", "tasks")
    }
