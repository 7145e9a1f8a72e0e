"""What a source's clips are: its files of sound, or the utterances of Kaldi's data folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.audio.clip_tree import ClipTree
from tensormill.audio.kaldi import KaldiTree
from tensormill.exports.kind import SampleKind
from tensormill.exports.requests import open_files
from tensormill.sources.clip_formats import FORMATS_IN_WORDS, WAV_SCP
from tensormill.sources.limits import SourceLimits
from tensormill.sources.tree import SourceTree


def open_clips(staged: Path, reading: Mapping[str, Any]) -> SourceTree:
    files = open_files(staged, reading)
    if reading["pattern"] or reading["samples"]:  # the user says what a sample is
        return files
    if not reading["formats"] and os.path.isfile(files.path(WAV_SCP)):
        return KaldiTree(files, staged, reading["inside"], reading["max_entries"])
    return ClipTree(files, reading["formats"], skips_noise=reading["has_class_folders"])


def clips_of_export(staged: Path, settings: Mapping[str, Any]) -> SourceTree:
    """For reading the clips again, given the settings in an export's manifest."""
    reading = {key: settings.get(key) for key in ("pattern", "samples", "formats")}
    reading |= {"inside": settings["source"]["inside"], "max_entries": SourceLimits.entries}
    return open_clips(staged, reading | {"has_class_folders": False})


def _why_ignored(tree: SourceTree, name: str) -> str | None:
    assert isinstance(tree, ClipTree)
    return tree.why_ignored(name)


AUDIO = SampleKind("audio", "clip", FORMATS_IN_WORDS, _why_ignored)
