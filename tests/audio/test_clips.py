import json
from pathlib import Path

import numpy as np
import pytest

from support.clips import encoded, export_clips, tone
from support.files import read_table, write_tree
from support.scoring import score, write_results
from support.sequences import values
from tensormill.core.errors import UserError


def test_wav_and_flac_give_their_samples_over_32768():
    pcm = np.array([0, 16384, -32768, 1], np.int16)
    write_tree("data", {"a.wav": encoded(pcm), "b.FLAC": encoded(pcm, form="FLAC"), "c.mp3": b""})
    assert values(export_clips(), "input") == [[0, 0.5, -1, 2**-15]] * 2
    assert read_table("out/ignored.tsv") == [{"source": "c.mp3", "reason": "not among `formats`"}]


def test_resampling_mixing_padding_and_cutting_are_announced_and_nothing_is_dropped(capfd):
    stereo = np.stack([tone(rate=44_100), np.zeros(4410)], axis=1)
    long = tone(0.3)
    write_tree("data", {"a.wav": encoded(stereo, 44_100), "b.wav": encoded(long, subtype="FLOAT")})
    first, *windows = values(export_clips(length=[1000, 2000]), "input")
    assert first[100:1500] == pytest.approx(tone()[100:1500] / 2, abs=1e-3)
    assert first[1600:] == [0] * 400
    assert [len(one) for one in windows] == [2000, 2000, 1000]
    assert np.concatenate(windows)[:4800].tolist() == long.tolist()
    said = capfd.readouterr().err
    for line in ("1 clip resampled", "1 clip mixed", "2 clips padded", "1 clip cut into 3 windows"):
        assert line in said


def test_log_mel_has_the_tone_in_its_band():
    write_tree("data", {"a.wav": encoded(tone(1))})
    result = export_clips(extends="log-mel")
    [bands] = result.tensors(result.samples[0]).values()
    assert bands.shape == (80, 3000)
    assert bands[:, 50].argmax() == 11  # Slaney's bands are 37.2 Hz apart below 1 kHz


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (encoded(tone())[:-1000], "truncated"),
        (encoded(tone(3), form="FLAC")[:-3000], "truncated|damaged"),
        (b"no sound", "damaged, or not WAV, FLAC"),
        (encoded(tone(0)), "empty"),
        (encoded(np.array([np.nan]), subtype="FLOAT"), "has NaN"),
        (encoded(tone(2), rate=1), "has over 250,000,000 values"),
    ],
    ids=range(6),
)
def test_an_unusable_clip_is_named(data, reason):
    write_tree("data", {"good.wav": encoded(tone()), "bad.wav": data})
    with pytest.raises(UserError, match=f"bad.wav: ({reason})"):
        export_clips()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data/x/1.trans.txt", "a YES, AND NO\r\n\r\nb NO\r\ngone SO\r\n"),
        ("text", "a YES, AND NO\nb NO\n"),
        ("t.tsv", "client\tpath\tsentence\n7\tb.mp3\tNO\n7\ta.mp3\tYES, AND NO\n"),
        ("t.csv", 'file_name,transcription\nC:\\clips\\x\\a.wav,"YES, AND NO"\nx/b.wav,NO\n'),
        ("t.csv", "a|YES, AND NO\nb|NO\n"),
        (
            "t.json",
            "\n".join(
                json.dumps({"audio_filepath": f"/d/x/{name}.wav", "text": text})
                for name, text in (("a", "YES, AND NO"), ("b", "NO"))
            ),
        ),
    ],
)
def test_transcripts_come_from_beside_the_clips_or_from_a_table(name, text):
    write_tree(".", {f"data/x/{one}.wav": encoded(tone()) for one in "ab"} | {name: text.encode()})
    result = export_clips({"missing": "skip"} if name.startswith("data") else {"labels": name})
    assert [one["truth"] for one in result.texts] == ["YES, AND NO", "NO"]


def test_a_clip_with_no_transcript_or_with_two_is_refused():
    write_tree("data", {"a.wav": encoded(tone()), "b.wav": encoded(tone()), "1.trans.txt": b"a X"})
    with pytest.raises(UserError, match=r"1 clip with no transcript(.|\n)*b.wav"):
        export_clips()
    assert export_clips({"unlabelled": "keep"}).texts[1] == {"source": "b.wav"}
    Path("data/1.trans.txt").write_text("a X\nb Y\na Z")
    with pytest.raises(UserError, match=r"line 3: a\.wav has another transcript"):
        export_clips()


def test_an_empty_transcript_is_kept_but_a_table_of_only_those_is_refused():
    write_tree("data", {"a.wav": encoded(tone()), "b.wav": encoded(tone())})
    Path("text.csv").write_text("file,text\na.wav,\nb.wav,\n")
    with pytest.raises(UserError, match=r"every transcript in text\.csv is empty"):
        export_clips({"labels": "text.csv"})
    Path("text.csv").write_text("file,text\na.wav,\nb.wav,NO\n")
    assert [text["truth"] for text in export_clips({"labels": "text.csv"}).texts] == ["", "NO"]


def test_the_windows_of_a_clip_are_joined_and_a_higher_wer_is_a_drop(cli):
    write_tree("data", {"a.wav": encoded(tone(0.3)), "1.trans.txt": b"a Ab, b ba!"})
    result = export_clips(length=3200)
    Path("letters.txt").write_text("|\nA\nB\n")

    def results(folder, *windows):
        steps = iter(np.eye(4, dtype="f4")[[*one, *[0] * (9 - len(one))]] for one in windows)
        write_results(result, lambda *_: [next(steps)], folder=folder)

    results("good", [2, 2, 3, 1, 3], [3, 0, 2])
    results("npu", [2, 3, 1, 3], [3, 0, 3])
    keys = {"task": "transcription", "dictionary": "letters.txt"}
    assert score(cli, "good", **keys)["wer"] == 0
    found = score(cli, against="good", require={"drop": 0.5}, **keys)
    assert (found["word_errors"], found["words"]) == (1, 3)
    assert (found["against"]["measure"], found["against"]["difference"]) == ("wer", 1 / 3)
    flags = ("--task=transcription", "--dictionary=letters.txt", "--require={drop: 0.1}")
    assert "0.3333 above" in cli.refuses("score", "out", "npu", "--against=good", *flags)


def test_a_transcript_whose_clip_is_missing_stops_the_export():
    write_tree("data", {"a.wav": encoded(tone()), "1.trans.txt": b"a X\ngone Y"})
    with pytest.raises(UserError, match=r"names 1 sample that the source lacks(.|\n)*gone"):
        export_clips()
    assert export_clips({"missing": "skip"}).manifest.summary["missing"] == 1
