import json
import shutil
from pathlib import Path

import pytest

from support.archives import devkit
from support.files import digests_by_source, jpegs, labels_by_source, read_table, write_tree
from support.project import Project

pytestmark = pytest.mark.workflow


def test_a_timm_recipe_gives_the_public_digests_and_a_label_edit_decodes_nothing(
    tmp_path, public_data
):
    project = Project(tmp_path)
    labels = Path(shutil.copyfile(public_data / "photos.val_label.txt", "labels.txt"))
    dataset = {"source": str(public_data / "photos"), "labels": str(labels), "shards": 2}
    project.configure(
        images={"val": dataset | {"recipes": ["r18"]}},
        recipes={"r18": {"timm": "resnet18.a1_in1k"}},
    )

    project.run("prep_bin")

    result, expected = project.result(recipe="r18"), read_table(public_data / "photos.expected.tsv")
    digests = {row["name"]: row["sha256_resnet18.a1_in1k"] for row in expected}
    assert digests_by_source(result) == digests
    assert (result / "val_label.txt").read_text() == labels.read_text()
    labels.write_text(labels.read_text().replace(" 5\n", " 6\n"))
    assert project.planned() == {"stage_source", "list_samples", "describe_export"}


def test_an_unknown_timm_model_is_named_before_any_image_is_decoded(tmp_path):
    project = Project(tmp_path)
    write_tree("data", jpegs("a.jpg"))
    recipes = {"r": {"timm": "resnet18.a1_in1"}}
    project.configure(images={"val": {"source": "data", "recipes": ["r"]}}, recipes=recipes)
    output = project.run("prep_bin", status=1).output
    assert "has no model 'resnet18.a1_in1'. Did you mean 'resnet18.a1_in1k'?" in output
    assert "Exporting" not in output


def test_opencv_and_the_devkit_run_in_their_own_envs(tmp_path, cli):
    project = Project(tmp_path)
    write_tree(".", jpegs("val/ILSVRC2012_val_00000002.JPEG") | {"kit.tgz": devkit(b"3\n1\n")})
    dataset = {"source": "val", "labels": "kit.tgz", "recipes": ["yolo", "aipp"], "shards": 1}
    dataset["missing"] = "skip"
    project.configure(images={"val": dataset | {"outputs": ["npy"]}})

    project.run("prep_bin")

    for recipe in ("yolo", "aipp"):
        result = project.result(recipe=recipe)
        cli("bin", "val", recipe, "--recipe", recipe)
        assert digests_by_source(result) == digests_by_source(recipe)
        assert list(labels_by_source(result).values()) == ["2"]
        versions = json.loads((result / "manifest.json").read_text())["versions"]
        assert ("opencv" in versions) == (recipe == "yolo")

    write_tree(project.result(recipe="yolo"), {"npy/notes.txt": b"mine"})
    project.configure(images={"val": dataset | {"outputs": ["npy", "qnn"]}})
    assert "in the way: npy/notes.txt" in project.run("prep_bin", status=1).output
