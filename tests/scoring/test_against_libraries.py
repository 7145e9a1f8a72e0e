import numpy as np
import pytest
from pycocotools import mask as rle

from support.oracle import ask_oracle
from tensormill.exports.geometry import Frame, Resampler
from tensormill.recipes.steps import Resize
from tensormill.recipes.steps.state import TensorKind
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.detr import Detr
from tensormill.scoring.heads.yolo import YoloV8
from tensormill.scoring.tasks.instance_masks import pasted

pytestmark = pytest.mark.oracle
FRAME = Frame((96, 160), (96, 160), 1, 1, 0, 0)
SIZES = np.random.default_rng(0).integers(20, 700, (300, 2)).tolist()


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    question = {"folder": folder, "sizes": SIZES}
    sizes = ask_oracle("tests/oracles/torch-tests.yaml", "vision_heads.py", question, folder)
    return {**np.load(folder / "arrays.npz"), "sizes": sizes}


@pytest.mark.parametrize(
    ("head", "outputs", "rows"),
    [
        (YoloV8, ["v8_table"], "v8_rows"),
        (YoloV8, ["v8_0", "v8_1", "v8_2"], "v8_rows"),
        (Detr, ["detr_0", "detr_1"], "detr_rows"),
    ],
)
def test_heads_equal_ultralytics_and_transformers(theirs, head, outputs, rows):
    expected = Expected(inputs=TensorKind("float32", "chw", "rgb", FRAME.size), classes=7)
    decoder = head(head.Options(), expected)
    found = decoder.decode({name: theirs[name] for name in outputs}, FRAME)
    assert len(theirs[rows]) >= 20
    assert np.column_stack(found[:3]) == pytest.approx(theirs[rows], abs=1e-3)


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("height", [7, 97])
def test_logits_are_resized_as_by_pytorch(theirs, height, align):
    ours = Resampler.plain((13, 21), (height, 50), align).bilinear(theirs["logits"][0, 0])
    assert ours == pytest.approx(theirs[f"resized_{height}_{align}"][0, 0], abs=1e-4)


def test_a_mask_is_pasted_as_by_grid_sample(theirs):
    [ours] = pasted(theirs["mask"], theirs["box"], FRAME)
    assert np.array_equal(rle.decode(ours), theirs["pasted"][0, 0])


def test_a_capped_side_is_torchvisions(theirs):
    step = Resize("short-side", (80, 80), longest=133, cap_rounding="floor")
    assert [list(step.new_size(size)) for size in SIZES] == theirs["sizes"]
