"""An export, a device's results for it, and their score."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from support.files import remove, write_tree
from tensormill.exports.result import Export
from tensormill.scoring.survey import Survey

RAW = "{steps: [{layout: chw}]}"


def npy(array):
    data = io.BytesIO()
    np.save(data, array)
    return data.getvalue()


def export(cli, source, recipe=RAW, *flags):
    cli("bin", source, "out", "-j1", "--recipe", recipe, *(flags or ("--labels", "none")))
    return Export(Path("out"))


def write_results(tensors, outputs_of, form="bin", folder="npu"):
    """As ais_bench names them. `outputs_of` takes a sample and its frame, and may give None."""
    encode = {
        "bin": lambda array: array.tobytes(),
        "npy": lambda array: npy(array[None]),
        "txt": lambda array: " ".join(f"{value:f}" for value in array.ravel()).encode(),
    }[form]
    remove(Path(folder))
    for sample, frame in zip(tensors.samples, tensors.frames, strict=True):
        numbered = enumerate(outputs_of(sample, frame) or ())
        write_tree(folder, {f"{sample.stem}_{n}.{form}": encode(one) for n, one in numbered})


def flags(keys):
    texts = {
        key: one if isinstance(one, str | Path) else json.dumps(one) for key, one in keys.items()
    }
    return [f"--{key.replace('_', '-')}={text}" for key, text in texts.items()]


def score(cli, outputs="npu", **keys):
    cli("score", "out", outputs, *flags(keys))
    return last_score()


def refusal(cli, outputs="npu", **keys):
    return cli.refuses("score", "out", outputs, *flags(keys))


def last_score():
    return json.loads(Path("score/score.json").read_text())


def survey_of(outputs, frame):
    """Of a run with that one sample."""
    return Survey(SimpleNamespace(has=lambda row: True, read=lambda row: outputs), [frame])
