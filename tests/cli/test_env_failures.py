"""What is said when an env cannot be built. The logs follow those of conda 26.7 and pip 26.2."""

import platform
from pathlib import Path

import pytest

from support.project import environment
from tensormill.cli import conda
from tensormill.core.errors import UserError
from tensormill.plan.conda_envs import Envs, build_failure

START = "Building DAG of jobs...\nOutput:\nSolving environment: ...working... done\n"
PIP = START + "Installing pip dependencies: ...working... Pip subprocess error:\n"
NO_WHEEL = "ERROR: No matching distribution found for paddlepaddle==3.3.1\n"
RETRY = "WARNING: Retrying (Retry(total=0)) after connection broken by 'NewConnectionError'\n"
END = "\nfailed\n\nCondaEnvException: Pip failed\n"
HTTP = "Collecting package metadata: ...working... failed\n\nCondaHTTPError: HTTP 000 CONNECTION\n"


@pytest.mark.parametrize(
    ("log", "cause", "quoted"),
    [
        (PIP + NO_WHEEL + END, "no such version", "paddlepaddle==3.3.1"),
        (PIP + RETRY + NO_WHEEL + END, "could not be reached", "NewConnectionError"),
        (HTTP, "could not be reached", "CondaHTTPError"),
        (PIP + "OSError: [Errno 28] No space left on device" + END, "disk is full", "Errno 28"),
        (PIP + "gcc: not found\n" + "note\n" * 500 + END, "e.yaml. It said", "gcc: not found"),
        ("Error: no conda", "e.yaml. It said", "no conda"),
    ],
)
def test_the_cause_is_named_only_if_the_log_shows_it(log, cause, quoted):
    error = build_failure(Path("e.yaml"), log)
    assert cause in error.message
    assert ("network" in error.message) == (cause == "could not be reached")
    assert any(quoted in line for line in error.items)
    assert len(error.items) <= 41
    assert "Solving environment" not in str(error)


@pytest.mark.workflow
def test_a_package_that_this_machine_lacks_is_named_with_the_machine(tmp_path):
    Path("env.yaml").write_text("{channels: [conda-forge], dependencies: [tzdata =1.0]}")
    with pytest.raises(UserError) as failure:
        Envs(tmp_path / "envs").python(Path("env.yaml"), environment()["PATH"])
    assert platform.machine() in failure.value.message
    assert "network" not in failure.value.message
    assert "tzdata=1.0" in " ".join(failure.value.items[:2])


def test_a_failure_to_install_conda_is_quoted(tmp_path, monkeypatch):
    async def unsolvable(_):
        raise RuntimeError("No candidates were found for conda 26.7.*")

    monkeypatch.setenv("TENSORMILL_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(conda, "_solve_and_link", unsolvable)
    with pytest.raises(UserError, match="No candidates"):
        conda.path_with_conda()
