"""Classifiers, and any model under `task: tensors`."""

from functools import partial

import numpy as np

from support.files import encoded, noise, write_tree
from support.scenarios import Scenario
from support.scoring import export

COUNT = 12


def _labelled(cli, classes):
    """Each sample's stem is its number, and its class is that modulo `classes`."""
    images = {f"c{n % classes}/{n}.png": encoded(noise(n, (8, 8)), "PNG") for n in range(COUNT)}
    write_tree("data", images)
    return export(cli, "data", "{steps: [{layout: chw}]}", "--unlabelled", "fail")


def classifier(cli, seed, classes=4, as_probabilities=False):
    def outputs(sample, frame):
        number = int(sample.stem)
        logits = np.random.default_rng([seed, number]).uniform(-1, 1, classes)
        logits[number % classes] += 3
        if as_probabilities:
            logits = np.exp(logits) / np.exp(logits).sum()
        return [logits.astype(np.float32)]

    keys = {"task": "classification", "head": "scores"}
    return Scenario(_labelled(cli, classes), keys, ["logits"], outputs)


def one_score(cli, seed, as_probability=False):
    def outputs(sample, frame):
        number = int(sample.stem)
        logit = np.random.default_rng([seed, number]).uniform(0.5, 4) * (1 if number % 2 else -1)
        return [np.float32([1 / (1 + np.exp(-logit)) if as_probability else logit])]

    keys = {"task": "classification", "head": "scores"}
    return Scenario(_labelled(cli, 2), keys, ["logits"], outputs)


def any_model(cli, seed):
    def outputs(sample, frame):
        rng = np.random.default_rng([seed, int(sample.stem)])
        return [rng.normal(size=(6, 4, 5)).astype("f4"), rng.normal(size=10).astype("f4")]

    keys = {"task": "tensors", "head": "unchanged"}
    return Scenario(_labelled(cli, 2), keys, ["features", "pooled"], outputs)


SCENARIOS = {
    "classification/scores/logits": classifier,
    "classification/scores/probabilities": partial(classifier, as_probabilities=True),
    "classification/scores/one-logit": one_score,
    "classification/scores/one-probability": partial(one_score, as_probability=True),
    "tensors/unchanged/features": any_model,
}
OPTION_VALUES = {"background": True, "subset": [1, 0], "logits": None}
