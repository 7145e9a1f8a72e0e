"""Accounting for every entry of a checkpoint, in tables and in a few printed lines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.tables import write_table
from tensormill.weights.options import SKIPPED_TABLE, TENSORS_TABLE, Format
from tensormill.weights.tensor import Contents, Tensor
from tensormill.weights.writers.any_format import stored_type


def write_tables(
    out: Path, contents: Contents, formats: Sequence[Format], digests: Mapping[str, str]
) -> None:
    write_table(
        out / TENSORS_TABLE,
        ("name", "dtype", "shape", "sha256", "source", "notes"),
        (
            (
                *(one.name, one.dtype, list(one.shape), digests[one.name], one.source_name),
                "; ".join((*one.changes, *_format_notes(one, formats))),
            )
            for one in contents.tensors
        ),
    )
    write_table(out / SKIPPED_TABLE, ("name", "reason"), sorted(contents.skipped.items()))


def size_phrase(tensors: Sequence[Tensor]) -> str:
    return f"{counted(len(tensors), 'tensor')}, {byte_size(sum(one.nbytes for one in tensors))}"


def remarks(contents: Contents, formats: Sequence[Format]) -> list[str]:
    """A line for each way in which something was left out, or stored in another type."""
    groups = defaultdict(list)
    for name, reason in sorted(contents.skipped.items()):
        groups[f"skipped, {reason}"].append(name)
    for tensor in contents.tensors:
        for note in _format_notes(tensor, formats):
            groups[f"{tensor.dtype}, {note}"].append(tensor.name)
    return [f"  {len(names):,} {what}: {examples(names, 2)}" for what, names in groups.items()]


def _format_notes(tensor: Tensor, formats: Sequence[Format]) -> Iterator[str]:
    for form in formats:
        if (stored := stored_type(tensor.dtype, form)) != tensor.dtype:
            yield f"widened to {stored} in {form}" if stored else f"left out of {form}"
