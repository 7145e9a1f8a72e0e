"""Computing the features of one shard of a listing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.core.records import read_json
from tensormill.meta.features.listing import Listing
from tensormill.meta.features.pictures import Pictures
from tensormill.meta.features.shards import DIGESTS, MODEL, ROWS, Shard


@dataclass(frozen=True, kw_only=True)
class Extraction:
    name: str
    shard: int  # from 1
    shards: int
    batch_size: int
    device: str
    max_pixels: int
    mean: list[float] | None = None
    std: list[float] | None = None


def extract(listed: Path, roots: Sequence[Path], model: Path, out: Path, how: Extraction) -> None:
    """Shards divide between batches, so each batch is the same whatever their number."""
    listing, record = Listing.read(listed), read_json(model / MODEL)
    batches = math.ceil(listing.count / how.batch_size)
    start, stop = (
        min(batches * place // how.shards * how.batch_size, listing.count)
        for place in (how.shard - 1, how.shard)
    )
    mean, std = how.mean or listing.mean or record["mean"], how.std or listing.std or record["std"]
    pictures = Pictures(listed, roots, record["size"], how.max_pixels)
    progress = Progress(f"{how.name} shard {how.shard}/{how.shards}", "images", stop - start)

    out.mkdir(parents=True, exist_ok=True)
    require_room(out, (stop - start) * record["features"] * 4, f"Computing features of {how.name}")
    with (out / ROWS).open("wb") as file:
        if start < stop:  # an empty shard is spared torch's start
            for rows in _features(pictures.between(start, stop), model, record, mean, std, how):
                file.write(rows.data)
                progress.advance(len(rows))
    (out / DIGESTS).write_bytes(pictures.digests)
    Shard(start, stop, pictures.rejects, mean, std, how.device).write(out)


def _features(
    images: Iterator[NDArray[np.uint8]],
    model: Path,
    record: dict[str, Any],
    mean: list[float],
    std: list[float],
    how: Extraction,
) -> Iterator[NDArray[np.float32]]:
    import torch

    from tensormill.meta.features.network import open_network

    network = open_network(model, record["timm"], record["size"], how.device)
    shift, scale = (torch.tensor(v, device=how.device).view(3, 1, 1) for v in (mean, std))
    while batch := list(islice(images, how.batch_size)):
        stacked = torch.from_numpy(np.ascontiguousarray(np.stack(batch)))
        try:
            with torch.inference_mode():
                pixels = stacked.to(how.device).permute(0, 3, 1, 2).float().div(255)
                rows = network((pixels - shift) / scale).flatten(1).cpu().numpy()
        except torch.OutOfMemoryError:
            raise UserError(f"{how.name}: the GPU ran out of memory. Lower `batch_size`.") from None
        if not np.isfinite(rows).all():
            raise UserError(
                f"{how.name}: {record['timm']} gave features that are not finite. "
                "Check its weights, `mean` and `std`."
            )
        yield np.ascontiguousarray(rows, "<f4")
