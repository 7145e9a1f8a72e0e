"""Kaldi's data folder."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from support.clips import classes, encoded, export_clips, mp3, tone, truths, waves
from support.files import read_table, write_tree
from tensormill.core.errors import UserError

RAMP = np.arange(16_000, dtype=np.int16)
INSIDE = {"url": "egs", "inside": "data/test"}


def tables(folder="data", **contents):
    write_tree(folder, {name.replace("_", "."): text.encode() for name, text in contents.items()})


def pcm(result):
    return {name: (wave * 32768).tolist() for name, wave in waves(result).items()}


def inside(url="egs"):
    return export_clips({"source": INSIDE | {"url": url}})


def test_clips_go_by_their_ids_and_take_the_folders_text_or_speakers():
    write_tree("data", {f"rec{n}.wav": encoded(RAMP[n : n + 2]) for n in range(3)})
    tables(wav_scp="\ufeffs1-a\trec1.wav \r\n\r\ns2-b rec0.wav\r\n", text="s2-b TWO, 2\ns1-a\n")
    tables(utt2spk="s1-a s1 \ns2-b s2\n")
    result = export_clips()
    assert pcm(result) == {"s1-a": [1, 2], "s2-b": [0, 1]}
    assert truths(result) == {"s1-a": "", "s2-b": "TWO, 2"}
    assert {"source": "rec2.wav", "reason": "not in wav.scp"} in read_table("out/ignored.tsv")
    assert classes(export_clips({"label_type": "classes"})) == {"s1-a": "s1", "s2-b": "s2"}
    assert len(export_clips({"formats": "wav"}).samples) == 3


def test_segments_are_cut_as_kaldi_does_and_an_edit_makes_them_again():
    stereo = np.stack([RAMP, -RAMP], axis=1)
    write_tree("data", {"r.flac": encoded(stereo, form="FLAC")})
    tables(wav_scp="r r.flac\n", segments="a r 0.29 0.57 0\nb r 0.9 -1 1\nc r 0.95 1.4 0\n")
    expected = {"a": RAMP[4640:9120], "b": -RAMP[14_400:], "c": RAMP[15_200:]}
    assert pcm(export_clips()) == {name: part.tolist() for name, part in expected.items()}
    tables(segments="a r 0 0.001 1\n")
    assert pcm(export_clips()) == {"a": (-RAMP[:16]).tolist()}
    tables(segments="a r 0 1.6\n")
    with pytest.raises(UserError, match=r"a: lies past the end of r\.flac, at 1\.00 s"):
        export_clips()


def test_a_segment_of_an_mp3_is_a_slice_of_the_whole():
    write_tree("data", {"r.mp3": mp3(tone(1))})
    tables(wav_scp="r r.mp3\n", segments="all r 0 -1\npart r 0.5 0.75\n")
    found = pcm(export_clips())
    assert found["part"] == found["all"][8000:12_000]


@pytest.mark.parametrize(
    "entry",
    [
        "wav/a b.flac",
        "{here}/egs/wav/a b.flac",
        "/export/elsewhere/wav/a b.flac",
        "egs\\wav\\a b.flac",
        "flac -c -d -s 'wav/a b.flac' |",
        '/usr/bin/sox "wav/a b.flac" -t wav - |',
    ],
)
@pytest.mark.parametrize("url", ["egs", "egs.zip"])
def test_a_recording_may_lie_anywhere_in_the_source(entry, url):
    write_tree("egs/wav", {"a b.flac": encoded(RAMP[:3], form="FLAC")})
    tables("egs/data/test", wav_scp=f"u {entry.format(here=Path.cwd())}\n")
    shutil.make_archive("egs", "zip", ".", "egs")
    assert pcm(inside(url)) == {"u": [0, 1, 2]}


def test_recordings_outside_the_source_are_read_once_they_are_linked():
    write_tree("corpus", {"x/a.wav": encoded(RAMP[:2]), "y/a.wav": encoded(RAMP[2:4])})
    tables(wav_scp=f"u {Path.cwd()}/corpus/x/a.wav\nv corpus/y/a.wav\n")
    with pytest.raises(UserError, match="outside the source") as refusal:
        export_clips()
    _, _, target, folder = shlex.split(re.search("`(ln .*)`", str(refusal.value))[1])
    Path(folder, Path(target).name).symlink_to(target)
    assert pcm(export_clips()) == {"u": [0, 1], "v": [2, 3]}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"wav_scp": "u touch ran; cat a.wav |"}, "commands are never run"),
        ({"wav_scp": "u sox a.wav -t wav - speed 0.9 |"}, "line 1: sox"),
        ({"wav_scp": "u sox a.wav -r 8000 -t wav - |"}, "line 1: sox"),
        ({"wav_scp": "u flac -c -d --skip=9 a.wav |"}, "line 1: flac"),
        ({"wav_scp": "u wav.ark:17"}, "name no file"),
        ({"wav_scp": "u a.wav\nu b.wav"}, "the id u on lines 1 and 2"),
        ({"wav_scp": "u gone.wav"}, "names no file that exists"),
        ({"wav_scp": "u a.wav\nv gone.wav"}, r"v: its file gone\.wav is missing"),
        ({"wav_scp": "u /x/a.wav\nv /y/a.wav"}, r"only a\.wav is in the source"),
        ({"wav_scp": "u a.wav", "segments": "s u 0,5 1"}, "line 1: s u 0,5 1"),
        ({"wav_scp": "u a.wav", "segments": "s r 0 1"}, r"wav\.scp lacks r"),
        ({"wav_scp": "u a.wav", "segments": "s u 0 1 1"}, "has no channel 1"),
    ],
)
def test_what_cannot_be_read_is_refused(contents, message):
    write_tree("data", {"a.wav": encoded(RAMP)})
    tables(**contents)
    with pytest.raises(UserError, match=message):
        export_clips()
    assert not list(Path().rglob("ran"))
