"""Reading a raw dataset into a listing."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.core.records import write_records
from tensormill.meta.bylabel import MOST_CLASSES
from tensormill.meta.features.listing import IMAGES, LABELS, PIXELS, Listing, write_sizes
from tensormill.meta.raw.class_map import read_class_map
from tensormill.meta.raw.formats import FORMATS, STATISTICS, detect
from tensormill.packed.raw_set import Batch, Choices
from tensormill.sources.source_files import File, SourceFiles

# MetaD2A's files of these names hold the 30 manufacturers; aircraft100 holds the variants.
_MANUFACTURER_SETS = ("aircraft", "aircraft30")


def scan(
    found: SourceFiles,
    out: Path,
    name: str,
    choices: Choices,
    kind: str | None = None,
    class_order: str | None = None,
    class_map: File | None = None,
) -> None:
    kind = kind or detect(found, name)
    if kind == "aircraft" and name in _MANUFACTURER_SETS:
        choices = replace(choices, level=choices.level or "manufacturer")
    if kind != "imagenet32" and (class_order or class_map):
        raise _misplaced("`class_order` and `class_map` are for imagenet32", found, kind)
    wordnet_ids = read_class_map(class_map) if class_map else []
    raw = FORMATS[kind].read(found, choices)
    mean, std = STATISTICS.get(kind, (None, None))
    if choices.level and not raw.level:
        raise _misplaced("`level` is for cifar100 and aircraft", found, kind)

    out.mkdir(parents=True, exist_ok=True)
    inputs: dict[str, Any] = {"sources": found.inputs}
    if raw.images:
        shape, labels = None, np.array([label for _, label in raw.images], np.int64)
        write_records(out / IMAGES, ({"place": f.place, "path": f.inside} for f, _ in raw.images))
    else:
        shape, labels, inputs["pixels_sha256"] = _write_pixels(raw.batches, out, name)
    if not len(labels):
        raise UserError(f"{found.origin} holds no images. Download it again.")

    names, resolved = list(raw.class_names or wordnet_ids), {"format": kind, "part": choices.part}
    resolved |= {"level": raw.level} if raw.level else {}
    if kind == "imagenet32":
        resolved["class_order"] = class_order or "devkit"
    if class_map:
        inputs["class_map_sha256"] = file_digest(class_map.path)
    if class_order == "wordnet":
        labels, names = np.argsort(np.argsort(wordnet_ids))[labels], sorted(wordnet_ids)
    sizes = np.bincount(labels, minlength=len(names)).tolist()
    if len(sizes) > MOST_CLASSES:
        raise UserError(f"{found.origin} has over {MOST_CLASSES:,} classes. Name a part of it.")

    np.save(out / LABELS, labels)
    write_sizes(out, sizes)
    Listing(
        origin=found.origin,
        count=len(labels),
        shape=shape,
        banner=raw.banner,
        class_names=names + [""] * (len(sizes) - len(names)),
        mean=mean,
        std=std,
        choices=resolved,
        inputs=inputs | {"labels_sha256": hashlib.sha256(labels.astype("<i8").data).hexdigest()},
        notes=raw.notes,
    ).write(out)


def _write_pixels(
    batches: Iterable[Batch], out: Path, name: str
) -> tuple[list[int], NDArray[np.int64], str]:
    """One flat file, which every shard can map and read its own part of."""
    shape: list[int] = []
    labels, digest = [], hashlib.sha256()
    progress = Progress(f"read {name}", "images")
    with (out / PIXELS).open("wb") as file:
        for batch in batches:
            require_room(out, batch.pixels.nbytes, f"Reading {batch.file.origin}")
            pixels = np.ascontiguousarray(batch.pixels).data
            file.write(pixels)
            digest.update(pixels)
            shape = list(batch.pixels.shape[1:])
            labels.append(batch.labels)
            progress.advance(len(batch.labels))
    return shape, np.concatenate(labels), digest.hexdigest()


def _misplaced(rule: str, found: SourceFiles, kind: str) -> UserError:
    return UserError(f"{rule}, but {found.origin} is read as {kind}. Remove that setting.")
