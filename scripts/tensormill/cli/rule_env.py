"""Borrowing a rule's conda env for a one-off command, so that it is built only once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Timer

from tensormill.cli.conda import path_with_conda
from tensormill.core.console import say
from tensormill.core.home import tools_home, workflow_root
from tensormill.plan.conda_envs import Envs


def rule_python(env: str) -> Path:
    """The Python of envs/<env>.yaml, which is built if this is its first use."""
    return env_python(workflow_root() / "envs" / f"{env}.yaml")


def env_python(env_file: Path) -> Path:
    with _said_if_slow(f"Building the {env_file.stem} env, which takes a few minutes, once."):
        return Envs(tools_home() / "envs").python(env_file, path_with_conda())


@contextmanager
def _said_if_slow(notice: str) -> Iterator[None]:
    timer = Timer(10, say, [notice])  # an env that exists is found sooner
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
