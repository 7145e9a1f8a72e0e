"""The user's own function as a provider. exports/function.py calls it for each sample."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.sources.location import local_path

Json = Mapping[str, Any]


class PythonFunction:
    name = "python"

    def env(self, spec: Json) -> str | Path:
        """An env file is asked in its own env, to learn where conda has built it."""
        return env_file(self.request(spec)) or "sources"

    def packages(self, spec: Json) -> dict[str, str]:
        return {}

    def request(self, spec: Json) -> dict[str, Any]:
        return dict(spec[self.name])

    def watched(self, request: Json) -> list[Path]:
        script = local_path(request["function"].rpartition(":")[0])
        return [script, *filter(None, [env_file(request)])]

    def ask(self, request: Json, out: Path) -> dict[str, Any]:
        python = None
        if env_file(request):
            python = Path(request.get("prefix") or os.environ.get("CONDA_PREFIX", ""), "bin/python")
        elif request["env"]:
            python = local_path(request["env"]) / "bin/python"
        if python and not python.exists():
            raise UserError(
                f"the env {request['env']} has no bin/python. Name a conda .yaml file that lists "
                "python and numpy, or the folder of a conda env or a venv."
            )
        recorded = {key: request[key] for key in ("function", "env", "watched")}
        return {"steps": {self.name: recorded}, "versions": {}, "path": python and str(python)}

    def model(self, spec: Json) -> str:
        return str(self.request(spec)["function"])


def env_file(request: Json) -> Path | None:
    is_file = (request["env"] or "").lower().endswith((".yaml", ".yml"))
    return local_path(request["env"]).absolute() if is_file else None
