"""What the jobs that train and publish are asked to do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tensormill.core.request import Request, Untracked
from tensormill.sources.remote.settings import Storage
from tensormill.training.definition import Training

# A result, a training's current run, its unfinished runs, or a run as the next result of `boot`.
Publishable = Literal["result", "run", "failed", "boot"]


@dataclass(frozen=True, kw_only=True)
class TrainRequest(Request):
    training: Training
    home: Untracked[Path]  # the folder of its runs
    again: Untracked[bool] = False  # whether to train though a run matches
    used_runs: Untracked[tuple[str, ...]] = ()  # the names of runs that may not serve again
    # Snakemake logs commands, so its `env`, which may be secret, comes in this variable.
    env_carrier: Untracked[str | None] = None
    seconds: Untracked[dict[str, float]] = field(default_factory=dict)  # of earlier phases

    def settings(self) -> dict[str, Any]:
        """With the keys that the fingerprints in existing manifests were made from."""
        training = super().settings()["training"]
        training["most_entries"] = training.pop("max_entries")
        return {"training": training}


@dataclass(frozen=True, kw_only=True)
class PublishRequest(Request):
    what: Publishable
    folder: Path
    to: str
    replace: bool = False
    storage: Untracked[Storage]
    secrets: Untracked[tuple[str, ...]] = ()  # more variables whose values must not be sent
    allow_secrets: Untracked[tuple[str, ...]] = ()  # and those whose values may be
    # A training's `env` may hold secrets too. In the workflow it comes as for a TrainRequest.
    env: Untracked[dict[str, str]] = field(default_factory=dict)
    env_carriers: Untracked[tuple[str, ...]] = ()
    out: Untracked[Path | None] = None  # where the workflow wants a receipt
