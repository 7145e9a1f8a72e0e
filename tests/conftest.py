import os
from collections import Counter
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


# What a plain `pytest` leaves out, and why. A test counts under the first marker that it has.
SLOW = {
    "cluster": "start a Slurm, which needs root",
    "install": "install the package into a fresh venv",
    "oracle": "compare with torch, TensorFlow or Paddle, in several GB of envs",
    "workflow": "run Snakemake beyond the main job, which takes many minutes",
}
LEFT_OUT = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests, as CI does")


def pytest_configure(config):
    config.addinivalue_line("markers", "main_job: a workflow test that runs without --all too")


def pytest_collection_modifyitems(config, items):
    names_tests = config.args_source == pytest.Config.ArgsSource.ARGS
    if not (names_tests or any(map(config.getoption, ("--all", "markexpr", "keyword", "lf")))):
        _leave_out_slow_tests(config, items)
    _start_with_the_slowest(items)


def _leave_out_slow_tests(config, items):
    reasons = {item: _slow_marker(item) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if reasons[item]])
    items[:] = [item for item in items if not reasons[item]]
    config.stash[LEFT_OUT] = counts = dict(Counter(filter(None, reasons.values())))
    getattr(config, "workeroutput", {})["left_out"] = counts


def _slow_marker(item):
    marker = next(filter(item.get_closest_marker, SLOW), None)
    return None if marker == "workflow" and item.get_closest_marker("main_job") else marker


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """With several processes only the workers collect, and each of them collects everything."""
    if counts := getattr(node, "workeroutput", {}).get("left_out"):
        node.config.stash[LEFT_OUT] = counts


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    result = yield  # so that this follows the list of skipped tests
    if counts := config.stash.get(LEFT_OUT, None):
        terminalreporter.section(f"{sum(counts.values())} slow tests left out")
        for marker in filter(counts.get, SLOW):
            terminalreporter.line(f"{counts[marker]:4} {marker}: they {SLOW[marker]}")
        terminalreporter.line("`./run pytest --all` runs them too, and `-m MARKER` one kind.")
    return result


def _start_with_the_slowest(items):
    """Files are shared out whole among the workers."""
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
