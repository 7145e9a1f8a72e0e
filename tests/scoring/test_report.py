import base64
import io
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.files import encoded, jpegs, write_tree
from tensormill.exports.result import Export
from tensormill.reports.checks import ReportedChecks
from tensormill.reports.page import save_report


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


def test_checks_are_added_to_a_page_that_exists(cli):
    cli("bin", write_tree("data", jpegs("cat/a.jpg")), "results/images/val/r")
    export = Export(Path("results/images/val/r"))
    worst = {"source": "cat/a.jpg", "label": None, "top1": 3, "their_top1": 4, "cosine": 1 / 3}
    against = {"name": "cpu", "top1_agreement": 0.5, "cosine_mean": 0.25, "worst": [worst]}
    records = {
        "parity/val/r/parity.json": {
            "passed": False,
            "equal": 1000,
            "compared": 1021,
            "library": "timm",
            "different": {f"{n}'.jpg": "off" for n in range(21)},
            "on_purpose": {},
        },
        "scores/npu/score.json": {
            "from": "out",
            "count": 1,
            "top1": 1,
            "top5": None,
            "against": against,
        },
        "scores/npu/manifest.json": {},
    }
    about = {"export": export.identity}
    write_tree("results", {name: json.dumps(r | about).encode() for name, r in records.items()})

    save_report(export, ReportedChecks(Path("results"), ["npu"]))

    page = (export.folder / "report.html").read_text()
    assert "Failed</b>: 1,000 of 1,021 tensors compared equal timm&#x27;s bytes.</p>" in page
    assert '<td>19&#x27;.jpg</td><td>off</td></tr><tr><td colspan="2" class="quiet">and 1 m' in page
    assert "<td>100.00%</td><td></td><td>cpu</td><td>50.00%</td><td>0.25</td></tr>" in page
    assert "<td>cat/a.jpg</td><td></td><td>3</td><td>4</td><td>0.333333</td>" in page
    assert "No parity check" not in page
