"""Getting samples' tensors: by checking the earlier ones, or else by decoding the images."""

import hashlib
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.bulk_writer import BulkWriter
from tensormill.core.file_states import exact_state, exact_state_of
from tensormill.images.outcomes import Outcome, Tensor
from tensormill.images.tasks import Task
from tensormill.pictures.decode import read_header
from tensormill.pictures.limits import UnusableImageError
from tensormill.recipes.apply import Picture, Prepared
from tensormill.recipes.steps import Recipe

_READ_UNSEEN_BYTES = 50 * 10**6


@dataclass(frozen=True)
class Workplace:
    """What one target's tensors are made by, and where."""

    recipe: Recipe
    earlier: Path
    new: Path


class TensorMaker:
    def __init__(self, root: Path, places: Mapping[str, Workplace], max_pixels: int) -> None:
        self._root, self._places, self._max_pixels = root, places, max_pixels
        self._writer = BulkWriter()

    def outcomes(self, task: Task) -> dict[str, Outcome]:
        """One for each target that the task names. An unusable image is recorded, not raised."""
        source, stem, places = task["source"], task["stem"], self._places
        try:
            data, state = _read(f"{self._root}/{source}", self._max_pixels)
        except UnusableImageError as error:
            rejected = Outcome(source=source, stem=stem, rejected=str(error))
            return dict.fromkeys(task["earlier"], rejected)
        digest = hashlib.sha256(data).hexdigest()
        found = {
            name: self._reused(earlier, digest, stem, places[name])
            for name, earlier in task["earlier"].items()
        }
        recipes = [places[name].recipe for name, reused in found.items() if not reused]
        picture = Picture(data, recipes, self._max_pixels)
        outcomes = {}
        for name, reused in found.items():
            outcome = outcomes[name] = Outcome(source=source, stem=stem)
            try:
                tensor = reused or self._made(picture, digest, stem, places[name])
            except UnusableImageError as error:
                outcome["rejected"] = str(error)
            else:
                outcome["source_state"], (outcome["tensor"], outcome["tensor_state"]) = (
                    state,
                    tensor,
                )
        return outcomes

    def _reused(
        self, earlier: Outcome | None, source_digest: str, stem: str, place: Workplace
    ) -> tuple[Tensor, str | None] | None:
        tensor = earlier.get("tensor") if earlier else None
        if not (earlier and tensor and tensor["source_sha256"] == source_digest):
            return None
        path = place.earlier / f"{earlier['stem']}.bin"
        state, renamed = exact_state(str(path)), earlier["stem"] != stem
        if renamed or state != earlier["tensor_state"]:
            data = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
            if hashlib.sha256(data).hexdigest() != tensor["sha256"]:
                return None
            if renamed:
                state = self._write(place, stem, memoryview(data))
        return tensor, state

    def _made(
        self, picture: Picture, source_digest: str, stem: str, place: Workplace
    ) -> tuple[Tensor, str | None]:
        made = picture.through(place.recipe)
        return _described(made, source_digest), self._write(place, stem, made.tensor.data)

    def _write(self, place: Workplace, stem: str, data: memoryview) -> str | None:
        path = f"{place.new}/{stem}.bin"
        self._writer.write(path, data)
        return exact_state(path)


def _read(path: str, max_pixels: int) -> tuple[bytes, str]:
    """The state is taken first, so that an edit during the read shows in the next run."""
    try:
        status = os.stat(path) if os.path.exists(path) else None
        if status is None or not stat.S_ISREG(status.st_mode):
            raise UnusableImageError("a broken link, or not a regular file")
        with open(path, "rb", buffering=0) as file:
            if status.st_size > _READ_UNSEEN_BYTES:
                read_header(file, max_pixels)
                file.seek(0)
            return file.read(), exact_state_of(status)
    except OSError as error:
        raise UnusableImageError(f"cannot be read ({error.strerror})") from None


def _described(made: Prepared, source_digest: str) -> Tensor:
    placed = made.placement
    return Tensor(
        sha256=hashlib.sha256(made.tensor.data).hexdigest(),
        size=made.size,
        placement=(placed.top, placed.left, placed.height, placed.width),
        source_sha256=source_digest,
        source_format=made.decoded.format,
        source_size=made.decoded_size,
        upright_size=made.decoded.upright_size[::-1],
        notes=made.decoded.notes,
    )
