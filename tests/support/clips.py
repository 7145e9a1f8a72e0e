"""Made-up clips, and their export."""

import io

import numpy as np
import soundfile

from support.sequences import export


def tone(seconds=0.1, rate=16_000, pitch=440):
    return (0.5 * np.sin(2 * np.pi * pitch * np.arange(seconds * rate) / rate)).astype("f4")


def encoded(wave, rate=16_000, form="WAV", subtype="PCM_16", **keys):
    data = io.BytesIO()
    soundfile.write(data, wave, rate, subtype, format=form, **keys)
    return data.getvalue()


def mp3(wave, rate=16_000, **keys):
    return encoded(wave, rate, "MP3", None, **keys)


def export_clips(dataset=None, extends="waveform", source="data", **recipe):
    return export("audio", source, {"extends": extends, **recipe}, dataset or {})


def waves(result):
    """By the clips' names."""
    return {sample.source: result.tensors(sample)["input"] for sample in result.samples}


def truths(result):
    return {text["source"]: text.get("truth") for text in result.texts}


def classes(result):
    return {clip.source: result.classes[clip.label] for clip in result.originals}
