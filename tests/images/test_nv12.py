import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.files import encoded, noise, write_tree


@pytest.mark.parametrize("color", ["rgb", "bgr"])
def test_the_planes_are_jpegs_ycbcr_and_the_config_turns_them_back(cli, color):
    image = noise(size=(8, 6)).resize((16, 12), Image.Resampling.NEAREST)
    write_tree("data", {"a.png": encoded(image, "PNG")})
    steps = "{crop: {size: [12, 16]}}, {layout: nv12}, {aipp: {crop: 8}}"
    cli("bin", "data", "out", "--recipe", f"{{steps: [{steps}], color: {color}}}")

    planes = np.fromfile("out/bin/a.bin", "u1").reshape(18, 16).astype(int)
    chroma = planes[12:].reshape(6, 8, 2).repeat(2, 0).repeat(2, 1)
    yuv = np.dstack([planes[:12], chroma])
    assert np.abs(yuv - np.asarray(image.convert("YCbCr"))).max() <= 1

    keys = dict(re.findall(r"(\w+) : (\S+)", Path("out/aipp.cfg").read_text()))
    assert (keys["input_format"], keys["src_image_size_h"]) == ("YUV420SP_U8", "12")
    matrix = np.array([[int(keys[f"matrix_r{i}c{j}"]) for j in range(3)] for i in range(3)])
    on_chip = (yuv - [int(keys[f"input_bias_{i}"]) for i in range(3)]) @ matrix.T / 256
    assert np.abs(on_chip - np.asarray(image)[..., :: -1 if color == "bgr" else 1]).max() < 2
    assert Path("out/prep_bin.info").read_text().endswith(" 16 12\n")


@pytest.mark.parametrize(
    ("recipe", "said"),
    [
        ("{extends: tresnet, layout: nv12}", "with no cast"),
        ("{steps: [{crop: {size: 7}}, {layout: nv12}]}", "one even size"),
        ("{extends: aipp, layout: nv12, aipp_crop: 222}", "starts at an even pixel"),
    ],
)
def test_what_nv12_cannot_hold_is_refused(cli, recipe, said):
    assert said in cli.refuses("bin", ".", "out", "--recipe", recipe)
