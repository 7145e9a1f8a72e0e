import base64
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.files import encoded, jpegs, write_tree


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_and_nothing_is_fetched(cli):
    names = ['<script>alert("&amp;")', "<marquee>猫"]
    files = jpegs(*(f"{name}/{name}.jpg" for name in names)) | {f"{names[1]}/<blink>.jpg": b"x"}
    cli("bin", write_tree("data", files), "out", "--on-error", "skip")
    page = Page("out/report.html")
    assert page.tags.isdisjoint({"script", "marquee", "blink", "link"})
    assert {*names, f"{names[1]}/<blink>.jpg"} <= set(page.texts)
    assert [source[:23] for source in page.sources] == ["data:image/jpeg;base64,"] * 4


@pytest.mark.parametrize("recipe", ["torchvision", "aipp", "{extends: ppocr-rec, size: 40}"])
def test_the_sheet_turns_tensors_back_into_their_colours(cli, recipe):
    write_tree("data", {"a.png": encoded(Image.new("RGB", (50, 50), (200, 90, 10)), "PNG")})
    cli("bin", "data", "out", "--recipe", recipe)
    for source in Page("out/report.html").sources:
        picture = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        assert np.asarray(picture).mean(axis=(0, 1)) == pytest.approx((200, 90, 10), abs=2)


def test_channel_statistics(cli):
    colours = {"a.png": (0, 51, 255), "b.png": (255, 51, 255)}
    write_tree("data", {n: encoded(Image.new("RGB", (9, 9), c), "PNG") for n, c in colours.items()})
    cli("bin", "data", "out")
    texts = Page("out/report.html").texts
    row = texts.index("R")
    assert texts[row : row + 9] == ["R", "0", "1", "0.5", "0.5", "G", "0.2", "0.2", "0.2"]
