"""A real embedder and a real reranker, through transformers and from a device's files."""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from scipy.stats import spearmanr

from support.in_full import IN_FULL
from support.project import Project
from support.scoring import write_results
from tensormill.exports.result import Export

pytestmark = [pytest.mark.workflow, pytest.mark.oracle]
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# Measured without tensormill, on the whole files.
PUBLISHED = {
    "sts": {"spearman": 0.820950, "pearson": 0.840507},
    "qa": {"mrr": 0.764667, "map": 0.716577},
    "reranked": {"mrr": 0.841333, "map": 0.798738},
}


def score(name):
    return json.loads(Path("results/scores", name, "score.json").read_text())


def copy_start(path, name, lines):
    Path(name).write_bytes(
        b"".join(path.read_bytes().splitlines(True)[: None if IN_FULL else lines])
    )


def run_as_device(dataset, file_name, folder):
    """Writes raw files of the tokens' vectors, with NaN at the padding. Returns the real ones."""
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file_name}.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    export = Export(Path("results/texts", dataset, "embed"))
    real = []

    def outputs(sample, _):
        inputs = {name: values[None] for name, values in export.tensors(sample).items()}
        [vectors] = session.run(None, inputs)
        is_real = inputs["attention_mask"] == 1
        real.append(vectors[is_real])
        vectors[~is_real] = np.nan
        return [vectors]

    write_results(export, outputs, "bin", folder)
    return real


def test_minilm_and_its_reranker(tmp_path, public_data):
    copy_start(public_data / "text/stsb_en_test_300.csv", "sts.csv", 40)
    copy_start(public_data / "text/wikiqa_test_25q.tsv", "qa.tsv", 13)  # two whole questions
    questions = {"text": ["Question", "Sentence"], "label": "Label", "group": "QuestionID"}
    sections = {
        "texts": {
            "sts": {"source": "sts.csv", "text": [1, 2], "label": 3, "recipes": ["embed"]},
            "qa": {"source": "qa.tsv", **questions, "recipes": ["embed", "rerank"]},
        },
        "recipes": {
            "embed": {"huggingface": EMBEDDER, "length": [32, 128], "pairs": "separate"},
            "rerank": {"huggingface": RERANKER, "length": 128},
        },
    }
    similarity = {"texts": "sts/embed", "task": "similarity"}
    ranking = {"texts": "qa/embed", "task": "ranking"}
    scores = {
        "sts": similarity | {"huggingface": EMBEDDER},
        "qa": ranking | {"huggingface": EMBEDDER},
        "reranked": ranking | {"texts": "qa/rerank", "huggingface": RERANKER},
    }
    project = Project(tmp_path)
    project.configure(**sections)
    project.run("prep_bin")
    tokens = run_as_device("sts", "model", "sts_out")
    run_as_device("sts", "model_quantized", "int8_out")
    run_as_device("qa", "model", "qa_out")
    limits = {"drop": 0.01 if IN_FULL else 0.05, "cosine_mean": 0.98}
    scores |= {
        "sts_device": similarity | {"outputs": "sts_out"},
        "qa_device": ranking | {"outputs": "qa_out", "against": "qa"},
        "int8": similarity | {"outputs": "int8_out", "against": "sts", "require": limits},
    }
    project.configure(**sections, scores=scores)
    project.run("scores")

    means = np.array([vectors.mean(axis=0) for vectors in tokens])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    labels = [float(row[2]) for row in csv.reader(Path("sts.csv").read_text().splitlines())]
    by_hand = spearmanr(labels, (means[::2] * means[1::2]).sum(axis=1)).statistic
    for name in ("sts", "sts_device"):
        assert score(name)["spearman"] == pytest.approx(by_hand, abs=1e-5)
    assert score("qa_device")["against"]["difference"] == 0
    assert score("qa_device")["against"]["cosine_min"] > 0.99999
    assert 0.98 < score("int8")["against"]["cosine_mean"] < 0.999
    assert score("reranked")["mrr"] >= 0.5
    if IN_FULL:
        for name, figures in PUBLISHED.items():
            assert {key: score(name)[key] for key in figures} == pytest.approx(figures, abs=1e-6)
