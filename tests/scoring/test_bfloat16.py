"""Outputs in bfloat16, which have the size of float16."""

import ml_dtypes
import numpy as np
import pytest

from support.files import jpegs, write_tree
from support.scoring import export, refusal, score, write_results
from tensormill.scoring.settling.bits import may_be_bfloat16

KEYS = {"task": "tensors", "against": "reference"}


@pytest.fixture
def write(cli):
    tensors = export(cli, write_tree("data", jpegs("0.jpg", "1.jpg", "2.jpg")))

    def values(sample):
        drawn = np.random.default_rng(int(sample.stem)).normal(size=(20, 50))
        return drawn.astype(ml_dtypes.bfloat16)

    def write(convert, form="bin", folder="npu"):
        write_results(tensors, lambda sample, _: [convert(values(sample))], form, folder)

    write(np.float32, "npy", "reference")
    return write


@pytest.mark.parametrize("form", ["bin", "npy"])
def test_it_is_read_exactly_once_it_is_named(cli, write, form):
    write(lambda values: values.view(np.uint16), form)
    found = score(cli, dtype="bfloat16", **KEYS)
    assert found["max_error"] == 0
    assert found["signature"]["0"]["dtype"] == "bfloat16"
    assert score(cli, signature=found["signature"], **KEYS)["max_error"] == 0


def test_it_is_not_taken_for_float16(cli, write):
    write(lambda values: values.view(np.uint16))
    assert "`dtype: bfloat16` or `dtype: float16`" in refusal(cli, **KEYS)
    write(lambda values: values.astype(np.float16))
    assert score(cli, **KEYS)["max_error"] < 1e-3


def test_a_sure_classifiers_float16_logits_are_not_suspected():
    rng = np.random.default_rng(0)
    for _ in range(20):
        logits = rng.normal(2.8, 0.5, (872, 1)) * [1, -1]
        assert not may_be_bfloat16(logits.astype(np.float16).ravel().view(np.uint8))
