"""What the tasks that compare images or clips by their embeddings share."""

from collections.abc import Sequence

from tensormill.core.errors import UserError
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.vectors import Embedding
from tensormill.scoring.lazy import Array, Image, Picture, drawing, np
from tensormill.scoring.outputs import BadResultError
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import (
    Decoded,
    Task,
)
from tensormill.scoring.tasks.clip_windows import WindowJoiner

_GAP = 8  # pixels between two pictures


class EmbeddingTask(Task):
    heads = (Embedding,)
    model_needs = ModelNeeds(
        batch=32, timm_output="features", outputs=("pooler_output",), is_backbone=True
    )
    is_heavy = False
    takes_mirrored = True

    class Options(Task.Options):
        mirror: bool | None = None
        """Add each mirrored copy's embedding to its image's. By default, if the export has them."""

    options: Options

    def load_truth(self) -> Expected:
        has_copies = self.export.is_mirrored
        if self.export.has_views and "python" in self.export.provided:
            if self.options.mirror is not None:
                raise UserError(
                    f"`mirror` cannot tell which of your function's views in {self.export.folder} "
                    "are mirrored. Leave it out, and return only the views that you want averaged."
                )
            self.notes.append("the embeddings of each sample's views are averaged")
        if self.options.mirror and not has_copies:
            raise UserError(
                f"`mirror` needs a mirrored copy of each image, and {self.export.folder} has none. "
                "Add `mirror: true` to its recipe, and run the model on the new export."
            )
        self._skips_copies = has_copies and self.options.mirror is False
        self.record(mirror=has_copies and not self._skips_copies)
        if has_copies:
            use = "left out" if self._skips_copies else "added to those of the images"
            self.notes.append(f"the embeddings of the mirrored copies are {use}")
        self._joined = WindowJoiner(self.export)
        self._vectors: dict[int, Array] = {}
        return Expected(inputs=self.input_kind)

    def add(self, index: int, decoded: Decoded) -> None:
        vector = self._joined(index, decoded[:1] if self._skips_copies else decoded)
        first = next(iter(self._vectors.values()), vector)
        if len(vector) != len(first):
            raise BadResultError(f"wrong size, {len(vector):,} values and not {len(first):,}")
        self._vectors[index] = vector

    def _matrix(self, indexes: Sequence[int], normalize: bool) -> Array:
        rows = np.array([self._vectors[index] for index in indexes], np.float64)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows / np.maximum(lengths, 1e-12) if normalize else rows

    def _beside(self, left: Picture, index: int) -> Picture:
        """With another image on its right."""
        assert self.view is not None
        right = drawing.seen_image(self.view, index)
        size = left.width + _GAP + right.width, max(left.height, right.height)
        both = Image.new("RGB", size, "grey")
        both.paste(left)
        both.paste(right, (left.width + _GAP, 0))
        return both
