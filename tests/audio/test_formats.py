"""Compressed clips, and folders of several formats."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.clips import encoded, export_clips, mp3, tone, truths, waves
from support.files import write_tree
from tensormill.audio.decode import decode_sound
from tensormill.core.errors import UnusableSampleError, UserError

# Noise and then silence, so that its first frames are far larger than the average one.
WAVE = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 24_000), np.zeros(24_000)])
MP3 = mp3(WAVE)
OGG = encoded(WAVE, form="OGG", subtype="VORBIS")
OPUS = encoded(WAVE, form="OGG", subtype="OPUS")
SPHERE = encoded(WAVE, form="NIST")
ID3 = b"ID3\3\0\0\0\0\x40\0" + bytes(8192)


def without_header(data):
    return data[data.index(data[:2], 100) :]


def plainly_read(data):
    return soundfile.read(io.BytesIO(data), dtype="float32")[0]


def test_each_format_gives_soundfiles_samples_with_no_setting(cli):
    files = {"a.mp3": MP3, "b.OGG": OGG, "c.opus": OPUS, "d.sph": SPHERE}
    cli("bin", write_tree("data", files), "out", "-j1")
    for name, data in files.items():
        exported = np.fromfile(f"out/bin/{name[0]}.bin", "f4")
        assert exported == pytest.approx(plainly_read(data), abs=1e-6)


@pytest.mark.parametrize("rate", [8000, 11_025, 22_050, 32_000, 44_100, 48_000])
@pytest.mark.parametrize("mode", ["CONSTANT", "VARIABLE"])
def test_an_mp3_keeps_its_length_whatever_its_tags(rate, mode, capfd):
    stereo = np.stack([WAVE, WAVE[::-1]], axis=1)[:9000]
    for wave in (stereo, stereo[:, :1]):
        data = mp3(wave, rate, bitrate_mode=mode, compression_level=0.5)
        plain = decode_sound(data).samples
        assert len(plain) == len(plainly_read(data)) >= len(wave)
        for tagged in (ID3 + data, data + b"TAG" + bytes(125), data + b"APETAGEX" + bytes(5000)):
            assert np.array_equal(decode_sound(tagged).samples, plain)
    assert not capfd.readouterr().err


def test_an_mp3_that_does_not_state_its_length_is_read_to_its_end():
    bare = without_header(MP3)
    assert len(plainly_read(bare)) < len(WAVE)  # libsndfile's estimate
    samples = decode_sound(bare).samples[:, 0]
    delay = 1105  # of LAME and the decoder, which only the header would have had trimmed
    assert samples[delay:][: len(WAVE)] == pytest.approx(plainly_read(MP3), abs=1e-5)
    assert np.array_equal(decode_sound(ID3 * 9 + bare).samples[:, 0], samples)


@pytest.mark.parametrize("data", [MP3, OGG, OPUS, SPHERE], ids=["mp3", "ogg", "opus", "sph"])
def test_a_cut_anywhere_is_noticed(data, capfd):
    pages = [data.rindex(b"OggS")] if data.startswith(b"OggS") else []
    for size in [*np.random.default_rng(1).integers(1, len(data), 25), len(data) - 2, *pages]:
        with pytest.raises(UnusableSampleError, match=r"truncated|damaged"):
            decode_sound(data[:size])
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (MP3 + MP3, "several files joined"),
        (MP3 + ID3 + MP3, "several files joined"),
        (OGG + OGG, "several files joined"),
        (MP3[:3000] + bytes(2000) + MP3[5000:], "damaged"),
        (without_header(MP3[:3000] + bytes(2000) + MP3[5000:]), "damaged"),
        (OGG[:6000] + bytes(50) + OGG[6050:], "damaged"),
        (b"\0\0\0\x20ftypM4A " + bytes(99), "is M4A or MP4, which cannot be read"),
        (b"NIST_1A\n 1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\n", "with shorten"),
    ],
    ids=range(8),
)
def test_what_would_lose_sound_is_unusable(data, reason):
    with pytest.raises(UnusableSampleError, match=reason):
        decode_sound(data)


def test_mp3s_beside_wavs_are_exported_only_when_asked_for(capfd):
    write_tree("data", {"a.wav": encoded(tone()), "a.mp3": MP3, "b.mp3": MP3})
    assert list(waves(export_clips())) == ["a.wav"]
    assert "1 clip in other formats left out: b.mp3" in capfd.readouterr().err
    Path("text").write_text("a YES\nb NO\n")
    with pytest.raises(UserError, match=r"in other formats.*formats: \[mp3, wav\]"):
        export_clips({"labels": "text"})
    result = export_clips({"labels": "text", "formats": "MP3"})
    assert truths(result) == {"a.mp3": "YES", "b.mp3": "NO"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x/a.mp3": MP3, "y/a.ogg": OGG}, "x/a.mp3 and y/a.ogg, which may be one clip"),
        ({"a.m4a": b""}, "holds M4A files.*Convert them to FLAC"),
    ],
)
def test_a_folder_that_cannot_be_taken_as_it_is(files, message):
    write_tree("data", files)
    with pytest.raises(UserError, match=message):
        export_clips()


def test_a_split_of_common_voice():
    write_tree("data/clips", {f"common_voice_en_{n}.mp3": mp3(tone(), 48_000) for n in range(3)})
    Path("data/test.tsv").write_text(
        "client_id\tpath\tsentence_id\tsentence\tup_votes\tlocale\n"
        'c1\tcommon_voice_en_2.mp3\tf0\t"No," he said.\t2\ten\n'
        'c2\tcommon_voice_en_0.mp3\tf1\t"Yes.\t2\ten\n'
    )
    with pytest.raises(UserError, match="give it as `select` too"):
        export_clips({"labels": "data/test.tsv"})
    result = export_clips({"labels": "data/test.tsv", "select": "data/test.tsv"})
    assert list(truths(result).values()) == ['"Yes.', '"No," he said.']
