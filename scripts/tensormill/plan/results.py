"""Results, each known by its manifest: those that the config asks for, and those read as inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.file_states import state_of
from tensormill.core.manifest import MANIFEST
from tensormill.plan.host import Host
from tensormill.plan.stage import blaming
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
class ResultInput:
    """A result, or a part of one, that a training reads or that is published."""

    folder: Path
    inside: str | None
    made_by_rule: list[Path]  # its manifest, if a rule makes it; Snakemake then watches it
    state: str  # of its manifest, if none does
    gates: list[Path]  # the outputs of the checks that it must pass before it is used


def find_result(
    host: Host, key: str, typed: str, gates_of: Callable[[Path], list[Path]]
) -> ResultInput:
    """The result that `typed` is, or lies in."""
    path = local_path(typed)
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    for typed_folder in (path, *path.parents[:-1]):
        rest = path.relative_to(typed_folder).as_posix()
        inside = None if rest in (".", MANIFEST) else rest
        is_ours = typed_folder.is_relative_to("results")
        folder = host.path(str(typed_folder)) if is_ours else typed_folder
        manifest = folder / MANIFEST
        with blaming(key):
            gates = gates_of(folder)
        if host.is_made_by_rule(manifest):
            return ResultInput(folder, inside, made_by_rule=[manifest], state="", gates=gates)
        if manifest.is_file():
            state = state_of(manifest.stat())
            return ResultInput(folder, inside, made_by_rule=[], state=state, gates=gates)
    try:
        require_existing(path)
        problem = f"{path} has no {MANIFEST}, so it is not a finished result."
    except UserError as error:
        problem = error.message
    raise UserError(f"{key}: {problem} A result is a folder such as results/images/val/tresnet.")
