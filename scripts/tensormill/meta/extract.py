"""Computing the features of one shard of a listing."""

import hashlib
import io
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tensormill.core.disk import require_room
from tensormill.core.errors import UnusableSampleError, UserError
from tensormill.core.ownership import work_folder
from tensormill.core.progress import Progress
from tensormill.core.records import read_records
from tensormill.image_io.decode import decode, read_image
from tensormill.image_io.limits import UnusableImageError
from tensormill.meta.records import (
    DIGESTS,
    IMAGES,
    PIXELS,
    ROWS,
    FeatureShard,
    RejectedImage,
    SetListing,
    StoredNetwork,
)
from tensormill.meta.requests import ExtractFeaturesRequest
from tensormill.sources.source_files import roots
from tensormill.sources.tree import FolderTree, SourceTree


def extract_features(request: ExtractFeaturesRequest) -> None:
    listing = SetListing.read(request.listing)
    stored = StoredNetwork.read(request.network)
    start = _shard_end(request, request.shard - 1, listing.count)
    stop = _shard_end(request, request.shard, listing.count)
    mean = request.mean or listing.mean or stored.mean
    std = request.std or listing.std or stored.std
    folders = roots(request.sources, request.inside)
    images = _InputImages(request.listing, folders, stored.size, request.max_pixels)
    task = f"{request.title} shard {request.shard}/{request.shards}"
    progress = Progress(task, "images", stop - start)

    with work_folder(request.out, request.fingerprint) as out:
        size = (stop - start) * stored.features * np.dtype(np.float32).itemsize
        require_room(out, size, f"Computing features of {request.title}")
        with (out / ROWS).open("wb") as file:
            if start < stop:  # an empty shard is spared torch's start
                for rows in _features(request, stored, images.between(start, stop), mean, std):
                    file.write(rows.data)
                    progress.advance(len(rows))
        (out / DIGESTS).write_bytes(images.digests)
        FeatureShard(
            start=start,
            stop=stop,
            rejects=images.rejects,
            mean=mean,
            std=std,
            device=request.device,
        ).write(out)


def _shard_end(request: ExtractFeaturesRequest, shard: int, count: int) -> int:
    """Shards divide between batches, so each batch is the same whatever their number."""
    batches = math.ceil(count / request.batch_size)
    return min(batches * shard // request.shards * request.batch_size, count)


def _features(
    request: ExtractFeaturesRequest,
    stored: StoredNetwork,
    images: Iterator[NDArray[np.uint8]],
    mean: list[float],
    std: list[float],
) -> Iterator[NDArray[np.float32]]:
    import torch

    from tensormill.meta.network import open_network

    network = open_network(request.network, stored.timm, stored.size, request.device)
    shift = torch.tensor(mean, device=request.device).view(3, 1, 1)
    scale = torch.tensor(std, device=request.device).view(3, 1, 1)
    while batch := list(islice(images, request.batch_size)):
        stacked = torch.from_numpy(np.ascontiguousarray(np.stack(batch)))
        try:
            with torch.inference_mode():
                pixels = stacked.to(request.device).permute(0, 3, 1, 2).float().div(255)
                rows = network((pixels - shift) / scale).flatten(1).cpu().numpy()
        except torch.OutOfMemoryError:
            raise UserError(
                f"{request.title}: the GPU ran out of memory. Lower `batch_size`."
            ) from None
        if not np.isfinite(rows).all():
            raise UserError(
                f"{request.title}: {stored.timm} gave features that are not finite. "
                "Check its weights, `mean` and `std`."
            )
        yield np.ascontiguousarray(rows, "<f4")


class _InputImages:
    """A listing's images at the network's input size, as [height, width, 3] arrays.

    An unusable image is recorded, and given as black.
    """

    def __init__(self, folder: Path, folders: Sequence[Path], size: int, max_pixels: int) -> None:
        self._folder = folder
        self._listing = SetListing.read(folder)
        self._trees = [FolderTree(root) for root in folders]
        self._size = size
        self._max_pixels = max_pixels
        self.rejects: list[tuple[int, str, str]] = []
        self.digests = bytearray()

    def between(self, start: int, stop: int) -> Iterator[NDArray[np.uint8]]:
        if self._listing.shape:
            return self._from_pixels(self._listing.shape, start, stop)
        return self._from_files(start, stop)

    def _from_pixels(self, shape: list[int], start: int, stop: int) -> Iterator[NDArray[np.uint8]]:
        size = math.prod(shape)
        _, height, width = shape
        fits = height == width == self._size
        with (self._folder / PIXELS).open("rb") as file:
            file.seek(start * size)
            for _ in range(start, stop):
                planes = np.frombuffer(file.read(size), np.uint8).reshape(shape)
                pixels = np.broadcast_to(planes, (3, height, width)).transpose(1, 2, 0)
                yield pixels if fits else self._resized(Image.fromarray(pixels))

    def _from_files(self, start: int, stop: int) -> Iterator[NDArray[np.uint8]]:
        for row, image in enumerate(read_records(self._folder / IMAGES, start, stop), start):
            try:
                yield self._decoded(self._trees[image["source"]], image["path"])
            except UnusableSampleError as error:
                self.rejects.append(RejectedImage(row, image["path"], str(error)))
                yield np.zeros((self._size, self._size, 3), np.uint8)

    def _decoded(self, tree: SourceTree, name: str) -> NDArray[np.uint8]:
        data = tree.read_sample(name, lambda file: read_image(file, self._max_pixels))
        image = decode(io.BytesIO(data), self._max_pixels).image
        banner = self._listing.banner
        if banner:
            if image.height <= banner:
                raise UnusableImageError(f"no higher than its {banner}-pixel banner")
            image = image.crop((0, 0, image.width, image.height - banner))
        self.digests += hashlib.sha256(data).digest()
        return self._resized(image)

    def _resized(self, image: Image.Image) -> NDArray[np.uint8]:
        """As torchvision's Resize((size, size)): squashed, not cropped."""
        return np.asarray(image.resize((self._size, self._size), Image.Resampling.BILINEAR))
