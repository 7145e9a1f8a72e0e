"""The few samples that explanations are tried on."""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tensormill.exports.result import Sample
from tensormill.pictures.limits import DEFAULT_MAX_PIXELS
from tensormill.pictures.pixels import Pixels, as_array, size_of
from tensormill.recipes.apply import Pipeline
from tensormill.recipes.steps import Decode, Recipe, Resize, find
from tensormill.recipes.steps.base import SpatialStep
from tensormill.recipes.values import ValueMap
from tensormill.scoring.image_export import ImageExport


class Probe:
    """One of their files, and what any recipe makes of the same image."""

    def __init__(
        self, ours: ImageExport, sample: Sample, theirs: Path, original: Path | None
    ) -> None:
        self.sample, self.size = sample, ours.size(sample)
        self._theirs = theirs
        self._ours = ours
        self._original = original
        self._decoded = lru_cache(2)(self._decode)
        self._resized = lru_cache(32)(self._resize)

    @cached_property
    def theirs(self) -> bytes:
        return self._theirs.read_bytes()

    def made_by(self, recipe: Recipe) -> NDArray[Any]:
        """Height x width x channels. With no original, our own geometry is all there is."""
        if self._original is None:
            pixels = ValueMap.of(self._ours.recipe).pixels(self._ours.channels_last(self.sample))
            swapped = find(recipe, Decode)[0].color != self._ours.kind.color
            steps: Recipe = tuple(s for s in recipe if not isinstance(s, SpatialStep))
            start: Pixels = pixels[..., ::-1] if swapped else pixels
        else:
            head = 2 if isinstance(recipe[1], Resize) else 1
            start, steps = self._resized(recipe[:head]), recipe[head:]
        return as_array(_through(start, steps))

    def forget(self) -> None:
        """A decoded photo can take 50 MB."""
        vars(self).pop("theirs", None)
        self._decoded.cache_clear()
        self._resized.cache_clear()

    def _decode(self, step: Decode) -> Pixels:
        data = self._original.read_bytes() if self._original else b""
        return step.read(data, DEFAULT_MAX_PIXELS)[0]

    def _resize(self, head: Recipe) -> Pixels:
        return _through(self._decoded(find(head, Decode)[0]), head)


def _through(pixels: Pixels, steps: Recipe) -> Pixels:
    return Pipeline(steps, DEFAULT_MAX_PIXELS).for_size(size_of(pixels)).apply(pixels)
