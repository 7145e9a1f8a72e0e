"""Language models."""

from functools import partial
from pathlib import Path

import numpy as np

from support import sequences
from support.scenarios import Scenario

LENGTH = 16
WIDTH = len(sequences.VOCABULARY)
LINES = {"format": "lines"}


def sentences(seed, count=12, longest=LENGTH - 2):
    """Of several lengths. The tokenizer adds a token at each end."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(3, longest + 1, count)
    return [" ".join(f"w{word}" for word in rng.choice(100, n, replace=False)) for n in lengths]


def export_sentences(seed=0, dataset=None, count=12, **recipe):
    Path("a.txt").write_text("\n".join(sentences(seed, count)) + "\n")
    return sequences.export_texts("a.txt", dataset or LINES, **{"length": LENGTH} | recipe)


def next_logits(tensors, sample, lead=10, width=WIDTH, seed=0):
    """At each position the next token leads by that much."""
    ids = tensors.tensors(sample)["input_ids"]
    logits = np.random.default_rng([seed, *ids]).normal(size=(len(ids), width))
    logits[np.arange(len(ids) - 1), ids[1:]] += lead
    return logits.astype("f4")


def predict(cli, seed, dataset=None, has_cache=False):
    tensors = export_sentences(seed, dataset)

    def outputs(sample, _):
        logits = next_logits(tensors, sample)
        return [logits, logits[:, :8].reshape(2, LENGTH, 4)] if has_cache else [logits]

    names = ["logits", "present.0.key"] if has_cache else ["logits"]
    return Scenario(tensors, {"task": "language_model", "head": "next_token"}, names, outputs)


SCENARIOS = {
    "language_model/next_token/texts": predict,
    "language_model/next_token/stream": partial(predict, dataset={"format": "stream"}),
    "language_model/next_token/with-cache": partial(predict, has_cache=True),
}
OPTION_VALUES = {}
