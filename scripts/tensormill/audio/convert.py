"""From a clip's file to its tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.audio import fbank
from tensormill.audio.decode import decode_sound, require_within
from tensormill.core.errors import UnusableSampleError
from tensormill.exports.function import FunctionConverter, file_argument
from tensormill.exports.kind import Converted, Converter, Target
from tensormill.exports.requests import PlannedRecipe
from tensormill.recipes.providers import read_resolved
from tensormill.sources.tree import SourceTree

Wave = NDArray[np.float32]
Features = Callable[[Wave, int | None], dict[str, Any]]  # of a wave, and the length to pad it to
_USUAL_RATE = 16_000
_WHISPER_SECONDS = 30


class Clip(NamedTuple):
    wave: Wave  # mono
    rate: int
    channels: int


def make_target(planned: PlannedRecipe) -> Target:
    spec = planned.spec
    resolved = _resolved_preset(planned) if "audio" in spec else read_resolved(planned.resolved)
    if "python" not in spec:
        resolved["versions"] |= {name: version(name) for name in ("soundfile", "soxr")}
    return Target.provided(planned, resolved)


def _resolved_preset(planned: PlannedRecipe) -> dict[str, Any]:
    """In the form that a provider would give."""
    spec = planned.spec
    recipe = {"name": spec["audio"], "rate": _USUAL_RATE, "inputs": ["input"], **spec["options"]}
    versions = {}
    if spec["audio"] == "log-mel":
        recipe.setdefault("length", [_WHISPER_SECONDS * recipe["rate"]])
        versions["transformers"] = version("transformers")
    if spec["audio"] == "fbank":
        recipe = fbank.DEFAULTS | recipe
        fbank.check_recipe(planned.name, recipe)
        versions["kaldi-native-fbank"] = version("kaldi-native-fbank")
    return {"steps": {"audio": recipe}, "versions": versions}


def make_converter(tree: SourceTree, targets: Sequence[Target]) -> Converter:
    if targets[0].function:
        return FunctionConverter(targets, partial(file_argument, tree))
    return ClipConverter(targets)


class ClipConverter(Converter):
    def __init__(self, targets: Sequence[Target]) -> None:
        self._recipes = {}
        self._features = {}
        for target in targets:
            recipe = target.steps.get("audio") or target.steps["huggingface"]
            self._recipes[target.name] = recipe
            self._features[target.name] = _features(target, recipe)

    def decode(self, source: str, data: bytes, targets: Sequence[str]) -> Clip:
        samples, rate = decode_sound(data)
        return Clip(samples.mean(axis=1), rate, channels=samples.shape[1])

    def convert(self, sample: Clip, target: str) -> Converted | list[Converted]:
        import soxr

        recipe = self._recipes[target]
        wave = sample.wave
        notes = ["mixed"] if sample.channels > 1 else []
        if sample.rate != recipe["rate"]:
            require_within(len(wave) * recipe["rate"] // sample.rate)
            wave = soxr.resample(wave, sample.rate, recipe["rate"])
            notes.append("resampled")
        if not len(wave):
            raise UnusableSampleError("too short to resample")
        if "bands" in recipe and len(wave) < recipe["rate"] * fbank.FRAME_SECONDS:
            raise UnusableSampleError("shorter than one frame")
        lengths = sorted(recipe.get("length", ()))
        step = max(lengths, default=len(wave))
        windows = []
        for start in range(0, len(wave), step):
            part = wave[start : start + step]
            padded_length = next((length for length in lengths if length >= len(part)), None)
            details = {"rate": sample.rate, "channels": sample.channels}
            details |= {"start": start, "length": len(part)}
            is_padded = padded_length is not None and len(part) < padded_length
            tensors = self._features[target](part, padded_length)
            windows.append(Converted(tensors, details, [*notes, "padded"] if is_padded else notes))
        return windows if len(windows) > 1 else windows[0]


def _waveform(wave: Wave, length: int | None, dtype: str) -> dict[str, Any]:
    silence = length - len(wave) if length else 0
    return {"input": np.pad(wave, (0, silence)).astype(dtype)}


def _features(target: Target, recipe: Mapping[str, Any]) -> Features:
    if "audio" in target.steps and recipe["name"] == "waveform":
        return partial(_waveform, dtype=recipe.get("dtype", "float32"))
    if "audio" in target.steps and recipe["name"] == "fbank":
        return fbank.Fbank(recipe)
    from tensormill.recipes import processors  # transformers is slow to import
    from tensormill.recipes.audio_features import FeatureExtractor

    if "audio" in target.steps:
        extractor = FeatureExtractor.log_mel()
        recipe = {**recipe, "inputs": ["input_features"]}
    else:
        extractor = FeatureExtractor.of_model(Path(target.path), recipe)

    def features(wave: Wave, length: int | None) -> dict[str, Any]:
        try:
            made = extractor(wave, length)
        except (ValueError, RuntimeError, AssertionError) as error:
            raise UnusableSampleError(f"the extractor refuses it ({error!s:.200})") from None
        return processors.chosen(made, recipe)

    return features
