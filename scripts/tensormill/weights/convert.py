"""One conversion, from a source to a result folder or to a single file."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensormill.core.atomic import remove
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.weights.checkpoint import DATA_SHARD, Checkpoint
from tensormill.weights.edits import edited
from tensormill.weights.options import SKIPPED_TABLE, TENSORS_TABLE, WEIGHT_FILES, Options
from tensormill.weights.readers.any_checkpoint import open_checkpoint
from tensormill.weights.report import remarks, size_phrase, write_tables
from tensormill.weights.selection import select
from tensormill.weights.source import Source
from tensormill.weights.tensor import Contents
from tensormill.weights.writers.any_format import writing


def convert(
    source: Source, out: Path, settings: Mapping[str, Any], fingerprint: str | None = None
) -> None:
    """An earlier result in `out` stays until the new files are whole."""
    options = Options.from_settings(settings)
    files = {form: out / WEIGHT_FILES[form] for form in options.formats}
    out.mkdir(parents=True, exist_ok=True)
    with _prepared(source, options, out) as (checkpoint, contents):
        with writing(contents.tensors, files, options.protocol, hashed=True) as digests:
            inputs = _inputs(source, checkpoint)
            remove(out / MANIFEST)
            write_tables(out, contents, options.formats, digests.tensors)
        for name in WEIGHT_FILES.values():
            if name not in digests.files and (out / name).exists():
                (out / name).unlink()
                say(f"{out / name} is removed: it is of an earlier run, and no longer asked for.")
        tables = {name: file_digest(out / name) for name in (TENSORS_TABLE, SKIPPED_TABLE)}
        Manifest(
            stage="weights",
            fingerprint=fingerprint,
            settings=settings,
            versions={
                name: sys.modules[name].__version__
                for name in ("numpy", "ml_dtypes", "h5py", "tensorflow")
                if name in sys.modules
            },
            summary={"tensors": len(contents.tensors), "skipped": len(contents.skipped)},
            inputs=inputs,
            outputs=digests.files | tables,
        ).write(out)
    _announce(f"{out}: {', '.join(digests.files)}", source, checkpoint, contents, options)


def convert_to_file(source: Source, out: Path, settings: Mapping[str, Any]) -> None:
    """The one format in `settings`, with no tables and no manifest."""
    options = Options.from_settings(settings)
    with (
        _prepared(source, options, out.parent) as (checkpoint, contents),
        writing(contents.tensors, {options.formats[0]: out}, options.protocol, hashed=False),
    ):
        pass
    _announce(str(out), source, checkpoint, contents, options)


@contextmanager
def _prepared(
    source: Source, options: Options, scratch: Path
) -> Iterator[tuple[Checkpoint, Contents]]:
    with (
        source.opened() as checkpoint,
        open_checkpoint(checkpoint, options.reader, scratch) as contents,
    ):
        select(contents, options)
        contents.tensors = edited(contents.tensors, options)
        yield checkpoint, contents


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


def _announce(
    result: str, source: Source, checkpoint: Checkpoint, contents: Contents, options: Options
) -> None:
    origin = source.as_typed(str(checkpoint.path))
    say(
        f"{result}: {size_phrase(contents.tensors)}, from {origin}",
        *remarks(contents, options.formats),
    )
