"""The one reader of exports, and what programs get from it."""

from pathlib import Path

import pytest

import tensormill
from support.files import jpegs, write_tree
from tensormill.core.errors import UserError
from tensormill.exports.geometry import Frame
from tensormill.exports.result import Export
from tensormill.images.pixel_view import PixelView


def exported(cli, recipe, names=("a.jpg",)):
    cli("bin", write_tree("data", jpegs(*names)), "out", "-j1", "--recipe", recipe)
    return Export(Path("out"))


def test_names_come_back_without_the_quote_for_spreadsheets(cli):
    classes = ["'=1", "'tis", "+", "-(x)", "1", "=", "@b"]
    sources = [f"{name}/={index}.jpg" for index, name in enumerate(classes)]
    exported(cli, "{steps: [{layout: hwc}]}", sources)
    assert "\t'=\t" in Path("out/classes.tsv").read_text()
    export = tensormill.open_export("out")
    assert {item.source: export.classes[item.label] for item in export} == dict(
        zip(sources, classes, strict=True)
    )


@pytest.mark.parametrize(
    "recipe",
    [
        "{steps: [{pad: {size: [60, 52]}}, {layout: chw}]}",
        "{steps: [{pad: {size: [60, 52]}}, {crop: {size: [60, 52]}}, {layout: nv12}]}",
        "{steps: [{decode: {color: grey}}, {pad: {size: [60, 52]}}, {layout: hwc}]}",
        "{steps: [{decode: {color: bgr}}, {pad: {size: [60, 52]}}, {crop: {size: [60, 52]}},"
        " {layout: hwc}]}",
    ],
)
def test_a_sample_has_its_geometry_and_its_shape(cli, recipe):
    export = exported(cli, recipe)
    [sample] = export.samples
    assert sample.frame == Frame((60, 52), (40, 48), scale_y=1, scale_x=1, top=10, left=2)
    assert export.has_geometry
    # The engine knows no recipes, so it works these out from the manifest alone.
    kind = PixelView(export).kind
    assert (sample.shapes, str(export)) == ((kind.shape((60, 52)),), str(kind))


def test_a_functions_tensors_have_no_geometry_and_are_no_pixels(cli):
    Path("prep.py").write_text("def f(path):\n    return [[1, 2, 3], [4, 5, 6]]")
    export = exported(cli, "{python: 'prep.py:f'}")
    assert (export.samples[0].frame, export.has_geometry) == (None, False)
    assert export.frames == [Frame.whole((2, 3))]
    assert PixelView.of(export) is None
    with pytest.raises(UserError, match="holds no pictures"):
        PixelView(export)
