"""Making small checkpoints with no TensorFlow, and reading results."""

import pickle
import shlex
from pathlib import Path

import numpy as np

from oracles.tensor_facts import facts
from support.files import read_table
from tensormill.weights.demo import write_bundle

DATA = ".data-00000-of-00001"


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def save(prefix, arrays=None, step=0):
    """By default its `step` tells one checkpoint from another."""
    arrays = arrays or {"dense/kernel": floats(3, 4), "step": np.array(step)}
    Path(prefix).parent.mkdir(parents=True, exist_ok=True)
    write_bundle(Path(prefix), arrays.items())
    return arrays


def flip(path, place):
    data = bytearray(Path(path).read_bytes())
    data[place] ^= 0x10
    Path(path).write_bytes(data)


def pickled(result):
    return pickle.loads(Path(result, "weights.pickle").read_bytes())


def all_facts(arrays):
    return {name: facts(value) for name, value in arrays.items()}


def listed_facts(table):
    return {row["name"]: [row["dtype"], row["shape"], row["sha256"]] for row in read_table(table)}


def reasons_skipped(result):
    return {row["name"]: row["reason"] for row in read_table(Path(result, "skipped.tsv"))}


def with_remedies(message):
    """The flags that a refusal by --like suggests."""
    lines = (line.strip() for line in message.splitlines())
    return [word for line in lines if line.startswith("--") for word in shlex.split(line)]
