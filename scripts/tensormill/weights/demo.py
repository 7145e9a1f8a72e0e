"""The demo checkpoint: a BERT of random weights with Adam's slots, zipped as Google's are."""

import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tensormill.weights.bundle_writer import write_bundle
from tensormill.weights.tensor import Array

PREFIX = "model.ckpt-1000"


def make_demo_zip(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path, "w") as archive:
        write_bundle(Path(folder, PREFIX), random_bert(layers=2, hidden=32, words=100))
        for file in sorted(Path(folder).iterdir()):
            archive.writestr(zipfile.ZipInfo(f"bert/{file.name}"), file.read_bytes())
        state = f'model_checkpoint_path: "/tmp/pretraining/{PREFIX}"\n'
        archive.writestr(zipfile.ZipInfo("bert/checkpoint"), state)


def random_bert(layers: int, hidden: int, words: int) -> Iterator[tuple[str, Array]]:
    chance = np.random.default_rng(0)
    for name, shape in _shapes(layers, hidden, words).items():
        yield name, chance.standard_normal(shape, np.float32) * 0.02
        yield f"{name}/adam_m", chance.standard_normal(shape, np.float32) * 1e-4
        yield f"{name}/adam_v", chance.standard_normal(shape, np.float32) ** 2 * 1e-8
    yield "global_step", np.array(1000, np.int64)


def _shapes(layers: int, hidden: int, words: int) -> dict[str, tuple[int, ...]]:
    square = (hidden, hidden)
    kernels = {"bert/pooler/dense": square, "cls/predictions/transform/dense": square}
    norms = ["bert/embeddings", "cls/predictions/transform"]
    for layer in (f"bert/encoder/layer_{number}" for number in range(layers)):
        for name in ("self/query", "self/key", "self/value", "output/dense"):
            kernels[f"{layer}/attention/{name}"] = square
        kernels[f"{layer}/intermediate/dense"] = (hidden, 4 * hidden)
        kernels[f"{layer}/output/dense"] = (4 * hidden, hidden)
        norms += [f"{layer}/attention/output", f"{layer}/output"]
    return {
        "bert/embeddings/word_embeddings": (words, hidden),
        "bert/embeddings/position_embeddings": (512, hidden),
        "bert/embeddings/token_type_embeddings": (2, hidden),
        **{f"{scope}/kernel": shape for scope, shape in kernels.items()},
        **{f"{scope}/bias": shape[1:] for scope, shape in kernels.items()},
        **{f"{scope}/LayerNorm/{leaf}": (hidden,) for scope in norms for leaf in ("gamma", "beta")},
        "cls/predictions/output_bias": (words,),
        "cls/seq_relationship/output_weights": (2, hidden),
        "cls/seq_relationship/output_bias": (2,),
    }
