"""Embedders and cross-encoders, under `similarity` and `ranking`."""

from functools import partial
from pathlib import Path

import numpy as np

from support import sequences
from support.scenarios import Scenario

TOKENS = 10
WIDTH = 96
QUERIES = 6
CANDIDATES = 3


def export_pairs(rows, dataset=None, **recipe):
    """`rows` are of a first text, a second text and a label."""
    lines = ["\t".join(map(str, row)) + "\n" for row in [("first", "second", "label"), *rows]]
    Path("pairs.tsv").write_text("".join(lines))
    columns = {"text": ["first", "second"], "label": "label"}
    return sequences.export_texts("pairs.tsv", columns | (dataset or {}), length=TOKENS, **recipe)


def labelled_pairs(task):
    """Each query has one candidate that is relevant, at another place than the query before."""
    for number in range(QUERIES * CANDIDATES):
        query, place = divmod(number, CANDIDATES)
        label = int(place == query % CANDIDATES)
        if task == "similarity":
            label = 0.15 + 0.25 * (7 * number % (QUERIES * CANDIDATES))
        yield f"who w{query}", f"w{number + 10}" + " w99" * place, label


def closeness(task, number):
    """From -1 to 1."""
    _, _, label = list(labelled_pairs(task))[number]
    return label / 2.5 - 0.9 if task == "similarity" else label - 0.7 + number / 100


def embedder(cli, seed, task, is_pooled=False):
    tensors = export_pairs(labelled_pairs(task), pairs="separate")

    def outputs(sample, _):
        number, part = divmod(tensors.samples.index(sample), 2)
        rng = np.random.default_rng([seed, number // CANDIDATES])
        query, *others = np.linalg.qr(rng.normal(size=(WIDTH, 1 + CANDIDATES)))[0].T
        cosine = closeness(task, number) if part else 1
        vector = 5 * (cosine * query + np.sqrt(1 - cosine**2) * others[number % CANDIDATES])
        if is_pooled:
            return [vector.astype("f4")]
        mask = tensors.tensors(sample)["attention_mask"] == 1
        noise = rng.normal(0, 0.2, (TOKENS, WIDTH))
        return [(vector + noise - noise[mask].mean(axis=0)).astype("f4")]

    keys = {"task": task, "head": "sentences"}
    if is_pooled:
        return Scenario(tensors, keys, ["sentence_embedding"], outputs)
    return Scenario(tensors, keys | {"pooling": "mean"}, ["last_hidden_state"], outputs)


def cross_encoder(cli, seed, task, classes=1):
    tensors = export_pairs(labelled_pairs(task))

    def outputs(sample, _):
        number = tensors.samples.index(sample)
        logit = 3.1 * closeness(task, number)
        level = np.random.default_rng([seed, number]).normal()
        return [np.float32([logit] if classes == 1 else [level, level + logit])]

    return Scenario(tensors, {"task": task, "head": "sentences"}, ["logits"], outputs)


SCENARIOS = {
    "similarity/sentences/tokens": partial(embedder, task="similarity"),
    "similarity/sentences/one-logit": partial(cross_encoder, task="similarity"),
    "ranking/sentences/pooled": partial(embedder, task="ranking", is_pooled=True),
    "ranking/sentences/two-classes": partial(cross_encoder, task="ranking", classes=2),
}
OPTION_VALUES = {
    "pooling": "max",
    "similarity": "dot",
    "sigmoid": None,
    "grades": {"0": 0, "1": 2},
    "cutoff": 1,
    "min_grade": 0.5,
}
