"""A clip's features, from one of transformers' feature extractors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.recipes.processors import OFFLINE, Json, checked_inputs, loading, unbatched

_WHAT = "feature extractor for audio"
# Of the Audio Spectrogram Transformer's frames, in samples.
_AST_FRAME = 400
_AST_STEP = 160


class FeatureExtractor:
    """From a mono clip at `rate` to arrays with no batch axis."""

    def __init__(self, extractor: Any, inputs: Sequence[str]) -> None:
        self.rate = int(extractor.sampling_rate)
        self._extractor = extractor
        self._keys = {"return_attention_mask": True} if "attention_mask" in inputs else {}
        self._shapes: dict[int, dict[str, tuple[int, ...]]] = {}  # by the length of a clip

    @classmethod
    def of_model(cls, folder: Path, recipe: Json) -> "FeatureExtractor":
        import transformers  # after `processors`, which sets its verbosity

        with loading(recipe["name"], _WHAT):
            loaded = transformers.AutoFeatureExtractor.from_pretrained(folder, **OFFLINE)
            return cls(loaded, recipe.get("inputs", ()))

    @classmethod
    def log_mel(cls) -> "FeatureExtractor":
        """Whisper's, which needs no files."""
        import transformers

        return cls(transformers.WhisperFeatureExtractor(), ())

    @property
    def fixed_length(self) -> int | None:
        """The samples that its model takes, past which it would drop the rest of a clip."""
        if type(self._extractor).__name__ == "ASTFeatureExtractor":
            return _AST_FRAME + _AST_STEP * (int(self._extractor.max_length) - 1)
        return getattr(self._extractor, "n_samples", None)

    def __call__(self, clip: NDArray[Any], length: int | None) -> dict[str, Any]:
        """`length` pads the arrays to the size of those of a clip with that many samples.

        The clip is extracted by itself, so that no padding enters a mean or a variance.
        """
        if not length:
            return self._extract(clip)
        if hasattr(self._extractor, "n_samples"):  # Whisper has learnt the features of silence
            return self._extract(clip, padding="max_length", max_length=length)
        shapes = self._shapes_for(length)
        arrays = self._extract(clip)
        return {name: self._padded(array, shapes[name]) for name, array in arrays.items()}

    def _extract(self, clip: NDArray[Any], **keys: Any) -> dict[str, Any]:
        keys |= self._keys
        return unbatched(
            self._extractor(clip, sampling_rate=self.rate, return_tensors="np", **keys)
        )

    def _shapes_for(self, length: int) -> dict[str, tuple[int, ...]]:
        if length not in self._shapes:
            arrays = self._extract(_noise(length))
            self._shapes[length] = {name: array.shape for name, array in arrays.items()}
        return self._shapes[length]

    def _padded(self, array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        gaps = [side - own for side, own in zip(shape, array.shape, strict=True)]
        if not any(gaps):
            return array
        is_left = getattr(self._extractor, "padding_side", "right") == "left"
        widths = [(gap, 0) if is_left else (0, gap) for gap in gaps]
        value = self._extractor.padding_value if array.dtype.kind == "f" else 0
        return np.pad(array, widths, constant_values=value)


def settle(folder: Path, recipe: Json) -> dict[str, Any]:
    """The recipe with its defaults filled in, once it has been tried on a made-up clip."""
    extractor = FeatureExtractor.of_model(folder, recipe)
    with loading(recipe["name"], _WHAT):
        made = list(extractor(_noise(extractor.rate), None))
    inputs = checked_inputs(recipe, possible=made, usual=made)
    settled = {**recipe, "rate": extractor.rate, "inputs": inputs}
    if extractor.fixed_length and "length" not in recipe:
        settled["length"] = [extractor.fixed_length]
    return settled


def _noise(length: int) -> NDArray[np.float32]:
    """Silence has no variance to divide by."""
    return np.random.default_rng(0).uniform(-0.5, 0.5, length).astype(np.float32)
