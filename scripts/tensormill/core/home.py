"""Where tensormill's own files are."""

import os
from pathlib import Path


def tools_home() -> Path:
    """Holds what all of a user's projects share: conda, envs and kernels. See profiles/default."""
    return Path(os.environ.get("TENSORMILL_HOME") or "~/.cache/tensormill").expanduser().absolute()


def own_conda() -> Path:
    """A link to the conda that we install. It alone goes on PATH, and so hides nobody's tools."""
    return tools_home() / "conda" / "entry" / "conda"


def workflow_root() -> Path:
    """The folder of the Snakefile: in a checkout its top, in an installed wheel `workflow/`."""
    package = Path(__file__).resolve().parents[1]
    checkout = package.parents[1]
    in_checkout = package.parent.name == "scripts" and (checkout / "Snakefile").is_file()
    return checkout if in_checkout else package / "workflow"
