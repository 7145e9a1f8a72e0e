"""The steps that make locations ready. One location named twice is staged once."""

from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from tensormill.config.model import Config
from tensormill.core.errors import UserError
from tensormill.plan.fingerprints import data_fingerprint
from tensormill.plan.host import Host
from tensormill.plan.remote import DOWNLOAD, FETCHED, RemoteSource
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step
from tensormill.sources.location import (
    Location,
    is_remote,
    local_path,
    require_apart,
    require_existing,
)

STAGED = "work/sources/{source}"
DEMO = "work/demo"  # where rules make the data that the shipped config names
_OUR_FOLDERS = ("work/sources", "results", "logs")


class SourcePlan(StagePlan):
    target, section = "stage", "images"
    work_folders = (STAGED, DOWNLOAD)

    def __init__(self, host: Host, config: Config) -> None:
        super().__init__(host, config)
        self._uses: dict[str, list[tuple[str, Location]]] = {}
        self.name_of = cache(Location.staged_name)
        for key, location in config.locations():
            self.add(key, location)
        self.step = cache(self._staging)  # it walks the user's folder, so once is enough
        self._remote = cache(self._remote_source)  # and this asks a server

    def add(self, key: str, location: Location) -> None:
        self._uses.setdefault(self.name_of(location), []).append((key, location))

    def results(self) -> list[str]:
        return [STAGED.format(source=source) for source in self._uses]

    def targets(self) -> list[str]:
        if results := self.results():
            return results
        raise UserError(
            "stage has nothing to do: the config names no dataset or archive. "
            "Add a section such as `images:` to config.yaml."
        )

    def staged(self, location: Location) -> str:
        return STAGED.format(source=self.name_of(location))

    def step_of(self, location: Location) -> Step:
        return self.step(self.name_of(location))

    def made_by_rule(self, source: str) -> list[str]:
        """The location, if a rule makes it. Others stay out of `input`, which refuses braces."""
        path = self._path(source)
        return [str(path)] if not self.fetched(source) and self._host.is_made_by_rule(path) else []

    def fetched(self, source: str) -> list[str]:
        return [FETCHED.format(source=source)] if is_remote(self._location(source).url) else []

    def fetching(self, source: str) -> Step:
        if not self.fetched(source):
            raise UserError(
                f"{source} is local, so there is nothing to fetch. Run the stage target."
            )
        return self._remote(source).fetching(self.step(source))

    def _location(self, source: str) -> Location:
        if source not in self._uses:
            raise UserError(f"the config has no location staged as {source}. Run the stage target.")
        return self._uses[source][0][1]

    def _remote_source(self, source: str) -> RemoteSource:
        uses = self._uses[source]
        key, location = next((use for use in uses if use[1].sha256), uses[0])
        staged = self._host.path(STAGED.format(source=source))
        return RemoteSource(self._host, self._config, key, location, staged)

    def _path(self, source: str) -> Path:
        path = local_path(self._location(source).url)
        return self._host.path(str(path)) if path.is_relative_to(DEMO) else path

    def _staging(self, source: str) -> Step:
        remote = self._remote(source) if self.fetched(source) else None
        locations = [location for _, location in self._uses[source]]
        settings = {
            "path": str(remote.download.folder if remote else self._path(source)),
            "is_download": remote is not None,
            "sha256": sorted({one.sha256 for one in locations if one.sha256}),
            "encoding": locations[0].encoding,
            "limits": asdict(self._config.limits.of_sources()),
        }
        step = self._step("stage_source", "sources", STAGED.format(source=source), settings)
        if remote:
            return replace(step, made_from=[*step.made_from, remote.version])
        if self.made_by_rule(source):  # it may not exist yet, and is Snakemake's to watch
            return step
        data = self._host.settled(str(step.output), lambda: self._data_fingerprint(source))
        return replace(step, made_from=[*step.made_from, data])

    def _data_fingerprint(self, source: str) -> str:
        path = self._path(source)
        try:
            require_existing(path)
            for folder in _OUR_FOLDERS:
                require_apart(path, self._host.path(folder))
            return data_fingerprint(path, self._config.limits.entries)
        except UserError as error:
            raise UserError(f"{self._uses[source][0][0]}: {error.message}") from None
