import json
from dataclasses import replace
from pathlib import Path

import pytest

from support.files import jpegs, write_tree
from tensormill.config.load import check_config
from tensormill.config.recipes import recipe_spec
from tensormill.core.manifest import Manifest
from tensormill.parity.counterpart import counterpart
from tensormill.recipes.check import check
from tensormill.recipes.providers import PROVIDERS, provider_of
from tensormill.recipes.resolve import required_packages, resolve

ANSWER = {
    "input_size": [3, 288, 288],
    "interpolation": "bilinear",
    "mean": [0.5, 0.5, 0.5],
    "std": [0.5, 0.5, 0.5],
    "crop_pct": 1.0,
    "crop_mode": "center",
    "timm": "1.0.32",
}


def spec_of(**recipe):
    return recipe_spec("r", check_config({"recipes": {"r": recipe}}, "config").recipes)


def test_a_timm_recipe_follows_the_answer():
    spec = spec_of(timm="resnet18", test_size=True)
    provider = provider_of(spec)
    assert (provider, provider.env(spec)) == (PROVIDERS["timm"], "torch")
    assert provider.request(spec) == {"name": "resnet18", "test_size": True}
    assert provider.model(spec) == "resnet18"
    assert provider.versions(ANSWER) == {"timm": "1.0.32"}
    assert [check(resolve(spec, one)).size for one in (None, ANSWER)] == [(224, 224), (288, 288)]
    assert provider_of(spec_of(extends="tresnet")) is None


def test_required_packages():
    assert required_packages(spec_of(extends="tresnet")) == {}
    both = {"cv2": "opencv-python-headless", "timm": "timm"}
    assert required_packages(spec_of(timm="resnet18", library="opencv")) == both


def test_a_change_that_timm_cannot_follow_goes_to_torchvision_or_to_nobody():
    changes = [{"size": 96}, {"layout": "hwc"}, {"library": "opencv"}]
    specs = [spec_of(timm="resnet18", **one) for one in changes]
    assert [counterpart(one, resolve(one)) for one in specs] == ["timm", "torchvision", None]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("resnet18.a1_in1k", "'{timm: resnet18.a1_in1k}'"),
        ("vit_base_patch16_224", "'{timm: vit_base_patch16_224}'"),
        ("resnet50", "Did you mean 'tf-resnet50'? For a timm model, the recipe is"),
    ],
)
def test_a_models_name_in_place_of_a_recipe(cli, name, advice):
    assert advice in cli.refuses("bin", "data", "out", "--recipe", name)
    assert advice in cli.refuses("recipes", name)


def test_a_name_on_the_hub_and_a_slip(cli):
    assert "'{huggingface: facebook/dinov2-small}'" in cli.refuses(
        "recipes", "facebook/dinov2-small"
    )
    assert "'{timm: resnet18.a1_in1k}'" in cli.refuses("recipes", "timm/resnet18.a1_in1k")
    assert "timm" not in cli.refuses("recipes", "yollo")


def test_a_timm_recipes_steps_are_shown_only_for_the_model_that_was_asked_about(cli):
    Path("config.yaml").write_text(
        "recipes: {r: {timm: a, color: bgr}, other: {timm: b}, large: {timm: a, test_size: true}}"
    )
    answer = ANSWER | {"request": {"name": "a", "test_size": False}}
    write_tree("work/providers", {"other/answer.json": json.dumps(answer).encode()})
    write_tree("work/providers", {"damaged/answer.json": b"{"})
    printed = cli("recipes")
    assert "r:  # float32 3x288x288 BGR; a in timm 1.0.32\n  steps:" in printed
    assert "other:  # timm gives the steps of b when" in printed
    assert "large:  # timm gives the steps of a when" in printed


def test_a_timm_recipes_steps_are_shown_from_its_export_once_work_is_cleaned(cli):
    cli("bin", write_tree("data", jpegs("a.jpg")), result := Path("results/images/val/r"), "-j1")
    manifest = Manifest.read(result)
    replace(manifest, settings=manifest.settings | {"timm": "a"}).write(result)
    Path("config.yaml").write_text("recipes: {r: {timm: a}}")
    assert f"a, as it was last exported to {result}\n  steps:" in cli("recipes")
    Path("config.yaml").write_text("recipes: {r: {timm: b}}")
    assert "timm gives the steps of b when" in cli("recipes")
