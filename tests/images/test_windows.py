from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.files import encoded, noise, read_table, read_tree, write_tree
from tensormill.recipes.steps import Resize, Windows

RECIPE = "{steps: [{windows: {size: [16, 20], stride: 12}}, {layout: hwc}]}"


def pictures(**sizes):
    files = {f"cat/{name}.png": encoded(noise(size=size), "PNG") for name, size in sizes.items()}
    return write_tree("data", files)


def test_each_window_is_a_sample_with_its_place(cli):
    pictures(a=(40, 20), a_w0=(20, 16))
    Path("l.txt").write_text("a.png 3\na_w0.png 4\n")
    printed = cli(
        "bin", "data", "out", "--recipe", RECIPE, "--labels", "l.txt", "--calibration", "7"
    )
    assert "exported 2 of 2 images" in printed
    assert "cut into 7 windows" in printed
    assert "renamed" not in printed
    rows = read_table("out/samples.tsv")
    assert [row["bin"] for row in rows] == [*(f"a_w{n}.bin" for n in range(6)), "a_w0_w0.bin"]
    places = [(int(row["crop_top"]), int(row["crop_left"])) for row in rows[:6]]
    assert places == [(top, left) for top in (0, 4) for left in (0, 12, 20)]
    pixels = np.asarray(noise(size=(40, 20)))
    for row, (top, left) in zip(rows, places, strict=False):
        assert (
            Path("out/bin", row["bin"]).read_bytes()
            == pixels[top : top + 16, left : left + 20].tobytes()
        )
    for name in ("prep_bin.info", "val_label.txt"):
        assert len(Path("out", name).read_text().splitlines()) == 7
    cli("verify", "out")


def test_an_update_keeps_the_other_images_windows_and_leaves_none_over(cli):
    cli("bin", pictures(a=(40, 20), b=(40, 20)), "out", "--recipe", RECIPE)
    write_tree("data", {"cat/b.png": encoded(noise(size=(32, 16)), "PNG")})
    assert "6 tensors kept, 2 made" in cli("bin", "data", "out", "--recipe", RECIPE)
    cli("bin", "data", "fresh", "--recipe", RECIPE)
    assert read_tree("out/bin") == read_tree("fresh/bin")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("{windows: {size: 64, stride: 8}}", "40x20 is less than one window"),
        ("{windows: {size: 8, stride: 9}}", "would leave pixels out"),
        ("{windows: {size: 8, stride: 8}}, {crop: {size: 4}}", "windows comes once, after"),
        ("{resize: {rule: fit, size: 8, longest: 9}}", "a cap needs the rule short-side"),
    ],
)
def test_refusals(cli, steps, message):
    recipe = f"{{steps: [{steps}, {{layout: chw}}]}}"
    assert message in cli.refuses("bin", pictures(a=(40, 20)), "out", "--recipe", recipe)


@given(*[st.integers(1, 20)] * 2, *[st.integers(0, 50)] * 3)
def test_windows_cover_every_pixel_and_stay_inside(side, stride, more, taller, wider):
    step = Windows((side + more,) * 2, (min(stride, side + more),) * 2)
    seen = np.zeros((side + more + taller, side + more + wider), int)
    corners = step.corners(seen.shape)
    for top, left in corners:
        seen[top : top + step.size[0], left : left + step.size[1]] += 1
    assert seen.all()
    assert seen.sum() == len(set(corners)) * (side + more) ** 2


@pytest.mark.parametrize(
    ("size", "once", "twice"),
    [((480, 640), (800, 1067), (800, 1066)), ((375, 1242), (402, 1333), (403, 1333))],
)
def test_a_capped_side_is_rounded_once_or_twice(size, once, twice):
    assert Resize("short-side", (800, 800), rounding="half-up", longest=1333).new_size(size) == once
    assert (
        Resize("short-side", (800, 800), longest=1333, cap_rounding="half-up").new_size(size)
        == twice
    )
