"""Which files of a source are clips."""

from tensormill.exports.kind import SampleKind
from tensormill.sources.tree import SourceTree

TRANSCRIPTS = ".trans.txt"  # as LibriSpeech ends their names


def _why_ignored(_: SourceTree, name: str) -> str | None:
    if name.lower().endswith((".wav", ".flac")):
        return None
    return "transcripts" if name.endswith(TRANSCRIPTS) else "not WAV or FLAC"


AUDIO = SampleKind("audio", "clip", "WAV or FLAC", _why_ignored)
