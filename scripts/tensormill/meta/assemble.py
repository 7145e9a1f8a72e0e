"""Putting the finished pieces in a result folder."""

import filecmp
import platform
import shutil
from collections.abc import Iterable, Mapping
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
    DIFFUSIONNAG_DATABASE,
    METAD2A_DATABASE,
    NB201_PREFIX,
    NB201_TASK_LIST,
    NB201_VARIANT,
    PARTS,
    TASK_SET,
    TASK_SETS,
    class_split_file,
    features_file,
    split_file,
)
from tensormill.meta.records import FILES, Piece
from tensormill.meta.requests import AssembleMetaRequest
from tensormill.meta.shuffle import Shares, split_classes

CONTENTS = "contents.tsv"


def assemble_meta(request: AssembleMetaRequest) -> None:
    pieces = {folder: Piece.read(folder) for folder in request.pieces}
    result = OwnedFolder(request.out, "meta")
    earlier = {name for name in result.files if not name.endswith("/")}
    with result.scratch() as built:
        contents, lines = _fill(built, pieces, request.class_splits)
        digests = {name: file_digest(built / name) for name in contents}
        for alias, name in _aliases(pieces.values()).items():
            if alias not in contents:
                link_or_copy(built / name, built / alias)
                contents[alias] = f"the same as {name}"
                digests[alias] = digests[name]
        write_table(built / CONTENTS, ("file", "holds"), contents.items())
        digests[CONTENTS] = file_digest(built / CONTENTS)
        _manifest(request, pieces.values(), digests).write(built)
        result.install(built)
    removed = sorted(name for name in earlier if not (request.out / name).exists())
    if removed:
        lines.append(f"removed, as the config no longer gives them: {examples(removed, 8)}")
    say(f"{request.out}:", *(f"  {line}" for line in lines))


def _manifest(
    request: AssembleMetaRequest, pieces: Iterable[Piece], digests: dict[str, str]
) -> Manifest:
    versions = {"python": platform.python_version(), "numpy": np.__version__}
    summary: dict[str, dict[str, Any]] = {"features": {}, "tasks": {}}
    inputs: dict[str, dict[str, Any]] = {"features": {}, "tasks": {}}
    for piece in pieces:
        versions |= piece.versions
        summary[piece.kind][piece.name] = piece.summary
        inputs[piece.kind][piece.name] = piece.inputs
    return Manifest(
        stage="meta",
        fingerprint=request.fingerprint,
        settings=request.entry,
        versions=versions,
        summary=summary,
        inputs=inputs,
        outputs=digests,
    )


def _fill(
    built: Path, pieces: Mapping[Path, Piece], class_splits: Mapping[str, Shares]
) -> tuple[dict[str, str], list[str]]:
    """Returns what each file holds, and the lines to show."""
    contents: dict[str, str] = {}
    lines = []
    for folder, piece in pieces.items():
        files, remarks = _new_files(piece, folder / FILES, built)
        lines += piece.lines + remarks
        for name in files:  # copies, so that editing a result cannot spoil the piece behind it
            require_room(built, (folder / FILES / name).stat().st_size, f"Copying {name}")
            (built / name).parent.mkdir(parents=True, exist_ok=True)
            copy_for_mapping(folder / FILES / name, built / name)
        if piece.kind == "features" and piece.name in class_splits:
            parts = split_classes(
                piece.class_sizes, class_splits[piece.name], features_file(piece.name)
            )
            name = class_split_file(piece.name)
            write_json(built / name, {str(part): ids for part, ids in parts.items()})
            counts = ", ".join(f"{len(ids):,} {part}" for part, ids in parts.items())
            files[name] = f"{counts} classes"
            lines.append(f"  {name}: {files[name]}")
        contents |= files
    return contents, lines


def _new_files(piece: Piece, folder: Path, built: Path) -> tuple[dict[str, str], list[str]]:
    """Both databases may bring a file of one name, such as the task list. The first one stays."""
    shared = [name for name in piece.files if (built / name).exists()]
    unlike = [
        name for name in shared if not filecmp.cmp(folder / name, built / name, shallow=False)
    ]
    remarks = []
    if unlike:
        remarks.append(f"  not used, as the predictor's differs: {', '.join(unlike)}")
    if NB201_TASK_LIST in unlike:  # its task numbers would lead to other classes
        shared += [name for name in piece.files if name.startswith(NB201_PREFIX)]
        remarks.append("  so only tensormill's loaders can read these tasks from this folder")
    return {name: holds for name, holds in piece.files.items() if name not in shared}, remarks


def _aliases(pieces: Iterable[Piece]) -> dict[str, str]:
    """The names that MetaD2A's and DiffusionNAG's loaders insist on, each with our file."""
    aliases = {}
    for piece in pieces:
        if piece.kind == "features" and piece.name in TASK_SETS and piece.name != TASK_SET:
            aliases[features_file(TASK_SET)] = features_file(piece.name)
        if piece.kind == "tasks" and piece.summary["variant"] != NB201_VARIANT:
            role = piece.name
            ours = partial(split_file, role, piece.summary["database"])
            for database in (METAD2A_DATABASE, DIFFUSIONNAG_DATABASE):
                aliases |= {split_file(role, database, part): ours(part) for part in PARTS}
            aliases[split_file(role, DIFFUSIONNAG_DATABASE, "val")] = ours("valid")
    return aliases


def copy_for_mapping(source: Path, target: Path) -> None:
    """Linux caches large aligned writes in huge pages, from which the loaders gather faster."""
    with source.open("rb") as reader, open(target, "wb", opener=plain_file_opener) as writer:
        shutil.copyfileobj(reader, writer, 1 << 24)
