"""Parquet files with a column of audio."""

import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from support.clips import classes, encoded, export_clips, mp3, tone, truths, waves
from tensormill.core.errors import UserError

FLAC = encoded(tone(), form="FLAC")


def write_rows(name="data/test-00000-of-00001.parquet", names=None, **columns):
    features = {
        column: {"_type": "ClassLabel", "names": own} for column, own in (names or {}).items()
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    Path(name).parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), name)


def files(*paths):
    return [{"bytes": FLAC, "path": path} for path in paths]


def test_every_row_of_every_shard_is_a_clip_with_its_own_transcript():
    audio = [*files("/x/a.flac", "y/a.flac", None), {"bytes": mp3(tone()), "path": "id7"}]
    for shard in (0, 1):
        texts = [f"{shard} {row}" for row in range(4)]
        write_rows(
            f"data/test-0000{shard}-of-00002.parquet", audio=audio, text=texts, label=[1] * 4
        )
    found = truths(export_clips())
    assert len(found) == 8
    names = ("a.flac", "000001_a.flac", "000002.flac", "id7.mp3")
    assert [found[f"00001-of-00002/{name}"] for name in names] == ["1 0", "1 1", "1 2", "1 3"]


@pytest.mark.parametrize("array", [[0.5, -0.25, 0], [16384, -8192, 0], [[1, -0.5, 0], [0, 0, 0]]])
def test_an_array_with_its_rate(array):
    write_rows(audio=[{"array": array, "sampling_rate": 16_000}], sentence=["A"])
    [wave] = waves(export_clips()).values()
    assert wave.tolist() == [0.5, -0.25, 0]


def test_named_classes_are_the_labels_unless_there_are_transcripts():
    keys = {"audio": files("a.flac", "b.flac"), "intent": [2, 0]}
    keys["names"] = {"intent": ["pay", "ask", "buy"]}
    write_rows(**keys)
    assert [clip.label for clip in export_clips().originals] == [2, 0]
    write_rows(**keys, transcription=["I buy", "I pay"])
    assert list(truths(export_clips()).values()) == ["I buy", "I pay"]
    for dataset in ({"label_type": "classes"}, {"label_column": "intent"}):
        assert list(classes(export_clips(dataset)).values()) == ["buy", "pay"]


def test_words_under_the_heading_label_could_be_either():
    write_rows(audio=files("a.flac", "b.flac"), label=["yes", "no"])
    with pytest.raises(UserError, match="could hold classes or transcripts"):
        export_clips()
    assert list(classes(export_clips({"label_type": "classes"})).values()) == ["yes", "no"]
    assert list(truths(export_clips({"label_column": "label"})).values()) == ["yes", "no"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["A"]}, "no column of audio"),
        ({"audio": [*files("a.flac"), {"bytes": None, "path": "b.wav"}]}, r"b\.wav: empty"),
        ({"audio": files("a.flac", "b.flac"), "text": ["A", None]}, "1 clip with no transcript"),
        ({"audio": [{"array": np.array([2**20]), "sampling_rate": 8000}]}, "neither floats nor"),
    ],
)
def test_bad_rows_are_named(columns, message):
    write_rows(**columns)
    with pytest.raises(UserError, match=message):
        export_clips()


def test_clips_are_not_taken_for_images(cli):
    write_rows(audio=files("a.flac"))
    assert "holds clips. Use the `audio` section" in cli.refuses("bin", "data", "out")
