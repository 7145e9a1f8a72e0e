"""For every task and head: a broken device never meets a limit against a sound one."""

import re
import zlib

import numpy as np
import pytest

from support.scenarios import all_scenarios
from support.scoring import refusal, write_results

SCENARIOS = all_scenarios()


# Each takes a sound model's outputs for all the samples, and gives a broken device's.


def constant(samples, rng):
    """A buffer that was written once, or never."""
    if rng.random() < 0.5:
        return [samples[rng.integers(len(samples))]] * len(samples)
    return [[np.zeros_like(values) for values in outputs] for outputs in samples]


def shuffled(samples, rng):
    """No sample gets its own."""
    order = rng.permutation(len(samples))
    source_of = dict(zip(order, np.roll(order, 1), strict=True))
    return [samples[source_of[row]] for row in range(len(samples))]


def saturated(samples, rng):
    """A range so narrow that nearly every value is at its top."""
    tops = [
        np.quantile(np.concatenate(output, axis=None), 0.01, method="lower")
        for output in zip(*samples, strict=True)
    ]
    return [list(map(np.minimum, outputs, tops)) for outputs in samples]


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_broken_device_never_passes_a_drop(cli, monkeypatch, name):
    monkeypatch.setattr("tensormill.scoring.score._DRAWN", 0)  # for speed
    monkeypatch.setattr("tensormill.scoring.verdict.advised_setting", lambda *_: None)
    monkeypatch.setattr("tensormill.scoring.compare._JACKKNIFE_GROUPS", 2)
    seed = zlib.crc32(name.encode())
    scenario = SCENARIOS[name](cli, seed)
    tensors = scenario.export
    sound = list(map(scenario.outputs, tensors.samples, tensors.frames))

    def write(samples, folder):
        by_stem = dict(zip((sample.stem for sample in tensors.samples), samples, strict=True))
        write_results(tensors, lambda sample, _: by_stem[sample.stem], "npy", folder)

    limit = {"cosine_min": 0.99} if name.startswith("tensors/") else {"drop": 0.01}
    # With `allow_chance`, the limit gets no help from the checks for results that mean nothing.
    keys = scenario.keys | {"against": "cpu", "require": limit, "allow_chance": True}
    write(sound, "cpu")
    rng = np.random.default_rng(seed)
    for fault in (constant, shuffled, saturated):
        write(fault(sound, rng), fault.__name__)
        message = refusal(cli, fault.__name__, **keys)
        assert "Check the recipe" not in message, fault.__name__
        if fault is shuffled:  # the others may be refused before they are scored
            assert re.search("may (drop|rise) by|must be at least", message)
