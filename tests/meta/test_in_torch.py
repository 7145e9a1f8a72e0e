import pytest

from support.oracle import ask_oracle

pytestmark = pytest.mark.oracle


def test_the_checks_in_in_torch_pass(tmp_path):
    options = [f"--basetemp={tmp_path / 'checks'}"]
    status, report = ask_oracle(
        "tests/oracles/torch-tests.yaml", "meta_checks.py", options, tmp_path
    )
    assert status == 0, report
