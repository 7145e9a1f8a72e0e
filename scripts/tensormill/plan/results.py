"""Results, each known by its manifest: those that the config asks for, and those read as inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST
from tensormill.plan.fingerprints import data_fingerprint
from tensormill.plan.host import Host
from tensormill.plan.step import Step
from tensormill.sources.location import local_path, require_existing


@dataclass(frozen=True)
class Planned:
    target: str  # the rule that asks for it
    manifest: Path
    step: Callable[[], Step]  # the last one. It may walk a source, or raise a UserError

    @property
    def folder(self) -> Path:
        return self.manifest.parent


@dataclass(frozen=True)
class Result:
    folder: Path
    inside: str | None
    rule_inputs: list[str]  # its manifest, if a rule makes it; Snakemake then watches it
    state: str  # of its manifest, if none does


def find_result(host: Host, key: str, typed: str) -> Result:
    """The result that `typed` is, or lies in."""
    path = local_path(typed)
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    for folder in (path, *path.parents[:-1]):
        inside = path.relative_to(folder).as_posix() if folder != path else None
        inside = None if inside == MANIFEST else inside
        real = host.path(str(folder)) if folder.is_relative_to("results") else folder
        if host.is_made_by_rule(real / MANIFEST):
            return Result(real, inside, [str(folder / MANIFEST)], "")
        if (real / MANIFEST).is_file():
            return Result(real, inside, [], data_fingerprint(real / MANIFEST, 1))
    try:
        require_existing(path)
        problem = f"{path} has no {MANIFEST}, so it is not a finished result."
    except UserError as error:
        problem = error.message
    raise UserError(f"{key}: {problem} A result is a folder such as results/images/val/tresnet.")
