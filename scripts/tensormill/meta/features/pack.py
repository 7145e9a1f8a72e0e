"""Writing a set's bylabel.pt, from shards or from an existing file, a class at a time."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.core.records import read_json
from tensormill.core.tables import path_cell, write_table
from tensormill.meta.bylabel import read_bylabel, write_bylabel
from tensormill.meta.features.listing import Listing, read_labels, write_sizes
from tensormill.meta.features.shards import DIGESTS, MODEL, ROWS, Shard
from tensormill.meta.names import features_file
from tensormill.meta.piece import FILES, Piece
from tensormill.sources.source_files import File
from tensormill.torchfile.values import Tensor


def pack(
    listed: Path, model: Path, folders: Sequence[Path], out: Path, name: str, skip: bool
) -> None:
    listing, record = Listing.read(listed), read_json(model / MODEL)
    shards, width = [Shard.read(folder) for folder in folders], record["features"]
    rejects = [reject for shard in shards for reject in shard.rejects]
    members = _members(listing, read_labels(listed), rejects, skip)
    parts = [
        (shard, np.memmap(folder / ROWS, "<f4", "r", shape=(shard.stop - shard.start, width)))
        for folder, shard in zip(folders, shards, strict=True)
        if shard.start < shard.stop
    ]

    def rows(places: NDArray[np.intp]) -> NDArray[Any]:
        return np.concatenate(
            [found[places[(s.start <= places) & (places < s.stop)] - s.start] for s, found in parts]
        )

    classes = [Tensor.lazy((len(one), width), "<f4", partial(rows, one)) for one in members]
    files, lines, summary = _write(out, name, classes, listing.class_names)
    how = ", ".join(f"{key} {value}" for key, value in listing.choices.items())
    lines += [f"  {record['timm']} at {record['size']} px; {how}"]
    lines += [f"  {note}" for note in listing.notes]
    if rejects:
        table = f"{name}_rejects.tsv"
        cells = ((path_cell(path), reason) for _, path, reason in rejects)
        write_table(out / FILES / table, ("source", "reason"), cells)
        files[table] = "the images that were left out"
        lines.append(f"  {counted(len(rejects), 'unusable image')} left out (see {table})")

    inputs = dict(listing.inputs)
    if listing.shape is None:
        digests = b"".join((folder / DIGESTS).read_bytes() for folder in folders)
        inputs["images_sha256"] = hashlib.sha256(digests).hexdigest()
    inputs["model"] = {key: record[key] for key in ("timm", "size", "weights_sha256", "file")}
    used = {"mean": shards[0].mean, "std": shards[0].std, "device": shards[0].device}
    Piece(
        name=name,
        kind="features",
        files=files,
        lines=lines,
        summary=summary | {"rejected": len(rejects)} | listing.choices | used,
        inputs=inputs,
        versions=record["versions"],
        class_sizes=[len(one) for one in members],
    ).write(out)


def adopt(file: File, out: Path, name: str) -> None:
    """Check an existing file, and write it again as plain float32 in the zip format."""
    found, width = read_bylabel(file.path, file.origin, check=True)

    def rows(label: int) -> NDArray[Any]:
        tensor = found[label]
        values = tensor.array() if tensor else np.empty((0, width))
        if not np.isfinite(values).all():
            raise UserError(f"{file.origin}: class {label} has NaN or infinity. Make it again.")
        return values

    sizes = [tensor.shape[0] if tensor else 0 for tensor in found]
    classes = [Tensor.lazy((n, width), "<f4", partial(rows, i)) for i, n in enumerate(sizes)]
    files, lines, summary = _write(out, name, classes, [""] * len(classes))
    lines.append(f"  taken from {file.origin}; its model and class order are unknown")
    if any(tensor and tensor.storage.dtype != np.float32 for tensor in found):
        lines.append("  converted to float32")
    write_sizes(out, sizes)
    Piece(
        name=name,
        kind="features",
        files=files,
        lines=lines,
        summary=summary | {"format": "bylabel"},
        inputs={"sources": [{"path": file.origin, "sha256": file_digest(file.path)}]},
        class_sizes=sizes,
    ).write(out)


def _members(
    listing: Listing, labels: NDArray[np.int64], rejects: list[tuple[int, str, str]], skip: bool
) -> list[NDArray[np.intp]]:
    """The places of each class's usable images, in the listing's order."""
    culprits = [f"{path}: {reason}" for _, path, reason in rejects]
    if rejects and not skip:
        raise UserError(
            f"{listing.origin}: {len(rejects):,} of {counted(listing.count, 'image')} cannot be "
            "used. Replace them, or set `on_error` to skip to leave them out:",
            culprits,
        )
    kept = np.delete(np.arange(listing.count), [place for place, _, _ in rejects])
    if len(emptied := np.setdiff1d(labels, labels[kept])):
        name = listing.class_names[emptied[0]]
        raise UserError(
            f"{listing.origin}: no image of {name} can be used. Replace them:", culprits
        )
    sizes = np.bincount(labels[kept], minlength=len(listing.class_names))
    return np.split(kept[np.argsort(labels[kept], kind="stable")], np.cumsum(sizes)[:-1])


def _write(
    out: Path, name: str, classes: list[Tensor], class_names: list[str]
) -> tuple[dict[str, str], list[str], dict[str, Any]]:
    sizes, width = [tensor.shape[0] for tensor in classes], classes[0].shape[1]
    features, table = features_file(name), f"{name}_classes.tsv"
    write_bylabel(out / FILES / features, classes)
    rows = zip(range(len(sizes)), class_names, sizes, strict=True)
    write_table(out / FILES / table, ("label", "name", "samples"), rows)
    held = (
        f"{counted(sum(sizes), 'image')} in {counted(len(sizes), 'class', 'classes')}, "
        f"{width} features each"
    )
    lines = [f"{features}: {held}"]
    if empty := [str(label) for label, size in enumerate(sizes) if not size]:
        lines.append(f"  no images in {counted(len(empty), 'class', 'classes')}: {examples(empty)}")
    summary = {"images": sum(sizes), "classes": len(sizes), "features": width}
    return {features: held, table: "each class's name and size"}, lines, summary
