"""The digests that timm gives on x86-64, with no workflow, so that .ci/arm can check them too."""

import pytest

from support.files import digests_by_source, read_table

RECIPES = {
    "tresnet": "tresnet",
    "resnet18.a1_in1k": "{extends: torchvision, resize: 235, filter: bicubic}",
}


@pytest.mark.parametrize("model", RECIPES)
def test_all_200_photos_give_timms_digests(cli, public_data, model):
    said = cli("bin", public_data / "photos", "out", "--recipe", RECIPES[model], "--jobs", 1)

    assert "kernels" not in said  # as it would say, had it fallen back on Pillow
    expected = read_table(public_data / "photos.expected.tsv")
    assert len(expected) == 200
    assert digests_by_source("out") == {row["name"]: row[f"sha256_{model}"] for row in expected}
