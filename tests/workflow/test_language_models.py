"""A trained language model, against transformers' own loss."""

import json
from pathlib import Path

import pytest

from support.oracle import ask_oracle
from support.project import Project

pytestmark = [pytest.mark.workflow, pytest.mark.oracle]
MODEL = "distilbert/distilgpt2"


def test_perplexity_with_overlap_and_left_padding_is_that_of_transformers(tmp_path, public_data):
    text = (public_data / "text/wikitext2_test_head.txt").read_text()[:500]
    Path("wiki.txt").write_text(text)
    project = Project(tmp_path)
    project.configure(
        texts={"wiki": {"source": "wiki.txt", "format": "stream", "recipes": ["gpt"], "shards": 1}},
        recipes={"gpt": {"huggingface": MODEL, "length": 48, "overlap": 16, "pad_side": "left"}},
        scores={"ppl": {"texts": "wiki/gpt", "huggingface": MODEL, "task": "language_model"}},
    )
    project.run("scores")

    question = {"model": MODEL, "text": text, "length": 48, "overlap": 16}
    expected = ask_oracle("envs/torch.yaml", "perplexity.py", question, tmp_path)
    found = json.loads(Path("results/scores/ppl/score.json").read_text())
    assert found["tokens"] == expected["tokens"]
    assert found["perplexity"] == pytest.approx(expected["perplexity"], rel=1e-4)
    [stored] = Path("work").rglob("outputs.bin")
    assert stored.stat().st_size < found["count"] * 48 * 50_257 * 4
