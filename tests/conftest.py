import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tensormill.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Files are shared out whole among the workers, so the slowest should start first."""
    slowest_first = ["cluster", "oracle", "workflow"]
    ranks = {}
    for item in items:
        marked = (i for i, name in enumerate(slowest_first) if item.get_closest_marker(name))
        ranks[item.path] = min([*marked, ranks.get(item.path, len(slowest_first))])
    items.sort(key=lambda item: ranks[item.path])


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def public_data(pytestconfig):
    folder = os.environ.get("TENSORMILL_TEST_DATA")
    if not folder:
        pytest.skip("TENSORMILL_TEST_DATA is not set; see docs/development.md")
    return Path(pytestconfig.invocation_params.dir, folder)


class Cli:
    """Runs `tensormill` in this process, and returns what it printed."""

    def __init__(self, capfd):
        self._capfd = capfd

    def __call__(self, *arguments):
        main([str(argument) for argument in arguments])
        return "".join(self._capfd.readouterr())

    def refuses(self, *arguments):
        with pytest.raises(SystemExit) as exit_:
            self(*arguments)
        assert exit_.value.code == 1
        return "".join(self._capfd.readouterr())


@pytest.fixture
def cli(capfd):
    return Cli(capfd)
