"""One conversion: to a result folder, to a single file, or to arrays in memory."""

import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.console import say
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.disk import flush
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.ownership import OwnedFolder
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.tables import write_table
from tensormill.weights.checkpoint import DATA_SHARD, Checkpoint
from tensormill.weights.edits import edited
from tensormill.weights.like import TargetWeights, require_like
from tensormill.weights.locate import CheckpointSource, sources_of
from tensormill.weights.readers import open_checkpoint
from tensormill.weights.requests import (
    SKIPPED_TABLE,
    TENSORS_TABLE,
    WEIGHT_FILES,
    ConvertOptions,
    ConvertRequest,
    Format,
)
from tensormill.weights.selection import drop_optimizer, select
from tensormill.weights.tensor import (
    EXTENDED_FLOATS,
    Array,
    CheckpointContents,
    LazyTensor,
    from_array,
)
from tensormill.weights.writers import stored_type, writing

_RECORDED_PACKAGES = ("numpy", "ml_dtypes", "h5py", "safetensors", "tensorflow")


@dataclass(frozen=True)
class _Side:
    """The source or the target of a conversion, and the checkpoint that was found there."""

    source: CheckpointSource
    checkpoint: Checkpoint

    @property
    def origin(self) -> str:
        return self.source.as_typed(str(self.checkpoint.path))


@dataclass
class _Prepared:
    """Tensors that are selected, edited and checked, but not yet read."""

    contents: CheckpointContents
    ours: _Side
    target: _Side | None = None
    verdict: Sequence[str] = ()  # what the check against the target showed


def convert_weights(request: ConvertRequest) -> dict[str, Array]:
    """Return the arrays if `output_kind` asks for them. Otherwise they are streamed, not kept."""
    if request.output_kind == "arrays":
        return _to_arrays(request)
    assert request.out is not None
    if request.output_kind == "file":
        _to_file(request, request.out)
    else:
        _to_folder(request, request.out)
    return {}


def _to_folder(request: ConvertRequest, out: Path) -> None:
    """An earlier result in `out` stays until the new files are whole."""
    options = request.options
    result = OwnedFolder(out, "weights")
    names = [WEIGHT_FILES[form] for form in options.formats]
    result.require_free([*names, TENSORS_TABLE, SKIPPED_TABLE, MANIFEST])  # before the long part
    dropped = [name for name in WEIGHT_FILES.values() if name in result.files and name not in names]
    with result.scratch() as built, _prepared(request, built) as prepared:
        contents = prepared.contents
        inputs = _manifest_inputs(prepared)
        result.require_apart(prepared.ours.checkpoint.files)
        if prepared.target:
            result.require_apart(prepared.target.checkpoint.files)
        files = {form: built / WEIGHT_FILES[form] for form in options.formats}
        with writing(contents.tensors, files, options.protocol, hashed=True) as digests:
            _write_tables(built, contents, options.formats, digests.tensors)
        tables = {name: file_digest(built / name) for name in (TENSORS_TABLE, SKIPPED_TABLE)}
        loaded = [name for name in _RECORDED_PACKAGES if name in sys.modules]
        Manifest(
            stage="weights",
            fingerprint=request.fingerprint,
            settings=asdict(options),
            versions={name: sys.modules[name].__version__ for name in loaded},
            summary={"tensors": len(contents.tensors), "skipped": len(contents.skipped)},
            inputs=inputs,
            outputs=digests.files | tables,
        ).write(built)
        result.install(built)
    for name in dropped:
        if not (out / name).exists():
            say(f"{out / name} is removed: it is of an earlier run, and no longer asked for.")
    _announce(f"{out}: {', '.join(digests.files)}", prepared, options)


def _to_file(request: ConvertRequest, out: Path) -> None:
    """One format, with no tables and no manifest."""
    options = request.options
    [form] = options.formats
    with (
        OwnedFolder(out.parent, "weights").scratch(scratch_name(out)) as built,
        _prepared(request, built) as prepared,
    ):
        file = built / out.name
        with writing(prepared.contents.tensors, {form: file}, options.protocol, hashed=False):
            require_new(out)
        file.rename(out)
    flush(out.parent)
    _announce(str(out), prepared, options)


def scratch_name(out: Path) -> str:
    """Each single file has its own, as other commands may be writing beside it."""
    return value_digest(out.name)[:16]


def require_new(out: Path) -> None:
    """A single file has no record, so it is never replaced."""
    if os.path.lexists(out):
        raise UserError(f"{out} exists already. Remove it, or name another file.")


def _to_arrays(request: ConvertRequest) -> dict[str, Array]:
    with tempfile.TemporaryDirectory() as scratch, _prepared(request, Path(scratch)) as prepared:
        source_path = prepared.ours.source.path
        if request.out:
            _require_no_input(request.out, [source_path, *prepared.ours.checkpoint.files])
        arrays = {tensor.name: _as_pickled(tensor) for tensor in prepared.contents.tensors}
    _say_remarks(source_path, prepared.contents)
    if request.out:
        tensors = [from_array(name, array) for name, array in arrays.items()]
        save_pickle(tensors, request.out, request.options.protocol)
    return arrays


def save_pickle(tensors: list[LazyTensor], path: Path, protocol: int) -> None:
    """For the Python API, which replaces a file as any library's `save` does."""
    with writing(tensors, {"pickle": path}, protocol, hashed=False):
        if path.exists():
            say(f"{path} exists already, and is replaced.")
    flush(path.parent)
    _say_remarks(path, CheckpointContents(tensors))


def _require_no_input(output: Path, inputs: list[Path]) -> None:
    if output.exists() and any(file.is_file() and output.samefile(file) for file in inputs):
        raise UserError(f"{output} is a file of the checkpoint itself. Name another output.")


def _as_pickled(tensor: LazyTensor) -> Array:
    values = tensor.whole()
    return values.astype(np.float32) if tensor.dtype in EXTENDED_FLOATS else values


@contextmanager
def _prepared(request: ConvertRequest, scratch: Path) -> Iterator[_Prepared]:
    options = request.options
    source, like = sources_of(request)
    with (
        source.opened() as checkpoint,
        open_checkpoint(checkpoint, options.reader, scratch) as contents,
    ):
        select(contents, options)
        unedited = contents.tensors
        contents.tensors = edited(unedited, options)
        prepared = _Prepared(contents, _Side(source, checkpoint))
        if like:
            with (
                like.opened() as target_checkpoint,
                open_checkpoint(target_checkpoint, options.reader, scratch) as theirs,
            ):
                if options.drop_optimizer or options.preset:
                    drop_optimizer(theirs)
                prepared.target = _Side(like, target_checkpoint)
                target = TargetWeights(
                    origin=prepared.target.origin,
                    tensors=theirs.tensors,
                    allow_missing=options.allow_missing,
                    in_config=request.fingerprint is not None,
                )
                prepared.verdict = require_like(target, unedited, contents.tensors)
        yield prepared


def _manifest_inputs(prepared: _Prepared) -> dict[str, Any]:
    source = prepared.ours.source
    inputs = {
        "source": {"path": source.origin(), "sha256": source.sha256()},
        "checkpoint": _described(prepared.ours),
    }
    if prepared.target:
        inputs["like"] = _described(prepared.target)
    return inputs


def _described(side: _Side) -> dict[str, Any]:
    """An index holds the checksum of every tensor, so it stands for the data shards too."""
    files = [file for file in side.checkpoint.files if not DATA_SHARD.fullmatch(file.name)]
    return {"path": side.origin, "sha256": {file.name: file_digest(file) for file in files}}


def _write_tables(
    out: Path, contents: CheckpointContents, formats: Sequence[Format], digests: Mapping[str, str]
) -> None:
    rows = []
    for tensor in contents.tensors:
        notes = "; ".join([*tensor.changes, *_format_notes(tensor, formats)])
        digest = digests[tensor.name]
        shape = list(tensor.shape)
        rows.append((tensor.name, tensor.dtype, shape, digest, tensor.source_name, notes))
    write_table(out / TENSORS_TABLE, ("name", "dtype", "shape", "sha256", "source", "notes"), rows)
    write_table(out / SKIPPED_TABLE, ("name", "reason"), sorted(contents.skipped.items()))


def _announce(result: str, prepared: _Prepared, options: ConvertOptions) -> None:
    tensors = prepared.contents.tensors
    size = byte_size(sum(tensor.nbytes for tensor in tensors))
    lines = [f"{result}: {counted(len(tensors), 'tensor')}, {size}, from {prepared.ours.origin}"]
    lines += _remarks(prepared.contents, options.formats)
    if options.protocol != ConvertOptions.protocol and "pickle" not in options.formats:
        lines.append("  `protocol` is not used, as no pickle is written")
    kinds = {side.checkpoint.kind for side in (prepared.ours, prepared.target) if side}
    if options.reader == "tensorflow" and kinds.isdisjoint({"bundle", "v1"}):
        lines.append("  `reader` is not used, as only TensorFlow's checkpoints have a choice")
    say(*lines, *prepared.verdict)


def _say_remarks(path: Path, contents: CheckpointContents) -> None:
    lines = _remarks(contents, ["pickle"])
    if lines:
        say(f"{path}:", *lines)


def _remarks(contents: CheckpointContents, formats: Sequence[Format]) -> list[str]:
    """A line for each way in which something was left out, or stored in another type."""
    groups = defaultdict(list)
    for name, reason in sorted(contents.skipped.items()):
        groups[f"skipped, {reason}"].append(name)
    for tensor in contents.tensors:
        for note in _format_notes(tensor, formats):
            groups[f"{tensor.dtype}, {note}"].append(tensor.name)
    return [f"  {len(names):,} {what}: {examples(names, 2)}" for what, names in groups.items()]


def _format_notes(tensor: LazyTensor, formats: Sequence[Format]) -> Iterator[str]:
    for form in formats:
        stored = stored_type(tensor.dtype, form)
        if stored is None:
            yield f"left out of {form}"
        elif stored != tensor.dtype:
            yield f"widened to {stored} in {form}"
