"""`tensormill boot`: stage, unpack, train and publish in one process, with no conda."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from tensormill.cli.boot_flags import as_boot_config, parse
from tensormill.cli.flags import ENTRY, stage_here
from tensormill.config.model import Config
from tensormill.config.train import needs_staging
from tensormill.core.console import ERROR_PREFIX, say
from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.locks import locked
from tensormill.core.ownership import work_folder
from tensormill.core.records import write_json
from tensormill.sources.location import Location, is_remote, local_path
from tensormill.sources.overlap import Outputs
from tensormill.sources.publish.upload import check_destination
from tensormill.sources.remote.settings import Storage
from tensormill.sources.sniff import is_archive_name
from tensormill.sources.stage import stage
from tensormill.training.definition import Training, labelled_code
from tensormill.training.given import Given
from tensormill.training.launch import train
from tensormill.training.publishing import RESULT, below, publish_as_result, save_unfinished
from tensormill.training.runs import Run, timing

_RUNS, _PUBLISHED = "runs", "published"


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    args = parse(parser, arguments)
    config, work = as_boot_config(args), args.work_dir
    to, storage = config.train[ENTRY].publish, config.storage.plain()
    assert to is not None
    check_destination(below(to, RESULT), storage)  # wrong keys must not show only after the run
    work.mkdir(parents=True, exist_ok=True)
    with locked(work / ".lock", f"another boot is using {work}. Give each its own --work_dir."):
        seconds: dict[str, float] = {}
        training = _training(config, args, seconds)
        run = train(training, work / _RUNS, lambda run: not _receipt(run).exists(), seconds)
        if not run.is_complete:
            _save(run, to, storage)
            raise SystemExit(run.exit_status)
        _publish(run, to, storage)


def _training(config: Config, args: Namespace, seconds: dict[str, float]) -> Training:
    entry, work = config.train[ENTRY], args.work_dir
    assert entry.data is not None
    names = ("data", "unpacked", _RUNS, *(f"code-{place}" for place in range(len(entry.code))))
    outputs = Outputs(work / name for name in names)
    for one in (one for one in (entry.data, *entry.code) if not is_remote(one.url)):
        if one is entry.data:
            outputs.require_tree_apart(local_path(one.url), config.limits.entries)
        else:  # code may hold the work folder, which is then left out of it
            outputs.require_outside(local_path(one.url))
    with timing(seconds, "stage"):
        data = _staged(entry.data.plain(), work / "data", config)
        code = [
            _staged(one.plain(), work / f"code-{place}", config)
            if needs_staging(one)
            else Given("path", str(local_path(one.url)))
            for place, one in enumerate(entry.code)
        ]
    if archive := _lone_archive(data.find().path):
        say(f"Unpacking {archive.name}, which is all that the data holds")
        with (
            timing(seconds, "unpack"),
            work_folder(work / "unpacked", None, keep_strays=True) as out,
        ):
            stage(archive, out, config.limits.of_sources(), (), entry.data.encoding)
        data = Given("staged", str(work / "unpacked"))
    local = (url for url in (entry.data.url, entry.publish) if url and not is_remote(url))
    return Training(
        name="boot",
        **entry.model_dump(include={"command", "cwd", "collect", "env", "secrets"}),
        data=data,
        code=labelled_code(code, entry.scripts()),
        not_code=[str(work), *(str(local_path(url)) for url in local)],
        max_entries=config.limits.entries,
    )


def _staged(location: Location, out: Path, config: Config) -> Given:
    stage_here(location, config, out, keep_strays=True)  # a command may write caches there
    return Given("staged", str(out), location.inside)


def _lone_archive(path: Path) -> Path | None:
    """Platforms let users pick a folder and not a file, so a zip usually comes inside one."""
    if path.is_dir():
        names = [name for name in os.listdir(path) if not is_junk(name)]
        path = path / names[0] if len(names) == 1 else path
    return path if path.is_file() and is_archive_name(path.name) else None


def _publish(run: Run, to: str, storage: Storage) -> None:
    seconds = dict(run.seconds)
    try:
        with timing(seconds, "publish"):
            place, published = publish_as_result(run.folder, to, storage)
    except UserError:
        say(f"{run.folder} is complete. The same command will upload it, and not train again.")
        raise
    write_json(_receipt(run), {"to": place, "seconds": seconds, **asdict(published)})


def _save(run: Run, to: str, storage: Storage) -> None:
    """If this fails too, the exit status is still the command's."""
    try:
        save_unfinished(run.folder, to, storage)
    except (UserError, OSError) as error:
        say(f"{ERROR_PREFIX}{run.folder} could not be saved: {error}")


def _receipt(run: Run) -> Path:
    return run.folder.parents[1] / _PUBLISHED / f"{run.folder.name}.json"
