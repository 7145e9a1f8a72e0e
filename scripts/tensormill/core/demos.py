"""The job that makes up one stage's inputs for the shipped config.yaml."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.ownership import new_files
from tensormill.core.request import Request, Untracked


@dataclass(frozen=True, kw_only=True)
class DemoRequest(Request):
    owner: str  # whose record lists the files, as all demos share one folder
    files: Untracked[list[Path]]


def write_demo(make: Callable[..., object], request: DemoRequest) -> None:
    """`make` takes a path for each of the request's files."""
    with new_files(request.files[0].parent, request.owner) as built:
        make(*[built / file.name for file in request.files])
