"""Making inputs and reading results."""

import csv
import hashlib
import io
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

REPOSITORY = Path(__file__).resolve().parents[2]


def noise(seed=0, size=(48, 40)):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    return Image.fromarray(pixels)


def encoded(image, kind="JPEG", **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def jpeg(seed=0, size=(48, 40)):
    return encoded(noise(seed, size))


def jpegs(*names):
    return {name: jpeg(seed) for seed, name in enumerate(names)}


def write_tree(root, files):
    for name, data in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return Path(root)


def read_tree(root):
    """Without tensormill's own records, which hold times and inodes."""
    files = (p for p in Path(root).rglob("*") if p.is_file() and ".tensormill" not in p.parts)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def remove(*paths):
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def read_table(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def digests_by_source(result):
    rows = read_table(Path(result, "samples.tsv"))
    return {row["source"]: sha256(Path(result, "bin", row["bin"])) for row in rows}


def labels_by_source(result):
    return {row["source"]: row["label"] for row in read_table(Path(result, "samples.tsv"))}
