"""Clips with classes, and their classification."""

from pathlib import Path

import numpy as np
import pytest

from support.clips import classes, encoded, export_clips, mp3, tone
from support.files import write_tree
from support.scoring import score, write_results
from tensormill.core.errors import UserError

WAV = encoded(tone())


def test_speech_commands_has_no_class_of_noise(cli):
    names = ["yes/a_nohash_0.wav", "no/a_nohash_0.wav", "no/b_nohash_0.wav"]
    write_tree("data", dict.fromkeys([*names, "_background_noise_/tap.wav"], WAV))
    assert not export_clips().classes  # folders are as often speakers or chapters
    Path("data/testing_list.txt").write_text("\n".join(names[:2]))
    result = export_clips({"labels": "folders", "select": "data/testing_list.txt"})
    assert result.classes == {0: "no", 1: "yes"}
    write_results(result, lambda clip, _: [np.float32([2, -2])[:: 1 - 2 * clip.label]], "npy")
    found = score(cli)
    assert (found["top1"], found["count"], found["partial"]) == (1, 2, False)
    with pytest.raises(UserError, match="is no class"):
        export_clips({"labels": "folders", "pattern": "*.wav"})


def test_a_class_in_another_format_neither_vanishes_nor_shifts_the_rest():
    write_tree("data", {"cat/a.mp3": mp3(tone()), "dog/b.wav": WAV, "owl/c.wav": WAV})
    with pytest.raises(UserError, match=r"formats: \[mp3, wav\]"):
        export_clips({"labels": "folders"})
    for formats, labels in ((["mp3", "wav"], [0, 1, 2]), (["wav"], [1, 2])):
        result = export_clips({"labels": "folders", "formats": formats})
        assert [clip.label for clip in result.originals] == labels


@pytest.mark.parametrize(
    "table",
    [
        "filename,fold,target,category,esc10,src_file,take\n"
        "1-7-A-1.wav,1,1,chainsaw,True,7,A\n5-8-A-0.wav,5,0,dog,True,8,A\n5-9-A-1.wav,5,1,chainsaw,False,9,A",
        "slice_file_name,fsID,start,end,salience,fold,classID,class\n"
        "1-7-A-1.wav,7,0.0,0.3,1,1,1,chainsaw\n5-8-A-0.wav,8,1.5,4.5,2,5,0,dog\n5-9-A-1.wav,9,0,4,1,5,1,chainsaw",
    ],
    ids=["esc-50", "urbansound8k"],
)
def test_a_table_gives_its_own_numbers_and_names(table):
    write_tree("data/audio", dict.fromkeys(["1-7-A-1.wav", "5-8-A-0.wav", "5-9-A-1.wav"], WAV))
    Path("meta.csv").write_text(table)
    with pytest.raises(UserError, match="or set `label_type: classes`"):
        export_clips({"labels": "meta.csv"})
    fold = {"select": "meta.csv", "select_where": "fold=5"}
    result = export_clips({"labels": "meta.csv", "label_type": "classes", **fold})
    assert result.classes == {0: "dog", 1: "chainsaw"}
    assert classes(result) == {"audio/5-8-A-0.wav": "dog", "audio/5-9-A-1.wav": "chainsaw"}


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"label_type": "classes"}, "has no classes of its own"),
        ({"labels": "folders", "label_type": "transcripts"}, "is for classes"),
        ({"labels": "none", "label_type": "classes"}, "remove one"),
        ({"label_column": "text"}, "needs a label file"),
    ],
)
def test_no_setting_is_ignored(dataset, message):
    write_tree("data", {"a.wav": WAV})
    with pytest.raises(UserError, match=message):
        export_clips(dataset)


def test_a_clips_windows_count_by_their_lengths(cli):
    write_tree(
        "data", {"no/a.wav": encoded(tone(0.11)), "yes/b.wav": encoded(tone(0.11, pitch=99))}
    )
    result = export_clips({"labels": "folders"}, length=1600)

    def logits(window, _):
        """The last window, a tenth as long, is three times as sure of the wrong class."""
        right = np.float32([1, -1])[:: 1 - 2 * window.label]
        return [right if window.stem.endswith("_w0") else -3 * right]

    write_results(result, logits, "npy")
    assert score(cli)["top1"] == 1
