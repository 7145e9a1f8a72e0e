"""The longest checks, which would take CI past its time, run on request."""

import os

import pytest

IN_FULL = bool(os.environ.get("TENSORMILL_IN_FULL"))
in_full = pytest.mark.skipif(not IN_FULL, reason="it takes minutes; set TENSORMILL_IN_FULL=1")
