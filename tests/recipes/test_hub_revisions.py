"""A model on the hub stays at the revision that a result has recorded."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from support.hub import Hub, hub_environment
from support.oracle import ask_oracle
from support.project import environment, run_command
from support.web import Answer, serving
from tensormill.core.manifest import Manifest

GOOD_AT_FIRST, GOOD_LATER = 5, 6
PREPARE = """
import sys, tensormill
print(tensormill.prepare("r", "good", config=sys.argv[1])[1])
"""
FETCH = """
import sys
from pathlib import Path
from tensormill.core.console import reporting_errors
from tensormill.recipes import hub
name, out = sys.argv[1], Path(sys.argv[2])
out.mkdir()
with reporting_errors():
    earlier = hub.results_in(Path("results"))
    print(hub.fetch(name, out, with_weights=True, earlier_results=earlier)["revision"])
"""


def tokenizer_files(*words):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    return {
        "config.json": b'{"model_type": "bert"}',
        "tokenizer_config.json": b'{"tokenizer_class": "BertTokenizer"}',
        "vocab.txt": "\n".join(vocabulary).encode(),
        "model.safetensors": " ".join(words).encode(),
    }


@pytest.fixture
def hub():
    """`hub.run` starts a program that knows no other hub."""
    hub = Hub("lab/tok", tokenizer_files("good", "bad"))
    with serving(hub) as server:
        variables = environment() | hub_environment(server.url)
        hub.run = lambda *words, status=0: run_command(*words, env=variables, status=status).output
        yield hub


def test_a_scores_model_stays_until_it_is_moved_or_gone(hub):
    def fetch(name, folder, status=0):
        return hub.run(sys.executable, "-c", FETCH, name, folder, status=status)

    first = hub.revisions["main"]
    result = Path("results/scores/s")
    result.mkdir(parents=True)
    Manifest(
        stage="scores",
        fingerprint=None,
        settings={},
        versions={"revision": first},
        summary={},
        inputs={"outputs": {"path": "lab/tok", "sha256": ""}},
        outputs={"score.json": "0" * 64},
    ).write(result)
    hub.commit(tokenizer_files("bad", "good"))

    assert fetch("lab/tok", "kept").split()[-1] == first
    assert Path("kept/files/model.safetensors").read_text() == "good bad"
    assert fetch("lab/tok@main", "moved").split()[-1] == hub.revisions["main"] != first
    hub.forget(first)
    shutil.rmtree("hf-home")
    message = fetch("lab/tok", "gone", status=1)
    assert f"{result} was made with lab/tok at revision {first}" in message
    assert "lab/tok@main" in message


def test_the_bin_command_stays_at_the_revision_in_its_folder(hub):
    Path("t.csv").write_text("text,label\ngood,1\nbad,0\n")
    for length in (8, 12):
        recipe = f"{{huggingface: lab/tok, length: {length}, inputs: [input_ids]}}"
        hub.run("tensormill", "bin", "t.csv", "out", "-j1", "--recipe", recipe)
        ids = np.fromfile("out/bin/000000.bin", np.int64)
        assert (ids[1], len(ids)) == (GOOD_AT_FIRST, length)
        hub.commit(tokenizer_files("bad", "good"))


@pytest.mark.workflow
def test_a_recipe_stays_through_a_clean_and_new_settings(hub):
    def export(name, length):
        recipe = {"huggingface": name, "length": length, "inputs": ["input_ids"]}
        dataset = {"source": "t.csv", "recipes": ["r"], "shards": 1}
        config = {"texts": {"t": dataset}, "recipes": {"r": recipe}}
        Path("config.yaml").write_text(json.dumps(config))
        hub.run("tensormill", "run", "prep_bin")
        ids = np.fromfile("results/texts/t/r/bin/000000.bin", np.int64)
        return ids[1], len(ids)

    Path("t.csv").write_text("text,label\ngood,1\nbad,0\n")
    assert export("lab/tok", 8) == (GOOD_AT_FIRST, 8)
    hub.commit(tokenizer_files("bad", "good"))
    hub.run("tensormill", "clean")
    shutil.rmtree(".snakemake")
    shutil.rmtree("hf-home")
    assert export("lab/tok", 12) == (GOOD_AT_FIRST, 12)
    assert int(hub.run(sys.executable, "-c", PREPARE, "config.yaml").split()[-1]) == GOOD_AT_FIRST
    assert export("lab/tok@main", 12) == (GOOD_LATER, 12)


@pytest.mark.oracle
def test_a_timm_model_stays_by_its_revision_or_by_an_older_scores_digest(tmp_path):
    name = "test_resnet.r160_in1k"
    hub = Hub(f"timm/{name}", {})

    def answer(request):
        if request.path != "/publish":
            return hub(request)
        hub.commit({"model.safetensors": request.body})
        return Answer()

    with serving(answer) as server:
        hub.store_url = server.url
        question = {"name": name, "result": tmp_path / "score"}
        question["environment"] = hub_environment(server.url)
        loaded = ask_oracle("envs/torch.yaml", "timm_revisions.py", question, tmp_path)
    assert loaded["first"] == loaded["digest alone"] == loaded["revision"]
    assert "are no longer those that" in loaded["digest alone, with no cache"]
    assert loaded["moved"][0] == hub.revisions["main"]
    assert loaded["moved"][1] != loaded["first"][1]
