"""From a WAV or FLAC file to its tensors."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UnusableSampleError
from tensormill.exports.function import FunctionConverter, file_argument
from tensormill.exports.kind import Converted, Converter, Target
from tensormill.exports.requests import PlannedRecipe
from tensormill.recipes.providers import read_resolved
from tensormill.sources.tree import SourceTree

Wave = NDArray[np.float32]
Features = Callable[[Wave, int | None], dict[str, Any]]  # of a wave, and the length to pad it to
MAX_VALUES = 250_000_000  # in one clip, which is over four hours of mono at 16 kHz
_USUAL_RATE = 16_000
_WHISPER_SECONDS = 30
# libsndfile reads a WAV file as far as it goes, and only logs that its header promised more.
_SHORT_DATA = re.compile(r"(?m)^data : (\d+) \(should be \d+\)")
_UNKNOWN_SIZE = 0x7FFF0000  # from here up, as programs write it when they stream


class Clip(NamedTuple):
    wave: Wave  # mono
    rate: int
    channels: int


def make_target(planned: PlannedRecipe) -> Target:
    spec = planned.spec
    resolved = _resolved_preset(spec) if "audio" in spec else read_resolved(planned.resolved)
    if "python" not in spec:
        resolved["versions"] |= {name: version(name) for name in ("soundfile", "soxr")}
    return Target.provided(planned, resolved)


def _resolved_preset(spec: Mapping[str, Any]) -> dict[str, Any]:
    """In the form that a provider would give."""
    recipe = {"name": spec["audio"], "rate": _USUAL_RATE, "inputs": ["input"], **spec["options"]}
    versions = {}
    if spec["audio"] == "log-mel":
        recipe.setdefault("length", [_WHISPER_SECONDS * recipe["rate"]])
        versions["transformers"] = version("transformers")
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
        import soundfile  # only now, as a user's function needs none

        try:
            with soundfile.SoundFile(io.BytesIO(data)) as file:
                _require_within(file.frames * file.channels)
                wave = file.read(dtype="float32", always_2d=True)
                promised_frames = file.frames
                rate = file.samplerate
                short_data = _SHORT_DATA.search(file.extra_info)
        except soundfile.SoundFileError as error:
            cause = str(error).rpartition(": ")[2].rstrip(".")
            raise UnusableSampleError(f"damaged, or not WAV or FLAC ({cause})") from None
        if len(wave) < promised_frames or (short_data and int(short_data[1]) < _UNKNOWN_SIZE):
            raise UnusableSampleError("truncated")
        if not len(wave):
            raise UnusableSampleError("empty")
        if not np.isfinite(wave).all():
            raise UnusableSampleError("has NaN or infinite values")
        return Clip(wave.mean(axis=1), rate, channels=wave.shape[1])

    def convert(self, sample: Clip, target: str) -> Converted | list[Converted]:
        import soxr

        recipe = self._recipes[target]
        wave = sample.wave
        notes = ["mixed"] if sample.channels > 1 else []
        if sample.rate != recipe["rate"]:
            _require_within(len(wave) * recipe["rate"] // sample.rate)
            wave = soxr.resample(wave, sample.rate, recipe["rate"])
            notes.append("resampled")
        if not len(wave):
            raise UnusableSampleError("too short to resample")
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


def _require_within(values: int) -> None:
    if values > MAX_VALUES:
        raise UnusableSampleError(f"has over {MAX_VALUES:,} values; cut it into shorter files")


def _waveform(wave: Wave, length: int | None, dtype: str) -> dict[str, Any]:
    silence = length - len(wave) if length else 0
    return {"input": np.pad(wave, (0, silence)).astype(dtype)}


def _features(target: Target, recipe: Mapping[str, Any]) -> Features:
    if "audio" in target.steps and recipe["name"] == "waveform":
        return partial(_waveform, dtype=recipe.get("dtype", "float32"))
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
