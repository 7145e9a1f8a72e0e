"""Trained models that generate text, on public data with known answers."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from support.files import read_table, write_tree
from support.in_full import IN_FULL, in_full
from support.oracle import ask_oracle
from support.project import Project
from tensormill.exports.result import Export

pytestmark = [pytest.mark.workflow, pytest.mark.oracle]
T5, WHISPER = "google-t5/t5-small", "openai/whisper-tiny"
LENGTH = 48
TRANSLATED = {"texts": "multi30k/t5", "task": "generation"}
HEARD = {"audio": "libri/whisper", "task": "transcription"}


def score(name):
    return json.loads(Path("results/scores", name, "score.json").read_text())


def answers(name):
    return [row["answer"] for row in read_table(Path("results/scores", name, "predictions.tsv"))]


def translation(public_data, limit):
    source = str(public_data / "text/multi30k_2017_50.tsv")
    dataset = {"source": source, "text": "en", "target": "de", "recipes": ["t5"], "shards": 1}
    recipe = {"huggingface": T5, "prefix": "translate English to German: ", "length": LENGTH}
    return {"texts": {"multi30k": dataset | limit}, "recipes": {"t5": recipe}}


def write_ids(folder, model, reference, export, before):
    """The reference's texts, as a device that fills a buffer of int32 would give them."""
    tokenizer = AutoTokenizer.from_pretrained(snapshot_download(model, allow_patterns="*.json"))
    samples = Export(Path("results", export)).samples
    for sample, text in zip(samples, answers(reference), strict=True):
        ids = before + tokenizer.encode(text)
        write_tree(folder, {f"{sample.stem}_0.bin": np.int32(ids + [0] * 99)[:99].tobytes()})


def test_t5_and_its_ids_with_no_dictionary(tmp_path, public_data):
    sections = translation(public_data, {} if IN_FULL else {"limit": 2})
    scores = {"t5": TRANSLATED | {"huggingface": T5, "beams": 1, "max_new_tokens": 64}}
    project = Project(tmp_path)
    project.configure(**sections, scores=scores)
    project.run("scores")
    figures = round(score("t5")["bleu"], 4), round(score("t5")["chrf"], 4)
    assert figures == ((0.28, 0.5472) if IN_FULL else (0.1184, 0.45))

    write_ids("npu", T5, "t5", "texts/multi30k/t5", [0])
    scores["board"] = TRANSLATED | {"outputs": "npu", "against": "t5"}
    project.configure(**sections, scores=scores)
    project.run("scores")
    assert score("board")["against"]["changed"] == 0


@in_full
def test_whisper_and_its_ids_with_no_dictionary(tmp_path, public_data):
    clips = {"source": str(public_data / "speech"), "recipes": ["whisper"], "shards": 1}
    sections = {"audio": {"libri": clips}, "recipes": {"whisper": {"huggingface": WHISPER}}}
    scores = {"whisper": HEARD | {"huggingface": WHISPER, "language": "en"}}
    project = Project(tmp_path)
    project.configure(**sections, scores=scores)
    project.run("scores")
    assert (score("whisper")["word_errors"], score("whisper")["words"]) == (100, 554)

    write_ids("npu", WHISPER, "whisper", "audio/libri/whisper", [])
    scores["board"] = HEARD | {"outputs": "npu"}
    project.configure(**sections, scores=scores)
    project.run("scores")
    assert answers("board") == answers("whisper")
    assert score("board")["wer"] == score("whisper")["wer"]


@in_full
def test_an_onnx_copy_of_t5_gives_the_published_figures(tmp_path, public_data):
    question = {"model": T5, "length": LENGTH, "path": tmp_path / "step.onnx"}
    ask_oracle("tests/oracles/torch-tests.yaml", "export_t5_onnx.py", question, tmp_path)
    project = Project(tmp_path)
    scores = {"board": TRANSLATED | {"outputs": "npu"}}
    project.configure(**translation(public_data, {}), scores=scores)
    project.run("prep_bin")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("step.onnx", options)
    export = Export(Path("results/texts/multi30k/t5"))
    for sample in export.samples:
        inputs = {name: tensor[None] for name, tensor in export.tensors(sample).items()}
        ids = [0]
        while ids[-1] != 1 and len(ids) <= 64:
            [logits] = session.run(None, inputs | {"written": np.int64([ids])})
            ids.append(int(logits.argmax()))
        write_tree("npu", {f"{sample.stem}_0.bin": np.int32(ids + [0] * 65)[:65].tobytes()})
    project.run("scores")
    assert (round(score("board")["bleu"], 4), round(score("board")["chrf"], 4)) == (0.28, 0.5472)
