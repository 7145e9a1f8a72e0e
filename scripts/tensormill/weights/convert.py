"""One conversion, from a source to a result folder or to a single file."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.ownership import OwnedFolder
from tensormill.weights.checkpoint import DATA_SHARD, Checkpoint
from tensormill.weights.edits import edited
from tensormill.weights.like.check import Target, require_like
from tensormill.weights.options import SKIPPED_TABLE, TENSORS_TABLE, WEIGHT_FILES, Options
from tensormill.weights.readers.any_checkpoint import open_checkpoint
from tensormill.weights.report import remarks, size_phrase, write_tables
from tensormill.weights.selection import drop_optimizer, select
from tensormill.weights.source import Source
from tensormill.weights.tensor import Contents
from tensormill.weights.writers.any_format import writing


@dataclass
class _Prepared:
    """Tensors that are selected, edited and checked, but not yet read."""

    contents: Contents
    checkpoint: Checkpoint
    target: Checkpoint | None = None
    verdict: Sequence[str] = ()


def convert(
    source: Source,
    out: Path,
    settings: Mapping[str, Any],
    fingerprint: str | None = None,
    like: Source | None = None,
) -> None:
    """An earlier result in `out` stays until the new files are whole."""
    options, result = Options.from_settings(settings), OwnedFolder(out, "weights")
    names = [WEIGHT_FILES[form] for form in options.formats]
    result.require_free([*names, TENSORS_TABLE, SKIPPED_TABLE, MANIFEST])  # before the long part
    dropped = [name for name in WEIGHT_FILES.values() if name in result.files and name not in names]
    with (
        result.scratch() as built,
        _prepared(source, like, options, built, in_config=fingerprint is not None) as prepared,
    ):
        contents, inputs = prepared.contents, _inputs(source, prepared.checkpoint)
        result.require_apart(prepared.checkpoint.files)
        if like and prepared.target:
            result.require_apart(prepared.target.files)
            inputs["like"] = _inputs(like, prepared.target)["checkpoint"]
        files = {form: built / WEIGHT_FILES[form] for form in options.formats}
        with writing(contents.tensors, files, options.protocol, hashed=True) as digests:
            write_tables(built, contents, options.formats, digests.tensors)
        tables = {name: file_digest(built / name) for name in (TENSORS_TABLE, SKIPPED_TABLE)}
        Manifest(
            stage="weights",
            fingerprint=fingerprint,
            settings=settings,
            versions={
                name: sys.modules[name].__version__
                for name in ("numpy", "ml_dtypes", "h5py", "safetensors", "tensorflow")
                if name in sys.modules
            },
            summary={"tensors": len(contents.tensors), "skipped": len(contents.skipped)},
            inputs=inputs,
            outputs=digests.files | tables,
        ).write(built, durable=False)
        result.install(built)
    for name in (name for name in dropped if not (out / name).exists()):
        say(f"{out / name} is removed: it is of an earlier run, and no longer asked for.")
    _announce(f"{out}: {', '.join(digests.files)}", source, prepared, options)


def convert_to_file(
    source: Source, out: Path, settings: Mapping[str, Any], like: Source | None = None
) -> None:
    """The one format in `settings`, with no tables and no manifest."""
    options = Options.from_settings(settings)
    with (
        OwnedFolder(out.parent, "weights").scratch(value_digest(out.name)[:16]) as built,
        _prepared(source, like, options, built, in_config=False) as prepared,
    ):
        files = {options.formats[0]: built / out.name}
        with writing(prepared.contents.tensors, files, options.protocol, hashed=False):
            require_new(out)
        (built / out.name).rename(out)
    _announce(str(out), source, prepared, options)


def require_new(out: Path) -> None:
    """A single file has no record, so it is never replaced."""
    if os.path.lexists(out):
        raise UserError(f"{out} exists already. Remove it, or name another file.")


@contextmanager
def _prepared(
    source: Source, like: Source | None, options: Options, scratch: Path, in_config: bool
) -> Iterator[_Prepared]:
    with (
        source.opened() as checkpoint,
        open_checkpoint(checkpoint, options.reader, scratch) as contents,
    ):
        select(contents, options)
        raw, contents.tensors = contents.tensors, edited(contents.tensors, options)
        prepared = _Prepared(contents, checkpoint)
        if like:
            with (
                like.opened() as prepared.target,
                open_checkpoint(prepared.target, options.reader, scratch) as theirs,
            ):
                if options.drop_optimizer or options.preset:
                    drop_optimizer(theirs)
                origin = like.as_typed(str(prepared.target.path))
                target = Target(origin, theirs.tensors, options.allow_missing, in_config)
                prepared.verdict = require_like(target, raw, contents.tensors)
        yield prepared


def _inputs(source: Source, checkpoint: Checkpoint) -> dict[str, Any]:
    """An index holds the checksum of every tensor, so it stands for the data shards too."""
    described = [file for file in checkpoint.files if not DATA_SHARD.fullmatch(file.name)]
    return {
        "source": {"path": source.origin(), "sha256": source.sha256()},
        "checkpoint": {
            "path": source.as_typed(str(checkpoint.path)),
            "sha256": {file.name: file_digest(file) for file in described},
        },
    }


def _announce(result: str, source: Source, prepared: _Prepared, options: Options) -> None:
    origin = source.as_typed(str(prepared.checkpoint.path))
    say(
        f"{result}: {size_phrase(prepared.contents.tensors)}, from {origin}",
        *remarks(prepared.contents, options.formats),
        *prepared.verdict,
    )
