import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.files import encoded, jpegs, noise, read_table, write_tree
from support.oracle import ask_oracle
from support.project import Project
from tensormill.core.file_states import state_of_files

pytestmark = pytest.mark.workflow
MODEL = "resnet18.a1_in1k"


def read(path):
    return json.loads(Path("results", path).read_text())


@pytest.mark.oracle
def test_the_public_photos_score_alike_through_timm_onnx_and_a_devices_files(tmp_path, public_data):
    question = {"model": MODEL, "path": tmp_path / "model.onnx"}
    ask_oracle("tests/oracles/torch-tests.yaml", "export_onnx.py", question, tmp_path)
    project = Project(tmp_path)
    dataset = {"source": str(public_data / "photos"), "recipes": ["r18"], "shards": 2}
    dataset["labels"] = str(public_data / "photos.val_label.txt")
    sections = {"images": {"val": dataset}, "recipes": {"r18": {"timm": MODEL}}}
    scores = {
        "reference": {"images": "val/r18", "timm": MODEL},
        "onnx": {"images": "val/r18", "onnx": "model.onnx", "against": "reference"},
    }
    project.configure(**sections, scores=scores)
    project.run()

    rows = zip(
        read_table(project.result(recipe="r18") / "samples.tsv"),
        np.load("work/scores/onnx/outputs.npy"),
        strict=True,
    )
    write_tree("npu", {f"{one['bin'][:-4]}_0.bin": row.astype("f2").tobytes() for one, row in rows})
    scores["board"] = {"images": "val/r18", "outputs": "npu", "against": "reference"}
    project.configure(**sections, scores=scores)
    assert project.run("scores").jobs == dict.fromkeys(
        ["stage_source", "get_outputs", "write_score", "scores"], 1
    )

    for name in scores:
        score = read(f"scores/{name}/score.json")
        assert (score["count"], score["top1"], score["top5"]) == (200, 167 / 200, 191 / 200), name
    assert read("scores/board/score.json")["against"]["cosine_min"] > 0.9999
    hits = [
        row["top1"] == row["label"] for row in read_table("results/scores/onnx/predictions.tsv")
    ]
    assert hits == [
        row["top1_hit"] == "1" for row in read_table(public_data / "photos.expected.tsv")
    ]
    page = (project.result(recipe="r18") / "report.html").read_text()
    assert (page.count("83.50%"), "Passed" in page) == (3, True)
    assert project.planned("all") == set()
    project.run("--report", "all.html")
    assert all(name in Path("all.html").read_text() for name in ("report.html", "score.json"))


def test_a_timm_model_that_does_not_fit_is_refused(tmp_path):
    project = Project(tmp_path)
    write_tree("data", jpegs("a.jpg"))
    project.configure(
        images={"val": {"source": "data", "recipes": ["aipp"], "shards": 1}},
        scores={"s": {"images": "val/aipp", "timm": MODEL}},
    )
    message = f"{MODEL} takes float32 3x224x224 or 3x288x288, but .* holds uint8 256x256x3"
    assert re.search(message, project.run("scores", status=1).output)


def test_parity_passes_what_is_on_purpose_and_fails_on_any_other_difference(tmp_path):
    project = Project(tmp_path)
    deep = encoded(Image.fromarray(np.asarray(noise())[..., 0].astype("u2") * 257), "PNG")
    write_tree("data", jpegs("a.jpg", "b.jpg") | {"deep.png": deep})
    recipes = {"own": {"extends": "inception", "color": "bgr", "dtype": "float16", "layout": "hwc"}}
    recipes["small"] = {"extends": "yolo", "size": 32}
    dataset = {"source": "data", "recipes": ["tresnet", *recipes], "shards": 1}
    project.configure(images={"val": dataset | {"parity": {"samples": "all"}}}, recipes=recipes)

    assert "val/small is left out" in project.run("parity").output

    for recipe, library in {"tresnet": "timm", "own": "torchvision"}.items():
        record = read(f"parity/val/{recipe}/parity.json")
        assert (record["passed"], record["library"], record["equal"]) == (True, library, 2)
        assert list(record["on_purpose"]) == ["deep.png"]

    with (project.result() / "bin/b.bin").open("r+b") as file:
        file.write(np.float32(2).tobytes())
    # As if the disk had decayed, or the export would notice the edit and mend it.
    tally = project.result() / ".tensormill/tally.json"
    state = {"tensors": state_of_files(project.result() / "bin", ".bin")}
    tally.write_text(json.dumps(json.loads(tally.read_text()) | state))
    failed = project.run("parity", "--forcerun", "check_parity", "--keep-going", status=1)
    assert "b.jpg: differs in 1 value" in failed.output
    assert list(read("parity/val/tresnet/parity.json")["different"]) == ["b.jpg"]
    assert not Path("results/parity/val/tresnet/manifest.json").exists()
    assert "Failed" in (project.result() / "report.html").read_text()
