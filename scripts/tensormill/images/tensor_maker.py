"""Getting samples' tensors: by checking the earlier ones, or else by decoding the images."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.bulk_writer import BulkWriter
from tensormill.core.file_states import exact_state
from tensormill.images.outcomes import Outcome, Tensor
from tensormill.images.tasks import Task
from tensormill.pictures.image_file import read_image
from tensormill.pictures.limits import UnusableImageError
from tensormill.recipes.apply import Method, Picture, Prepared
from tensormill.recipes.steps import Recipe


@dataclass(frozen=True)
class Workplace:
    """What one target's tensors are made by, and where."""

    recipe: Recipe
    earlier: Path
    new: Path


class TensorMaker:
    def __init__(self, root: Path, places: Mapping[str, Workplace], max_pixels: int) -> None:
        self._root, self._places, self._max_pixels = str(root), places, max_pixels
        self._methods = {name: Method(place.recipe, max_pixels) for name, place in places.items()}
        self._new = {name: str(place.new) for name, place in places.items()}
        self._writer = BulkWriter()

    def outcomes(self, tasks: Iterable[Task]) -> list[tuple[str, Outcome]]:
        """One for each target that each task names. An unusable image is recorded, not raised."""
        with self._writer:
            found = [pair for task in tasks for pair in self._outcomes_of(task)]
        for name, outcome in found:
            if "tensor" in outcome and "tensor_state" not in outcome:
                outcome["tensor_state"] = exact_state(self._path(name, outcome))
        return found

    def _outcomes_of(self, task: Task) -> Iterator[tuple[str, Outcome]]:
        source, stem = task["source"], task["stem"]
        try:
            data, state = read_image(f"{self._root}/{source}", self._max_pixels)
        except UnusableImageError as error:
            for name in task["earlier"]:
                yield name, Outcome(source=source, stem=stem, rejected=str(error))
            return
        digest = hashlib.sha256(data).hexdigest()
        missing = {}
        for name, earlier in task["earlier"].items():
            outcome = Outcome(source=source, stem=stem, source_state=state)
            if earlier and (reused := self._reused(name, earlier, digest, outcome)):
                yield name, reused
            else:
                missing[name] = outcome
        picture = Picture(data, [self._methods[name] for name in missing], self._max_pixels)
        for name, outcome in missing.items():
            try:
                made = picture.through(self._methods[name])
            except UnusableImageError as error:
                yield name, Outcome(source=source, stem=stem, rejected=str(error))
            else:
                outcome["tensor"] = _described(made, digest)
                self._writer.write(self._path(name, outcome), made.tensor.data)
                yield name, outcome

    def _reused(
        self, name: str, earlier: Outcome, source_digest: str, outcome: Outcome
    ) -> Outcome | None:
        tensor = earlier.get("tensor")
        if not (tensor and tensor["source_sha256"] == source_digest):
            return None
        path = self._places[name].earlier / f"{earlier['stem']}.bin"
        state, renamed = exact_state(str(path)), earlier["stem"] != outcome["stem"]
        if renamed or state != earlier["tensor_state"]:
            data = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
            if hashlib.sha256(data).hexdigest() != tensor["sha256"]:
                return None
            if renamed:
                self._writer.write(self._path(name, outcome), memoryview(data))
                return {**outcome, "tensor": tensor}
        return {**outcome, "tensor": tensor, "tensor_state": state}

    def _path(self, name: str, outcome: Outcome) -> str:
        return f"{self._new[name]}/{outcome['stem']}.bin"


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
