"""The demo dataset: drawn shapes in class folders, zipped with a few real-life flaws."""

import io
import random
import zipfile
from pathlib import Path

from PIL import Image, ImageDraw

_CORNERS = {"circle": 60, "square": 4, "triangle": 3}
_NAMES = ("{shape}_1.jpg", "{shape}_2.jpg", "{shape}_10.png", "001.jpg")
_FIXED_TIME = (2026, 1, 1, 0, 0, 0)


def make_demo_zip(path: Path) -> None:
    entries = {"shapes/README.txt": b"Drawn shapes, one folder a class.\n"}
    for shape in _CORNERS:
        for name in _NAMES:
            inner = f"shapes/{shape}/{name.format(shape=shape)}"
            entries[inner] = _draw(shape, random.Random(inner), png=name.endswith(".png"))
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(name, _FIXED_TIME), data)


def _draw(shape: str, chance: random.Random, png: bool) -> bytes:
    width = chance.randrange(280, 520)
    height = chance.randrange(280, 520)
    image = Image.new("RGB", (width, height), tuple(chance.randrange(170, 256) for _ in "rgb"))
    ImageDraw.Draw(image).regular_polygon(
        (width // 2, height // 2, min(width, height) // 3),
        _CORNERS[shape],
        rotation=chance.randrange(90),
        fill=tuple(chance.randrange(150) for _ in "rgb"),
    )
    encoded = io.BytesIO()
    image.save(encoded, "PNG" if png else "JPEG")
    return encoded.getvalue()
