"""Kaldi's log-mel filter banks, from kaldi-native-fbank."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError

# Kaldi's own, but for the bands, of which it has 23.
DEFAULTS = {
    "bands": 80,
    "window": "povey",
    "high_freq": 0,
    "snip_edges": True,
    "sample_scale": 32768,
    "subtract_mean": False,
}
FRAME_SECONDS = 0.025
_LOW_FREQ = 20
_SAMPLES_AT_ONCE = 1 << 16  # the library takes a list of Python's floats


def check_recipe(name: str, recipe: Mapping[str, Any]) -> None:
    nyquist = recipe["rate"] / 2
    high = recipe["high_freq"] if recipe["high_freq"] > 0 else nyquist + recipe["high_freq"]
    if not _LOW_FREQ < high <= nyquist:
        raise UserError(
            f"the bands of {name} would end at {high:g} Hz. Choose a `high_freq` above "
            f"{_LOW_FREQ} and up to {nyquist:g}, which is half of the `rate`."
        )
    if len(recipe["inputs"]) > 2:
        raise UserError(
            f"{name} has too many `inputs`. Name the features, and perhaps their count of frames."
        )
    shortest = round(recipe["rate"] * FRAME_SECONDS)
    if min(recipe.get("length", [shortest])) < shortest:
        raise UserError(
            f"the `length` of {name} counts samples, and one frame takes {shortest}. Raise it."
        )
    try:
        Fbank({**recipe, "length": [shortest]})
    except ValueError:
        raise UserError(
            f"some of the {recipe['bands']} bands of {name} would be too narrow to hold any "
            "frequency. Lower `bands`, or raise `rate` or `high_freq`."
        ) from None


class Fbank:
    def __init__(self, recipe: Mapping[str, Any]) -> None:
        import kaldi_native_fbank

        self._recipe = recipe
        self._new_extractor = kaldi_native_fbank.OnlineFbank
        self._options = kaldi_native_fbank.FbankOptions()
        self._options.frame_opts.samp_freq = recipe["rate"]
        self._options.frame_opts.dither = 0
        self._options.frame_opts.window_type = recipe["window"]
        self._options.frame_opts.snip_edges = recipe["snip_edges"]
        self._options.mel_opts.num_bins = recipe["bands"]
        self._options.mel_opts.low_freq = _LOW_FREQ
        self._options.mel_opts.high_freq = recipe["high_freq"]
        self._frame_counts = {
            length: len(self._frames(np.zeros(length, np.float32)))
            for length in recipe.get("length", ())
        }

    def __call__(self, wave: NDArray[np.float32], length: int | None) -> dict[str, Any]:
        """`length` adds rows of zeros, up to the frames of a clip with that many samples."""
        frames = self._frames(wave)
        count = len(frames)
        if self._recipe["subtract_mean"] and count:
            frames -= frames.mean(axis=0, dtype=np.float64)
        if length:
            frames = np.pad(frames, ((0, self._frame_counts[length] - count), (0, 0)))
        arrays = frames.astype(self._recipe.get("dtype", "float32")), np.array(count, np.int64)
        return dict(zip(self._recipe["inputs"], arrays, strict=False))

    def _frames(self, wave: NDArray[np.float32]) -> NDArray[np.float32]:
        extractor = self._new_extractor(self._options)
        for start in range(0, len(wave), _SAMPLES_AT_ONCE):
            part = wave[start : start + _SAMPLES_AT_ONCE] * self._recipe["sample_scale"]
            extractor.accept_waveform(self._recipe["rate"], part.tolist())
        extractor.input_finished()
        frames = np.empty((extractor.num_frames_ready, self._recipe["bands"]), np.float32)
        for index in range(len(frames)):
            frames[index] = extractor.get_frame(index)
        return frames
