"""`<set>bylabel.pt`: a dict from class number to a list of one float32 [images, features].

It is written a class at a time, from the shards of a set or from an existing file.
"""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.ownership import OwnedFolder, work_folder
from tensormill.core.phrases import counted, examples
from tensormill.core.tables import path_cell, write_table
from tensormill.meta.names import MAX_CLASSES, features_file
from tensormill.meta.records import (
    DIGESTS,
    FILES,
    ROWS,
    FeatureShard,
    Piece,
    RejectedImage,
    SetListing,
    StoredNetwork,
    read_labels,
    write_sizes,
)
from tensormill.meta.requests import AdoptFeaturesRequest, PackFeaturesRequest
from tensormill.sources.source_files import find
from tensormill.torchfile.reader import load
from tensormill.torchfile.values import Tensor
from tensormill.torchfile.writer import save


def write_bylabel(path: Path, classes: Sequence[Tensor]) -> None:
    save(path, {label: [tensor] for label, tensor in enumerate(classes)})


def read_bylabel(
    path: Path, origin: str, *, check: bool = False
) -> tuple[list[Tensor | None], int]:
    """Each class's [images, width] tensor, or None where it has no images; and the width."""
    content = load(path, origin, check=check)
    by_label = dict(enumerate(content)) if isinstance(content, list) else content
    if not isinstance(by_label, dict) or not all(
        type(label) is int and 0 <= label < MAX_CLASSES for label in by_label
    ):
        raise _not_features(origin, f"it is not a dict of class numbers below {MAX_CLASSES:,}")
    classes = []
    for label in range(max(by_label, default=-1) + 1):
        try:
            classes.append(_matrix(by_label.get(label, [])))
        except ValueError as error:
            raise _not_features(origin, f"class {label} {error}") from None
    widths = sorted({tensor.shape[1] for tensor in classes if tensor})
    if not widths:
        raise _not_features(origin, "it is empty")
    if len(widths) > 1:
        raise _not_features(origin, f"its classes have {widths[0]} to {widths[-1]} features")
    return classes, widths[0]


def _matrix(value: Any) -> Tensor | None:
    if isinstance(value, list | tuple) and len(value) <= 1:
        if not value:  # as MetaD2A's own script leaves its last nine classes
            return None
        value = value[0]
    if not isinstance(value, Tensor) or value.storage.dtype.kind != "f":
        raise ValueError("is not a list of one float tensor")
    array = value.array()
    if array.ndim not in (1, 2):
        raise ValueError(f"has shape {list(array.shape)}, not [images, features]")
    if array.ndim == 1:  # that script squeezes a class of one image
        value = Tensor(value.storage, value.offset, (1, len(array)), (len(array), *value.strides))
    return value if array.size else None


def _not_features(origin: str, cause: str) -> UserError:
    return UserError(
        f"{origin} is not a bylabel.pt feature file: {cause}. "
        "Name the right file, or make it again from the raw data."
    )


def pack_features(request: PackFeaturesRequest) -> None:
    """Sort the rows of a set's shards by class."""
    with work_folder(request.out, request.fingerprint) as out:
        _pack(request, out)
    for folder in request.shard_folders():  # temporary, but Snakemake knows only their receipts
        OwnedFolder(folder).clear()


def _pack(request: PackFeaturesRequest, out: Path) -> None:
    listing = SetListing.read(request.listing)
    network = StoredNetwork.read(request.network)
    shards = {folder: FeatureShard.read(folder) for folder in request.shard_folders()}
    rejects = [RejectedImage(*reject) for shard in shards.values() for reject in shard.rejects]
    if rejects and request.on_error != "skip":
        raise UserError(
            f"{listing.origin}: {len(rejects):,} of {counted(listing.count, 'image')} cannot be "
            "used. Replace them, or set `on_error` to skip to leave them out:",
            [f"{reject.path}: {reject.reason}" for reject in rejects],
        )
    rows_by_class = _rows_by_class(listing, read_labels(request.listing), rejects)
    classes = _lazy_classes(shards, rows_by_class, network.features)
    piece = _write_set(out, request.name, classes, listing.class_names)

    choices = ", ".join(f"{key} {value}" for key, value in listing.choices.items())
    piece.lines.append(f"  {network.timm} at {network.size} px; {choices}")
    piece.lines.extend(f"  {note}" for note in listing.notes)
    if rejects:
        table = f"{request.name}_rejects.tsv"
        cells = ((path_cell(reject.path), reject.reason) for reject in rejects)
        write_table(out / FILES / table, ("source", "reason"), cells)
        piece.files[table] = "the images that were left out"
        piece.lines.append(f"  {counted(len(rejects), 'unusable image')} left out (see {table})")

    first = next(iter(shards.values()))
    piece.summary.update(rejected=len(rejects), **listing.choices)
    piece.summary.update(mean=first.mean, std=first.std, device=first.device)
    piece.inputs.update(listing.inputs)
    if listing.shape is None:
        digests = b"".join((folder / DIGESTS).read_bytes() for folder in shards)
        piece.inputs["images_sha256"] = hashlib.sha256(digests).hexdigest()
    piece.inputs["model"] = {
        "timm": network.timm,
        "size": network.size,
        "weights_sha256": network.weights_sha256,
        "file": network.file,
    }
    piece.versions.update(network.versions)
    piece.write(out)


def _lazy_classes(
    shards: dict[Path, FeatureShard], rows_by_class: list[NDArray[np.intp]], width: int
) -> list[Tensor]:
    """Each class's features, which are gathered from the shards only as they are written."""
    mapped = [
        (shard, np.memmap(folder / ROWS, "<f4", "r", shape=(shard.stop - shard.start, width)))
        for folder, shard in shards.items()
        if shard.start < shard.stop
    ]

    def gather(rows: NDArray[np.intp]) -> NDArray[Any]:
        parts = []
        for shard, features in mapped:
            in_shard = rows[(shard.start <= rows) & (rows < shard.stop)]
            parts.append(features[in_shard - shard.start])
        return np.concatenate(parts)

    return [Tensor.lazy((len(rows), width), "<f4", partial(gather, rows)) for rows in rows_by_class]


def adopt_features(request: AdoptFeaturesRequest) -> None:
    """Check an existing file, and write it again as plain float32 in the zip format."""
    file = find([request.source], [request.inside], request.max_entries).one("*")
    found, width = read_bylabel(file.path, file.origin, check=True)

    def rows(label: int) -> NDArray[Any]:
        tensor = found[label]
        values = tensor.array() if tensor else np.empty((0, width))
        with np.errstate(over="ignore"):  # too large a float64 becomes an infinity
            values = values.astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise UserError(f"{file.origin}: class {label} has NaN or infinity. Make it again.")
        return values

    sizes = [tensor.shape[0] if tensor else 0 for tensor in found]
    classes = [
        Tensor.lazy((size, width), "<f4", partial(rows, label)) for label, size in enumerate(sizes)
    ]
    with work_folder(request.out, request.fingerprint) as out:
        piece = _write_set(out, request.name, classes, [""] * len(classes))
        piece.lines.append(f"  taken from {file.origin}; its model and class order are unknown")
        if any(tensor and tensor.storage.dtype != np.float32 for tensor in found):
            piece.lines.append("  converted to float32")
        piece.summary["format"] = "bylabel"
        piece.inputs["sources"] = [{"path": file.origin, "sha256": file_digest(file.path)}]
        piece.write(out)
        write_sizes(out, sizes)


def _rows_by_class(
    listing: SetListing, labels: NDArray[np.int64], rejects: list[RejectedImage]
) -> list[NDArray[np.intp]]:
    """The rows of each class's usable images, in the listing's order."""
    kept = np.delete(np.arange(listing.count), [reject.row for reject in rejects])
    emptied = np.setdiff1d(labels, labels[kept])
    if len(emptied):
        name = listing.class_names[emptied[0]]
        raise UserError(
            f"{listing.origin}: no image of {name} can be used. Replace them:",
            [f"{reject.path}: {reject.reason}" for reject in rejects],
        )
    sizes = np.bincount(labels[kept], minlength=len(listing.class_names))
    return np.split(kept[np.argsort(labels[kept], kind="stable")], np.cumsum(sizes)[:-1])


def _write_set(out: Path, name: str, classes: list[Tensor], class_names: list[str]) -> Piece:
    """Write the features and the table of classes. The caller adds to the piece, and writes it."""
    sizes = [tensor.shape[0] for tensor in classes]
    width = classes[0].shape[1]
    features = features_file(name)
    write_bylabel(out / FILES / features, classes)
    table = f"{name}_classes.tsv"
    rows = zip(range(len(sizes)), class_names, sizes, strict=True)
    write_table(out / FILES / table, ("label", "name", "samples"), rows)
    held = (
        f"{counted(sum(sizes), 'image')} in {counted(len(sizes), 'class', 'classes')}, "
        f"{width} features each"
    )
    lines = [f"{features}: {held}"]
    empty = [str(label) for label, size in enumerate(sizes) if not size]
    if empty:
        lines.append(f"  no images in {counted(len(empty), 'class', 'classes')}: {examples(empty)}")
    return Piece(
        name=name,
        kind="features",
        files={features: held, table: "each class's name and size"},
        lines=lines,
        summary={"images": sum(sizes), "classes": len(sizes), "features": width},
        inputs={},
        class_sizes=sizes,
    )
