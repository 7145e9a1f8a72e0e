"""Turning one shard of a dataset into .bin files."""

import hashlib
import platform
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

import numpy as np
from PIL import __version__ as pillow_version
from PIL import features

from tensormill.core.atomic import plain_file_opener
from tensormill.core.progress import Progress
from tensormill.core.records import read_json, write_json, write_records
from tensormill.images.listing import Listing
from tensormill.images.outcomes import OUTCOMES, TENSORS, Outcome, Tensor
from tensormill.images.prepare import RECIPE, read_recipe
from tensormill.pictures.limits import UnusableImageError
from tensormill.recipes.apply import apply
from tensormill.recipes.steps import Recipe, uses_opencv


def export_shard(
    root: Path,
    listing: Listing,
    prepared: Path,
    out: Path,
    *,
    name: str,
    shard: int,
    shards: int,
    max_pixels: int,
) -> None:
    """Export the `shard`th of `shards` runs of samples, counting from 1.

    An unusable image is recorded and not raised, so that one run can list all of them.
    """
    recipe = read_recipe(prepared)
    start, stop = (listing.count * place // shards for place in (shard - 1, shard))
    progress = Progress(f"{name} shard {shard}/{shards}", "images", stop - start)
    (out / TENSORS).mkdir(parents=True)

    def outcomes() -> Iterator[Outcome]:
        for sample in listing.samples(start, stop):
            outcome = Outcome(source=sample["source"], stem=sample["stem"])
            target = out / TENSORS / f"{sample['stem']}.bin"
            try:
                outcome["tensor"] = _export(root / sample["source"], target, recipe, max_pixels)
            except UnusableImageError as error:
                outcome["rejected"] = str(error)
            yield outcome
            progress.advance()

    write_records(out / OUTCOMES, outcomes())
    record = read_json(prepared / RECIPE)
    write_json(out / RECIPE, record | {"versions": _versions(recipe) | record["versions"]})


def _export(source: Path, target: Path, recipe: Recipe, max_pixels: int) -> Tensor:
    try:
        if not source.is_file():
            raise UnusableImageError("a broken link, or not a regular file")
        with source.open("rb") as file:
            made = apply(recipe, file, max_pixels)
            file.seek(0)
            source_digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UnusableImageError(f"cannot be read ({error.strerror})") from None
    with open(target, "xb", opener=plain_file_opener) as file:
        file.write(made.tensor.data)
    return Tensor(
        sha256=hashlib.sha256(made.tensor.data).hexdigest(),
        size=made.size,
        placement=astuple(made.placement),
        source_sha256=source_digest,
        source_format=made.decoded.format,
        source_size=made.decoded_size,
        upright_size=made.decoded.upright_size[::-1],
        notes=made.decoded.notes,
    )


def _versions(recipe: Recipe) -> dict[str, str]:
    versions = {
        "python": platform.python_version(),
        "numpy": np.__version__,
        "pillow": pillow_version,
        "libjpeg-turbo": features.version("libjpeg_turbo") or "none",
    }
    if uses_opencv(recipe):
        from tensormill.recipes import opencv

        versions["opencv"] = opencv.VERSION
    return versions
