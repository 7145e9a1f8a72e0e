"""In every form of truth, outputs made from it are perfect, and finding nothing is worthless."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import sequences
from support.scenarios import texts as made
from support.scoring import last_score, refusal, score, write_results

ALPHABETS = [made.LATIN, made.CHINESE, "กขคง่้", "あいカキー", "نوربا"]


def write_csv(path, rows, **dialect):
    with Path(path).open("w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def write_json_lines(path, records):
    write_lines(path, map(json.dumps, records))


# From a file's name to what writes it, given each sample's name and text.
TRANSCRIPTS = {
    "paddle.txt": lambda path, rows: write_lines(path, (f"imgs/{n}\t{t}" for n, t in rows)),
    "kaldi": lambda path, rows: write_lines(path, (f"{Path(n).stem} {t}" for n, t in rows)),
    "icdar.txt": lambda path, rows: write_lines(path, (f'{n}, "{t}"' for n, t in rows)),
    "table.csv": lambda path, rows: write_csv(path, [("file_name", "text"), *rows]),
    "ljspeech.csv": lambda path, rows: write_csv(path, rows, delimiter="|"),
    "common_voice.tsv": lambda path, rows: write_csv(
        path, [("id", "path", "sentence"), *(("x", *row) for row in rows)], delimiter="\t"
    ),
    "nemo.json": lambda path, rows: write_json_lines(
        path, ({"filepath": n, "duration": 1.5, "text": t} for n, t in rows)
    ),
}


@pytest.mark.parametrize("kind", ["images", "audio"])
@pytest.mark.parametrize(("seed", "name"), list(enumerate(TRANSCRIPTS)))
def test_transcription(cli, kind, seed, name):
    letters = ALPHABETS[seed % len(ALPHABETS)]
    texts = made.phrases(seed, letters)
    suffix = "png" if kind == "images" else "wav"
    TRANSCRIPTS[name](name, [(f"{n:02}.{suffix}", text) for n, text in enumerate(texts)])
    keys = {"task": "transcription", "dictionary": "dict.txt"}
    if kind == "images":
        tensors = made.export_lines(cli, texts)
        keys["truth"] = name
    else:
        tensors = made.export_clips(texts, labels=name)
    write_lines("dict.txt", letters)
    classes = ["", *letters, " "]

    def write(said):
        def outputs(sample, _):
            number = int(sample.stem)
            path = made.ctc_path(said[number], classes, 20)
            return [made.logits_for(path, len(classes), number)]

        write_results(tensors, outputs, "npy")

    write(texts)
    found = score(cli, **keys)
    assert (found["exact_match"], found["wer"], found["cer"]) == (1, 0, 0)
    write([""] * len(texts))
    assert "all alike" in refusal(cli, **keys)
    assert [last_score()[name] for name in ("exact_match", "wer", "cer")] == [0, 1, 1]


def write_squad(path, rows):
    paragraphs = [
        {"context": context, "qas": [{"id": n, "question": asked, "answers": [{"text": answer}]}]}
        for n, (asked, context, answer) in enumerate(rows)
    ]
    Path(path).write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))


def hub_records(rows):
    return [{"question": q, "context": c, "answers": {"text": [a]}} for q, c, a in rows]


QUESTIONS = {
    "squad.json": write_squad,
    "hub.jsonl": lambda path, rows: write_json_lines(path, hub_records(rows)),
    "hub.parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(hub_records(rows)), path),
    "table.csv": lambda path, rows: write_csv(path, [("question", "context", "answers"), *rows]),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(QUESTIONS)))
def test_answering(cli, seed, name):
    QUESTIONS[name](name, list(made.questions(seed)))
    tensors = sequences.export_texts(name, length=made.TOKENS)
    write_results(tensors, lambda sample, _: list(made.span_logits(tensors, seed, sample)), "npy")
    found = score(cli, task="answering")
    assert (found["f1"], found["exact_match"]) == (1, 1)
    write_results(tensors, lambda *_: list(np.zeros((2, made.TOKENS), "f4")), "npy")
    assert "all alike" in refusal(cli, task="answering")
    assert last_score()["exact_match"] == 0


@pytest.mark.parametrize(
    ("seed", "line"),
    list(enumerate(["{word} NN I-NP {tag}", "{word}\t{tag}", "{number}\t{word}\t{tag}\tO"])),
)
def test_tagging(cli, seed, line):
    lines = []
    for sentence in made.tagged_sentences(seed):
        numbered = enumerate(sentence, 1)
        lines += [line.format(number=n, word=word, tag=tag) for n, (word, tag) in numbered]
        lines.append("")
    write_lines("a.conll", lines)
    tensors = sequences.export_texts("a.conll", length=made.TOKENS)
    write_lines("tags.txt", made.TAGS)
    keys = {"task": "tagging", "classes": "tags.txt"}
    write_results(tensors, lambda sample, _: [made.tag_logits(tensors, seed, sample)], "npy")
    found = score(cli, **keys)
    assert (found["f1"], found["accuracy"]) == (1, 1)
    write_results(tensors, lambda *_: [np.zeros(made.TOKENS, "i8")], "npy")
    assert "the results are" in refusal(cli, **keys)
    assert last_score()["f1"] == 0
