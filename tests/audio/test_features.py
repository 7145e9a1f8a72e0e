"""Kaldi's filter banks, and padding that never enters a clip's own features."""

import numpy as np
import pytest
import soundfile
import transformers
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from support.clips import encoded, export_clips, tone
from support.files import write_tree
from tensormill.core.errors import UserError
from tensormill.recipes.audio_features import FeatureExtractor

NOISE = np.random.default_rng(0).uniform(-0.2, 0.3, 5000).astype("f4")


def fbank(wave, **recipe):
    write_tree("data", {"a.wav": encoded(wave, subtype="FLOAT")})
    result = export_clips(extends="fbank", **recipe)
    return [result.tensors(window) for window in result.samples]


def by_transformers(wave, bands=80, window="povey", high_freq=0, sample_scale=32768):
    """As its Speech2Text extractor stands in for torchaudio's port of Kaldi."""
    filters = mel_filter_bank(
        257, bands, 20, 8000 + high_freq, 16_000, mel_scale="kaldi", triangularize_in_mel_space=True
    )
    return spectrogram(
        wave * sample_scale,
        window_function(400, window, periodic=False),
        frame_length=400,
        hop_length=160,
        fft_length=512,
        power=2,
        center=False,
        preemphasis=0.97,
        mel_filters=filters,
        log_mel="log",
        mel_floor=np.finfo("f4").eps,
        remove_dc_offset=True,
    ).T


@pytest.mark.parametrize(
    "keys", [{}, {"window": "hamming", "bands": 40}, {"high_freq": -400, "sample_scale": 1}]
)
def test_fbank_equals_transformers_on_speech(public_data, keys):
    wave, _ = soundfile.read(public_data / "speech/1688/1688-142285-0000.flac", dtype="float32")
    [tensors] = fbank(wave, **keys)
    errors = np.abs(tensors["input"] - by_transformers(wave, **keys))
    assert errors.mean() < 1e-4
    assert errors.max() < 0.02  # in nearly empty bands, where float32 rounds


@pytest.mark.parametrize(("snip_edges", "own", "padded"), [(True, 29, 48), (False, 31, 50)])
def test_padding_enters_neither_the_bands_nor_their_mean(snip_edges, own, padded):
    keys = {"subtract_mean": True, "snip_edges": snip_edges}
    [alone] = fbank(NOISE, **keys)
    [tensors] = fbank(NOISE, length=8000, inputs=["x", "x_lens"], **keys)
    assert (tensors["x"].shape, tensors["x_lens"]) == ((padded, 80), own)
    assert np.array_equal(tensors["x"][:own], alone["input"])
    assert not tensors["x"][own:].any()
    assert np.abs(alone["input"].mean(axis=0)).max() < 1e-5


def test_a_last_window_too_short_for_a_frame_is_all_padding():
    _, last = fbank(NOISE, length=4900, subtract_mean=True, inputs=["x", "x_lens"])
    assert last["x_lens"] == 0
    assert not last["x"].any()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"high_freq": 9000}, "would end at 9000 Hz"),
        ({"bands": 256, "rate": 1000}, "Lower `bands`"),
        ({"length": 200}, "counts samples"),
        ({"inputs": ["a", "b", "c"]}, "too many `inputs`"),
        ({}, "a.wav: shorter than one frame"),
    ],
)
def test_what_fbank_cannot_do_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        fbank(tone(0.01), **keys)


@pytest.mark.parametrize("inputs", [(), ("attention_mask",)])
@pytest.mark.parametrize("name", ["Wav2Vec2", "Speech2Text", "SeamlessM4T"])
def test_a_normalised_clip_has_the_same_values_at_each_length(name, inputs):
    theirs = getattr(transformers, f"{name}FeatureExtractor")()
    key = theirs.model_input_names[0]
    [alone] = theirs(NOISE, sampling_rate=16_000, return_tensors="np")[key]
    for length in (8000, 16_000):
        arrays = FeatureExtractor(theirs, inputs)(NOISE, length)
        assert len(arrays[key]) == pytest.approx(len(alone) * length / len(NOISE), rel=0.1)
        assert np.array_equal(arrays[key][: len(alone)], alone)
        assert not arrays[key][len(alone) :].any()
        if inputs:
            assert not arrays["attention_mask"][len(alone) :].any()
