import io
import os
import pickle
from fractions import Fraction

import pytest

from tensormill.core.errors import UserError
from tensormill.core.unpickle import AllowListUnpickler


def load(data):
    allowed = {("fractions", "Fraction"): Fraction}
    return AllowListUnpickler(io.BytesIO(data), "x.pickle", allowed).load()


def test_allowed_globals_load():
    assert load(pickle.dumps({"a": [Fraction(1, 3)]})) == {"a": [Fraction(1, 3)]}


def test_other_globals_are_refused_before_they_run():
    with pytest.raises(UserError, match=r"x\.pickle asks for os\.mkdir"):
        load(b"cos\nmkdir\n(Vmade\ntR.")
    assert os.listdir() == []


def test_a_cut_pickle_is_a_message():
    with pytest.raises(UserError, match="not a whole pickle"):
        load(pickle.dumps(list(range(99)))[:-9])
