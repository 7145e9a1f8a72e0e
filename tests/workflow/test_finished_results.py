"""A file of COCO results as a score's `outputs`, in the workflow."""

import json
from pathlib import Path

import pytest

from support import detections as made
from support.project import Project

pytestmark = pytest.mark.workflow


def test_finished_results_are_scored_against_others_and_again_when_they_change(tmp_path):
    made.scenes(3)
    annotations = json.loads(Path("truth.json").read_text())["annotations"]
    results = [annotation | {"score": 0.9} for annotation in annotations]
    Path("all.json").write_text(json.dumps(results))
    Path("board.json").write_text(json.dumps(results[:-2]))
    common = {"images": "val/small", "task": "detection", "truth": "truth.json"}
    project = Project(tmp_path)
    project.configure(
        images={"val": {"source": "data", "labels": "none", "recipes": ["small"], "shards": 1}},
        recipes={"small": {"extends": "yolo", "size": 32}},
        scores={
            "reference": common | {"outputs": "all.json"},
            "board": common | {"outputs": "board.json", "against": "reference"},
        },
    )
    project.run("scores")
    found = json.loads(Path("results/scores/board/score.json").read_text())
    assert found["against"]["value"] == pytest.approx(1)
    assert 0.5 < found["ap"] == found["mask_ap"] < 0.9
    assert not project.planned("scores")
    Path("board.json").write_text(json.dumps(results))
    assert {"get_outputs", "write_score"} <= project.planned("scores")
