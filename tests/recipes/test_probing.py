import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensormill.config.load import check_config
from tensormill.recipes.apply import Pipeline
from tensormill.recipes.probing import picture_facts, placement
from tensormill.recipes.resolve import resolve

LETTERBOX = [{"resize": {"rule": "fit", "size": 320}}, {"pad": {"size": 320, "value": 255}}]
RECIPES = [
    {"extends": "torchvision"},
    {"extends": "torchvision", "rule": "stretch", "filter": "bicubic", "color": "bgr"},
    {"steps": [*LETTERBOX, {"layout": "chw"}]},
    {"steps": [{"pad": {"multiple": 32, "anchor": "top-left"}}, {"layout": "chw"}]},
]


def as_processor(recipe):
    """Our own steps stand for a processor here, since their geometry is known."""
    pipeline = Pipeline(resolve(check_config({"recipes": {"r": recipe}}, "").spec("r")), 10**8)

    def process(image):
        pixels = np.asarray(image)[..., :: -1 if pipeline.decode.color == "bgr" else 1]
        made = pipeline.for_size(pixels.shape[:2]).apply(np.ascontiguousarray(pixels))
        return {"pixel_values": np.asarray(made).transpose(2, 0, 1)}

    return pipeline, process


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_measured_place_of_an_image_is_within_a_pixel(recipe):
    pipeline, process = as_processor(recipe)
    facts = picture_facts(process)
    assert facts["color"] == pipeline.decode.color

    @given(st.tuples(st.integers(200, 640), st.integers(200, 640)))
    def check(size):
        known = pipeline.for_size(size)
        top, left, height, width = placement(process, size, known.size, facts)
        own = known.placement
        edges = (own.top, own.left, own.top + own.height, own.left + own.width)
        assert (top, left, top + height, left + width) == pytest.approx(edges, abs=1)

    check()


def test_patches_are_no_picture():
    assert picture_facts(lambda image: {"pixel_values": np.zeros((5, 3, 32, 32))}) is None
