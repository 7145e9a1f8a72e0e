"""Real models' own processors and weights, on public data with known answers."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support.files import digests_by_source, read_table, write_tree
from support.in_full import IN_FULL, in_full
from support.oracle import ask_oracle
from support.project import Project, environment

pytestmark = [pytest.mark.workflow, pytest.mark.oracle]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ANSWERS = "distilbert/distilbert-base-cased-distilled-squad"
SPEECH, DETR = "facebook/wav2vec2-base-960h", "facebook/detr-resnet-50"


def score(name):
    return json.loads(Path("results/scores", name, "score.json").read_text())


def test_each_image_processor_and_back_end_gives_its_own_bytes(tmp_path, public_data):
    rows = read_table(public_data / "photos.huggingface.tsv")[:: 1 if IN_FULL else 10]
    columns = {f"r{number}": name for number, name in enumerate(list(rows[0])[1:])}
    write_tree("data", {r["name"]: (public_data / "photos" / r["name"]).read_bytes() for r in rows})
    recipes = {
        recipe: {"huggingface": name.partition(":")[0]}
        | ({"backend": "pil"} if name.endswith(":pil") else {})
        for recipe, name in columns.items()
    }
    project = Project(tmp_path)
    dataset = {"source": "data", "recipes": list(recipes), "shards": 1}
    project.configure(images={"val": dataset}, recipes=recipes)
    project.run("prep_bin", "results/parity/val/r6/manifest.json")

    for recipe, name in columns.items():
        digests = digests_by_source(project.result(recipe=recipe))
        assert {row["name"]: row[name] for row in rows} == {k: v[:16] for k, v in digests.items()}
    manifest = json.loads((project.result(recipe="r0") / "manifest.json").read_text())
    assert len(manifest["settings"]["steps"]["huggingface"]["revision"]) == 40
    assert project.planned() == set()


def test_sst2_scores_alike_through_transformers_onnx_and_a_devices_files(tmp_path, public_data):
    question = {"model": SENTIMENT, "length": 56, "path": tmp_path / "model.onnx"}
    ask_oracle("tests/oracles/torch-tests.yaml", "export_text_onnx.py", question, tmp_path)
    whole = public_data / "text/sst2_dev.tsv"
    count = 872 if IN_FULL else 100
    Path("part.tsv").write_bytes(b"".join(whole.read_bytes().splitlines(True)[: count + 1]))
    sections = {
        "texts": {
            "whole": {"source": str(whole), "recipes": ["long"], "shards": 1},
            "sst2": {"source": "part.tsv", "recipes": ["short"], "shards": 1},
        },
        "recipes": {
            "long": {"huggingface": SENTIMENT, "length": 128},
            "short": {"extends": "long", "length": 56},  # which every sentence fits
        },
    }
    scores = {
        "reference": {"texts": "sst2/short", "huggingface": SENTIMENT},
        "onnx": {"texts": "sst2/short", "onnx": "model.onnx", "against": "reference"},
    }
    project = Project(tmp_path)
    project.configure(**sections, scores=scores)
    project.run("prep_bin", "scores")
    logits = np.fromfile("work/scores/onnx/outputs.bin", "f4").reshape(count, 2)
    write_tree("npu", {f"{n:06}_0.bin": row.astype("f2").tobytes() for n, row in enumerate(logits)})
    scores["board"] = {"texts": "sst2/short", "outputs": "npu", "against": "reference"}
    project.configure(**sections, scores=scores)
    project.run("scores")

    [hits] = {score(name)["top1_hits"] for name in scores}
    assert hits == 794 if IN_FULL else hits > 80
    files = sorted(Path("results/texts/whole/long/bin/input_ids").iterdir())
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    assert digest.startswith("6a9aaa3d2babc0f0")


def test_squad_and_speech_score_with_no_network_once_staged(tmp_path, public_data, monkeypatch):
    questions = {"source": str(public_data / "text/squad_dev_part.json"), "shards": 1}
    project = Project(tmp_path)
    project.configure(
        texts={"squad": questions | {"recipes": ["qa", "short"]}},
        audio={"libri": {"source": str(public_data / "speech"), "recipes": ["w2v"], "shards": 1}},
        recipes={
            "qa": {"huggingface": ANSWERS, "length": [128, 192, 256, 384], "overlap": 128},
            "short": {"huggingface": ANSWERS, "length": 96, "overlap": 32},
            "w2v": {"huggingface": SPEECH},
        },
        scores={
            "whole": {"texts": "squad/qa", "huggingface": ANSWERS, "task": "answering"},
            "words": {"audio": "libri/w2v", "huggingface": SPEECH, "task": "transcription"},
        },
    )
    project.run("stage")
    monkeypatch.setitem(environment(), "HF_HUB_OFFLINE", "1")
    monkeypatch.setitem(environment(), "HF_HOME", str(tmp_path / "empty"))
    parity = [f"results/parity/{one}/manifest.json" for one in ("squad/short", "libri/w2v")]
    said = project.run("scores", *parity).output

    assert (score("whole")["exact_match_hits"], round(score("whole")["f1"], 5)) == (135, 0.83736)
    assert (score("words")["word_errors"], score("words")["wer"]) == (44, 0.08)
    assert "texts cut into" in said
    assert "64 of 64 compared equal transformers's bytes" in said


def test_a_models_own_code_is_never_run(tmp_path):
    settings = {"auto_map": {"AutoTokenizer": ["mine.Mine", None]}, "tokenizer_class": "Mine"}
    write_tree("model", {"tokenizer_config.json": json.dumps(settings).encode()})
    write_tree(".", {"model/mine.py": f"open({str(tmp_path / 'ran')!r}, 'w')".encode()})
    Path("a.tsv").write_text("text\nhello\n")
    project = Project(tmp_path)
    dataset = {"source": "a.tsv", "recipes": ["r"]}
    project.configure(texts={"a": dataset}, recipes={"r": {"huggingface": "model"}})
    assert "code of its own, which is never run" in project.run("prep_bin", status=1).output
    assert not Path("ran").exists()


@in_full
def test_detr_scores_from_the_photos(tmp_path, public_data):
    shutil.copy(public_data / "coco/instances_val2017.json", "truth.json")
    dataset = {"source": str(public_data / "coco/val2017"), "labels": "none", "recipes": ["detr"]}
    entry = {"images": "coco/detr", "huggingface": DETR, "task": "detection", "truth": "truth.json"}
    project = Project(tmp_path)
    project.configure(
        images={"coco": dataset | {"shards": 1}},
        recipes={"detr": {"huggingface": DETR, "backend": "pil"}},
        scores={"reference": entry},
    )
    project.run("scores")
    assert score("reference")["ap"] == pytest.approx(0.470, abs=0.002)
