"""These checks run in tests/oracles/torch-tests.yaml, started by test_in_torch.py."""

import pytest


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
