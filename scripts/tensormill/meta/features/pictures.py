"""A listing's images as bytes of the network's input size."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tensormill.core.errors import UnusableSampleError
from tensormill.core.records import read_records
from tensormill.image_io.decode import decode, read_image
from tensormill.image_io.limits import UnusableImageError
from tensormill.meta.features.listing import IMAGES, PIXELS, Listing
from tensormill.sources.tree import FolderTree, SourceTree


class Pictures:
    """Gives [height, width, 3] arrays. An unusable image is recorded, and given as black."""

    def __init__(self, folder: Path, roots: Sequence[Path], size: int, max_pixels: int) -> None:
        self._folder = folder
        self._listing = Listing.read(folder)
        self._trees = [FolderTree(root) for root in roots]
        self._size = size
        self._max_pixels = max_pixels
        self.rejects: list[tuple[int, str, str]] = []
        self.digests = bytearray()

    def between(self, start: int, stop: int) -> Iterator[NDArray[np.uint8]]:
        if shape := self._listing.shape:
            return self._from_pixels(shape, start, stop)
        return self._from_files(start, stop)

    def _from_pixels(self, shape: list[int], start: int, stop: int) -> Iterator[NDArray[np.uint8]]:
        size = int(np.prod(shape))
        with (self._folder / PIXELS).open("rb") as file:
            file.seek(start * size)
            for _ in range(start, stop):
                planes = np.frombuffer(file.read(size), np.uint8).reshape(shape)
                pixels = np.broadcast_to(planes, (3, *shape[1:])).transpose(1, 2, 0)
                fits = shape[1:] == [self._size] * 2
                yield pixels if fits else self._resized(Image.fromarray(pixels))

    def _from_files(self, start: int, stop: int) -> Iterator[NDArray[np.uint8]]:
        for place, image in enumerate(read_records(self._folder / IMAGES, start, stop), start):
            try:
                yield self._decoded(self._trees[image["place"]], image["path"])
            except UnusableSampleError as error:
                self.rejects.append((place, image["path"], str(error)))
                yield np.zeros((self._size, self._size, 3), np.uint8)

    def _decoded(self, tree: SourceTree, name: str) -> NDArray[np.uint8]:
        data = tree.read_sample(name, lambda file: read_image(file, self._max_pixels))
        image = decode(io.BytesIO(data), self._max_pixels).image
        if banner := self._listing.banner:
            if image.height <= banner:
                raise UnusableImageError(f"no higher than its {banner}-pixel banner")
            image = image.crop((0, 0, image.width, image.height - banner))
        self.digests += hashlib.sha256(data).digest()
        return self._resized(image)

    def _resized(self, image: Image.Image) -> NDArray[np.uint8]:
        """As torchvision's Resize((size, size)): squashed, not cropped."""
        return np.asarray(image.resize((self._size, self._size), Image.Resampling.BILINEAR))
