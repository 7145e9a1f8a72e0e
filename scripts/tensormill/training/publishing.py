"""Where runs go at a destination. A complete run and an unfinished one never share a folder."""

from itertools import count
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.manifest import MANIFEST
from tensormill.sources.publish.upload import ConflictError, Published, publish
from tensormill.sources.remote.settings import Storage
from tensormill.training.given import finished
from tensormill.training.runs import run_folders

RESULT, UNFINISHED = "result", "unfinished"


def publish_result(folder: Path, to: str, storage: Storage, replace: bool = False) -> Published:
    return publish(finished(folder)[0], to, storage, replace=replace)


def publish_current_run(home: Path, to: str, storage: Storage) -> Published:
    run, _ = finished(home)
    return publish(run, below(to, run.name), storage)


def save_unfinished(run: Path, to: str, storage: Storage) -> Published:
    """With no manifest. It may have been saved before, while its log was still growing."""
    return publish(run, below(to, UNFINISHED, run.name), storage, complete=False, replace=True)


def save_all_unfinished(home: Path, to: str, storage: Storage) -> None:
    runs = [run for run in run_folders(home) if not (run / MANIFEST).exists()]
    for run in runs:
        save_unfinished(run, to, storage)
    if not runs:
        say(f"{home} has no unfinished run.")


def publish_as_result(run: Path, to: str, storage: Storage) -> tuple[str, Published]:
    """To `to`/result, or to result-2 and so on where that would overwrite another run's files."""
    places = (below(to, f"{RESULT}-{number}") for number in count(2))
    place = below(to, RESULT)
    while True:
        try:
            return place, publish(run, place, storage)
        except ConflictError:
            say(f"{place} holds another result, which is left as it is.")
            place = next(places)


def below(destination: str, *names: str) -> str:
    return "/".join([destination.rstrip("/"), *names])
