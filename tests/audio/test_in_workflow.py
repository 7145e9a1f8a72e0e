"""Published forms of audio through Snakemake, in the rules' own envs."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from support.clips import encoded, tone
from support.files import read_table, write_tree
from support.in_full import in_full
from support.oracle import ask_oracle
from support.project import Project

pytestmark = pytest.mark.workflow


def test_parquet_and_linked_recordings_are_exported_and_watched(tmp_path):
    write_tree(".", {"corpus/r.wav": encoded(tone(1)), "kaldi/segments": b"u r 0.25 0.75"})
    Path("kaldi/wav.scp").write_text(f"r {tmp_path}/corpus/r.wav")
    Path("kaldi/corpus").symlink_to(tmp_path / "corpus")
    audio = [{"array": tone(1)[4000:12_000], "sampling_rate": 16_000}]
    pyarrow.parquet.write_table(pyarrow.table({"audio": audio}), "test.parquet")
    keys = {"recipes": ["fbank"], "shards": 1}
    project = Project(tmp_path)
    project.configure(
        audio={"a": {"source": "kaldi", **keys}, "b": {"source": "test.parquet", **keys}}
    )
    project.run("prep_bin")
    ours, theirs = (np.fromfile(path, "f4") for path in Path("results").glob("audio/*/*/bin/*"))
    assert (len(ours), ours.argmax() % 80) == (48 * 80, theirs.argmax() % 80)
    Path("corpus/r.wav").write_bytes(encoded(tone(1, pitch=880)))
    assert "export_shard" in project.planned()


@in_full
@pytest.mark.oracle
def test_hugging_faces_speaker_models_and_classifiers(tmp_path, public_data):
    files = {path.stem: path for path in sorted(public_data.glob("speech/*/*-000[12].flac"))}
    speakers = {clip: f"s{clip[:4]}" for clip in files}
    names = sorted(set(speakers.values()), reverse=True)  # so that only their names pair them
    trials = [(a, b, speakers[a] == speakers[b]) for a, b in combinations(files, 2)]
    tables = {
        "wav.scp": [f"{clip} flac -c -d -s {path} |" for clip, path in files.items()],
        "segments": [f"{clip} {clip} 0.5 2" for clip in files],
        "utt2spk": [f"{clip} {speaker}" for clip, speaker in speakers.items()],
        "trials": [f"{int(same)} {a} {b}" for a, b, same in trials],
    }
    write_tree("kaldi", {name: "\n".join(lines).encode() for name, lines in tables.items()})
    Path("kaldi/speech").symlink_to(public_data / "speech")
    clips = {clip: (path, 8000, 32_000) for clip, path in files.items()}
    question = {"folder": tmp_path, "classes": names, "clips": clips}
    theirs = ask_oracle("envs/torch.yaml", "speaker_models.py", question, tmp_path)

    keys = {"audio": "a/r", "allow_chance": True}
    project = Project(tmp_path)
    project.configure(
        audio={"a": {"source": "kaldi", "label_type": "classes", "recipes": ["r"], "shards": 1}},
        recipes={"r": {"huggingface": "XVector"}},
        scores={
            "same": keys
            | {"huggingface": "XVector", "task": "verification", "truth": "kaldi/trials"},
            "who": keys | {"huggingface": "SequenceClassification"},
        },
    )
    assert "6 of 6 compared equal" in project.run("scores", "parity").output
    vectors = {
        clip: np.array(row) / np.linalg.norm(row) for clip, row in theirs["embeddings"].items()
    }
    threshold = json.loads(Path("results/scores/same/score.json").read_text())["threshold"]
    assert [
        row["answer"] == "same" for row in read_table("results/scores/same/predictions.tsv")
    ] == [vectors[a] @ vectors[b] >= threshold - 1e-6 for a, b, _ in trials]
    rows = read_table("results/scores/who/predictions.tsv")
    assert {row["source"]: sorted(names)[int(row["top1"])] for row in rows} == {
        clip: names[np.argmax(logits)] for clip, logits in theirs["logits"].items()
    }
