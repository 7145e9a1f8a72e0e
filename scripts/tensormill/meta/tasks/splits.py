"""From a task database to its three split files."""

import pickle
from pathlib import Path

import numpy as np

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import write_table
from tensormill.meta.names import NB201_PREFIX, NB201_TASK_LIST, split_file
from tensormill.meta.piece import FILES, Piece
from tensormill.meta.shuffle import Shares, split
from tensormill.meta.source_files import File, SourceFiles, only
from tensormill.meta.tasks.database import read_database
from tensormill.meta.tasks.table import Tasks
from tensormill.torchfile.writer import save


def split_database(
    found: SourceFiles,
    task_list: File | None,
    out: Path,
    role: str,
    shares: Shares,
    class_sizes: list[int] | None,
) -> None:
    """`class_sizes` are those of the set that the class ids count in, if it is configured."""
    file = _database_file(found, role)
    listed = task_list.path if task_list else file.path.with_name(NB201_TASK_LIST)
    database = read_database(file.path, file.origin, listed)
    tasks, name = database.tasks, Path(file.name).stem
    parts = split(len(tasks), shares, f"{file.origin} has {counted(len(tasks), 'record')}", 2)
    mean, std = tasks.rows(parts["train"]).spread(file.origin)
    if class_sizes is not None:
        _require_features(tasks, class_sizes, file.origin)

    files = {}
    for part, places in parts.items():
        files[path := split_file(role, name, part)] = counted(len(places), "task")
        try:
            save(out / FILES / path, tasks.rows(places).as_split_file(mean, std))
        except pickle.PicklingError:
            raise UserError(
                f"{file.origin}: a record's network is nested too deeply, or is not made of dicts, "
                "lists, numbers, text, tensors and igraph graphs. Save it as those."
            ) from None
    rows = sorted((i, part, row) for part, places in parts.items() for row, i in enumerate(places))
    write_table(out / FILES / role / "split.tsv", ("record", "part", "row"), rows)
    files[f"{role}/split.tsv"] = "where each record of the database went"

    counts = {str(part): len(places) for part, places in parts.items()}
    dealt = ", ".join(f"{count:,} {part}" for part, count in counts.items())
    lines = [f"{split_file(role, name, '*')}: {dealt}; accuracy {mean:.2f}, std {std:.2f}"]
    if database.left_out:
        lines.append(f"  fields that split files do not hold: {', '.join(database.left_out)}")
    if class_sizes is None:
        lines.append("  class ids not checked: `features` has no imgnet32")
    if max(tasks.acc) <= 1:
        lines.append("  no accuracy is above 1, though the loaders take them as percentages")
    inputs = {"path": file.origin, "sha256": file_digest(file.path)}
    if database.variant != "records" and listed.is_file():
        inputs["task_list_sha256"] = file_digest(listed)
    summary = {"database": name, "variant": database.variant, **counts, "mean": mean, "std": std}
    Piece(name=role, kind="tasks", files=files, lines=lines, summary=summary, inputs=inputs).write(
        out
    )


def _database_file(found: SourceFiles, role: str) -> File:
    if len(found.files) == 1:
        return found.files[0]
    if found.named(nb201 := f"{NB201_PREFIX}{role}.pt"):
        return found.one(nb201)
    candidates = [file for file in found.named("*.pt") if file.name != NB201_TASK_LIST]
    if not candidates:
        raise UserError(f"{found.origin} holds no .pt file. Name the task database.")
    return only(candidates, found.origin)


def _require_features(tasks: Tasks, class_sizes: list[int], origin: str) -> None:
    present = np.array([*class_sizes, 0]) > 0
    for place, ids in enumerate(tasks.classes):
        if len(missing := ids[~present[np.minimum(ids, len(class_sizes))]]):
            raise UserError(
                f"{origin}: record {place} uses class {missing[0]} (counting from 0), which has "
                f"no features: imgnet32 has images in {present.sum():,} of {len(class_sizes):,} "
                "classes. Give it the whole dataset, or remove the record."
            )
