"""What a one-off command does when this Python lacks a package that its job needs."""

import importlib.util
import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.home import workflow_root
from tensormill.core.request import Request

Packages = Mapping[str, str]  # what to `pip install`, by the name of the module that is imported
# Where the package's name does not tell.
_MODULES = {"opencv-python-headless": "cv2", "scikit-learn": "sklearn"}


def by_module(names: Iterable[str]) -> Packages:
    return {_MODULES.get(name, name.replace("-", "_")): name for name in names}


def missing_packages(packages: Packages) -> list[str]:
    return [name for module, name in packages.items() if not importlib.util.find_spec(module)]


def require_packages(packages: Packages, purpose: str) -> None:
    """`purpose` starts the message, as in "this recipe"."""
    missing = missing_packages(packages)
    if missing:
        raise UserError(
            f"{purpose} needs {' and '.join(missing)}. Run `pip install {' '.join(missing)}`, or "
            "use the workflow (`tensormill init`), which sets it up in an env of its own."
        )


def run_in_rule_env(request: Request, *, script: str, env: str, work: Path) -> None:
    """Run a job as its rule would, in the rule's conda env. If it fails, we exit as it did."""
    from tensormill.cli.rule_env import rule_python  # slow to import, and rarely needed

    command = [str(rule_python(env)), "-s", str(workflow_root() / "scripts/launch.py"), script]
    command += ["--request", json.dumps({"fields": request.as_json()})]
    command += ["--log", str(work.absolute() / "log")]
    environment = {**os.environ, "OMP_NUM_THREADS": str(usable_cores())}
    status = subprocess.run(command, env=environment, check=False).returncode
    if status < 0:
        raise UserError(f"{script} was killed by signal {-status}. It may need more memory.")
    if status:
        raise SystemExit(status)
