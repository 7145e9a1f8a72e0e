"""Cutting Kaldi's segments out of a recording, as its extract-segments does."""

import io

from tensormill.audio.decode import Sound, decode_sound, open_sound, require_within
from tensormill.audio.kaldi_tables import Utterance
from tensormill.core.errors import UnusableSampleError
from tensormill.sources.clip_formats import format_of_bytes
from tensormill.sources.tree import SourceTree

_MAX_OVERSHOOT = 0.5  # seconds by which a segment may end after its recording
_HEAD_BYTES = 16


class Recording:
    def __init__(self, tree: SourceTree, name: str) -> None:
        self._tree = tree
        self._name = name
        self._data: bytes | None = None  # if opening it again would mean reading it all again
        self._decoded: Sound | None = None  # if seeking in it would not be exact
        with tree.open(name) as file:
            kind = format_of_bytes(file.read(_HEAD_BYTES))
            file.seek(0)
            if kind in ("mp3", "ogg"):
                self._decoded = decode_sound(file.read())
            elif isinstance(file, io.BytesIO):
                self._data = file.getvalue()

    def cut(self, segment: Utterance) -> bytes:
        """As a file of its own."""
        import soundfile  # only now, as listing the clips needs none

        samples, rate = self._read(segment)
        if segment.channel is not None:
            if segment.channel >= samples.shape[1]:
                raise UnusableSampleError(
                    f"{self._name} has no channel {segment.channel}, counted from 0"
                )
            samples = samples[:, [segment.channel]]
        file = io.BytesIO()
        # A WAV file of floats would hold the time of writing, and so never have the same digest.
        soundfile.write(file, samples, rate, "FLOAT", format="AU")
        return file.getvalue()

    def _read(self, segment: Utterance) -> Sound:
        if self._decoded:
            samples, rate = self._decoded
            start, stop = self._span(segment, len(samples), rate)
            return Sound(samples[start:stop], rate)
        with (
            io.BytesIO(self._data) if self._data else self._tree.open(self._name) as file,
            open_sound(file) as sound,
        ):
            start, stop = self._span(segment, sound.frames, sound.samplerate)
            require_within((stop - start) * sound.channels)
            sound.seek(start)
            samples = sound.read(stop - start, dtype="float32", always_2d=True)
            if len(samples) < stop - start:
                raise UnusableSampleError(f"{self._name} is truncated")
            return Sound(samples, sound.samplerate)

    def _span(self, segment: Utterance, frames: int, rate: int) -> tuple[int, int]:
        seconds = frames / rate
        end = seconds if segment.end is None else segment.end
        if segment.start >= seconds or end > seconds + _MAX_OVERSHOOT:
            raise UnusableSampleError(f"lies past the end of {self._name}, at {seconds:.2f} s")
        return int(segment.start * rate + 0.5), min(int(end * rate + 0.5), frames)
