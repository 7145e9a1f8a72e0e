"""A pytest plugin for .ci/arm, where conda cannot run: the emulated Python stands in for envs."""

import sys
from pathlib import Path

from tensormill.cli import rule_env

rule_env.env_python = lambda _: Path(sys.executable)
