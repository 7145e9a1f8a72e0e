"""Putting the finished pieces in a result folder."""

import csv
import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.atomic import partial_path, plain_file_opener, remove
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.phrases import examples
from tensormill.core.records import write_json
from tensormill.core.tables import write_table
from tensormill.core.verify import files_in, refuse_to_replace
from tensormill.meta.names import class_split_file, features_file
from tensormill.meta.piece import FILES, Piece
from tensormill.meta.shuffle import Shares, split_classes

# Snakemake deletes the manifest before this step, so this is how we know our earlier files.
CONTENTS = "contents.tsv"


def assemble(
    folders: Sequence[Path], result: Path, settings: Mapping[str, Any], fingerprint: str | None
) -> None:
    """`settings` are recorded in the manifest; each set's `class_split` is also used here."""
    pieces = [Piece.read(folder) for folder in folders]
    sources: dict[str, Path] = {}
    contents: dict[str, str] = {}
    lines = []
    for folder, piece in zip(folders, pieces, strict=True):
        files = dict(piece.files)
        lines += piece.lines
        if piece.kind == "features" and (shares := settings["features"][piece.name]["class_split"]):
            parts = split_classes(piece.class_sizes, Shares(**shares), features_file(piece.name))
            name = class_split_file(piece.name)
            write_json(folder / FILES / name, {str(part): ids for part, ids in parts.items()})
            files[name] = (
                ", ".join(f"{len(ids):,} {part}" for part, ids in parts.items()) + " classes"
            )
            lines.append(f"  {name}: {files[name]}")
        sources |= {name: folder / FILES / name for name in files}
        contents |= files

    digests = {name: file_digest(source) for name, source in sources.items()}
    if stale := _replace(result, sources, digests, contents):
        lines.append(f"removed, as the config no longer gives them: {examples(stale, 8)}")
    versions = {"python": platform.python_version(), "numpy": np.__version__}
    Manifest(
        stage="meta",
        fingerprint=fingerprint,
        settings=settings,
        versions=versions | {key: one for piece in pieces for key, one in piece.versions.items()},
        summary=_by_piece(pieces, "summary"),
        inputs=_by_piece(pieces, "inputs"),
        outputs=digests | {CONTENTS: file_digest(result / CONTENTS)},
    ).write(result)
    say(f"{result}:", *(f"  {line}" for line in lines))


def _replace(
    result: Path, sources: dict[str, Path], digests: dict[str, str], contents: dict[str, str]
) -> list[str]:
    """Copies, not links, so that editing a result cannot spoil the piece that restores it."""
    result.mkdir(parents=True, exist_ok=True)
    present = files_in(result)
    ours = _listed(result) & present
    wanted = [n for n in sources if n not in present or file_digest(result / n) != digests[n]]
    refuse_to_replace(result, (name for name in wanted if name in present - ours))
    require_room(result, sum(sources[name].stat().st_size for name in wanted), f"Filling {result}")
    stale = sorted(ours - sources.keys())
    try:
        for name in wanted:
            (result / name).parent.mkdir(parents=True, exist_ok=True)
            copy_for_mapping(sources[name], partial_path(result / name))
        remove(result / MANIFEST, *(result / name for name in stale))
        write_table(result / CONTENTS, ("file", "holds"), contents.items())
        for name in wanted:
            os.replace(partial_path(result / name), result / name)
    finally:
        remove(*(partial_path(result / name) for name in wanted))
    return stale


def copy_for_mapping(source: Path, target: Path) -> None:
    """Linux caches large aligned writes in huge pages, from which the loaders gather faster."""
    with source.open("rb") as reader, open(target, "wb", opener=plain_file_opener) as writer:
        shutil.copyfileobj(reader, writer, 1 << 24)


def _listed(result: Path) -> set[str]:
    if not (result / CONTENTS).is_file():
        return set()
    with (result / CONTENTS).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return {row[0] for row in csv.reader(file, delimiter="\t") if row}


def _by_piece(pieces: list[Piece], field: str) -> dict[str, dict[str, Any]]:
    return {
        kind: {piece.name: getattr(piece, field) for piece in pieces if piece.kind == kind}
        for kind in ("features", "tasks")
    }
