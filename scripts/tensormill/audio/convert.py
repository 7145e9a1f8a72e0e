"""From a WAV or FLAC file to its tensors."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from tensormill.core.errors import UnusableSampleError
from tensormill.exports.function import FunctionConverter
from tensormill.exports.kind import Converted, Converter, Target
from tensormill.recipes.providers import read_answer
from tensormill.sources.tree import SourceTree

Wave = NDArray[np.float32]
Features = Callable[[Wave, int | None], dict[str, Any]]  # of a wave, and the length to pad it to
MAX_VALUES = 250_000_000  # in one clip, which is over four hours of mono at 16 kHz
_USUAL_RATE, _WHISPER_SECONDS = 16_000, 30
# libsndfile reads a WAV file as far as it goes, and only logs that its header promised more.
_SHORT_DATA = re.compile(r"(?m)^data : (\d+) \(should be \d+\)")
_UNKNOWN_SIZE = 0x7FFF0000  # from here up, as programs write it when they stream


class Clip(NamedTuple):
    wave: Wave  # mono
    rate: int
    channels: int


def planned_target(record: Mapping[str, Any]) -> Target:
    spec, answer = record["spec"], read_answer(record["answer"])
    if preset := spec.get("audio"):
        recipe = {"name": preset, "rate": _USUAL_RATE, "inputs": ["input"], **spec["options"]}
        answer = {"steps": {"audio": recipe}, "versions": {}}
        if preset == "log-mel":
            recipe.setdefault("length", [_WHISPER_SECONDS * recipe["rate"]])
            answer["versions"]["transformers"] = version("transformers")
    if "python" not in spec:
        answer["versions"] |= {name: version(name) for name in ("soundfile", "soxr")}
    return Target.answered(record, answer)


def make_converter(tree: SourceTree, _: Mapping[str, Any], targets: Sequence[Target]) -> Converter:
    if "python" in targets[0].steps:
        return FunctionConverter(targets, lambda source, _: tree.path(source))
    return ClipConverter(targets)


class ClipConverter(Converter):
    def __init__(self, targets: Sequence[Target]) -> None:
        self._recipes = {
            one.name: one.steps.get("audio") or one.steps["huggingface"] for one in targets
        }
        self._features = {one.name: _features(one, self._recipes[one.name]) for one in targets}

    def decode(self, source: str, data: bytes, targets: Sequence[str]) -> Clip:
        try:
            with soundfile.SoundFile(io.BytesIO(data)) as file:
                _require_within(file.frames * file.channels)
                wave, promised = file.read(dtype="float32", always_2d=True), file.frames
                rate, short = file.samplerate, _SHORT_DATA.search(file.extra_info)
        except soundfile.SoundFileError as error:
            cause = str(error).rpartition(": ")[2].rstrip(".")
            raise UnusableSampleError(f"damaged, or not WAV or FLAC ({cause})") from None
        if len(wave) < promised or (short and int(short[1]) < _UNKNOWN_SIZE):
            raise UnusableSampleError("truncated")
        if not (len(wave) and np.isfinite(wave).all()):
            raise UnusableSampleError("has NaN or infinite values" if len(wave) else "empty")
        return Clip(wave.mean(axis=1), rate, wave.shape[1])

    def convert(self, sample: Clip, target: str) -> Converted | list[Converted]:
        recipe, wave = self._recipes[target], sample.wave
        notes = ["mixed"] * (sample.channels > 1)
        if sample.rate != recipe["rate"]:
            _require_within(len(wave) * recipe["rate"] // sample.rate)
            wave, notes = soxr.resample(wave, sample.rate, recipe["rate"]), [*notes, "resampled"]
        if not len(wave):
            raise UnusableSampleError("too short to resample")
        lengths = sorted(recipe.get("length", ()))
        step, windows = max(lengths, default=len(wave)), []
        for start in range(0, len(wave), step):
            part = wave[start : start + step]
            length = next((one for one in lengths if one >= len(part)), None)
            details = {"rate": sample.rate, "channels": sample.channels}
            details |= {"start": start, "length": len(part)}
            padded = ["padded"] * (len(part) < (length or 0))
            windows.append(Converted(self._features[target](part, length), details, notes + padded))
        return windows if windows[1:] else windows[0]


def _require_within(values: int) -> None:
    if values > MAX_VALUES:
        raise UnusableSampleError(f"has over {MAX_VALUES:,} values; cut it into shorter files")


def _features(target: Target, recipe: Mapping[str, Any]) -> Features:
    if "audio" in target.steps and recipe["name"] == "waveform":
        dtype = recipe.get("dtype", "float32")
        return lambda wave, length: {
            "input": np.pad(wave, (0, (length or len(wave)) - len(wave))).astype(dtype)
        }
    from tensormill.recipes import processors  # transformers is slow to import

    if "audio" in target.steps:
        extractor, recipe = processors.log_mel(), {**recipe, "inputs": ["input_features"]}
    else:
        extractor = processors.feature_extractor(Path(target.path), recipe)

    def features(wave: Wave, length: int | None) -> dict[str, Any]:
        try:
            made = processors.features(extractor, wave, length, recipe["inputs"])
        except (ValueError, RuntimeError, AssertionError) as error:
            raise UnusableSampleError(f"the extractor refuses it ({error!s:.200})") from None
        return processors.chosen(made, recipe)

    return features
