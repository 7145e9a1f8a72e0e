"""The steps that make locations ready. One location named twice is staged once."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache, cached_property
from pathlib import Path

from tensormill.config.model import Config
from tensormill.core.errors import UserError
from tensormill.core.manifest import RECEIPT
from tensormill.plan.conda_envs import Envs
from tensormill.plan.demos import DEMO, DemoPlan
from tensormill.plan.fingerprints import data_fingerprint, users_fingerprint
from tensormill.plan.host import Host
from tensormill.plan.remote import FETCHED, RemoteSource
from tensormill.plan.stage import StagePlan, blaming
from tensormill.plan.step import Step
from tensormill.sources.location import Location, is_remote, local_path, require_existing
from tensormill.sources.overlap import Outputs

STAGED = f"work/sources/{{source}}/{RECEIPT}"
_OUR_FOLDERS = ("work/sources", "results", "logs")


class SourcePlan(StagePlan):
    target, section = "stage", "images"
    work_folders = (STAGED, FETCHED)

    def __init__(self, host: Host, config: Config, envs: Envs) -> None:
        super().__init__(host, config)
        self._envs = envs
        self.demos = DemoPlan(host, config)
        self.stages: Sequence[StagePlan] = ()  # the others, once they are planned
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

    def output_folders(self) -> list[str]:
        return [f"work/{top}/{source}" for top in ("sources", "downloads") for source in self._uses]

    @cached_property
    def outputs(self) -> Outputs:
        """Of all the stages."""
        folders = (folder for stage in (self, *self.stages) for folder in stage.output_folders())
        return Outputs(map(self._host.path, folders), map(self._host.path, _OUR_FOLDERS))

    def is_made_by_rule(self, path: Path) -> bool:
        return self._host.is_made_by_rule(path) and not self.demos.is_users_own(path)

    def targets(self) -> list[str]:
        if results := self.results():
            return results + [path for stage in self.stages for path in stage.downloads()]
        raise UserError(
            "stage has nothing to do: the config names no dataset or archive. "
            "Add a section such as `images:` to config.yaml."
        )

    def staged(self, location: Location) -> str:
        return STAGED.format(source=self.name_of(location))

    def step_of(self, location: Location) -> Step:
        return self.step(self.name_of(location))

    def watch(self, path: Path) -> str:
        """The fingerprint of a user's code or model, which is read where it lies."""
        require_existing(path)
        self.outputs.require_apart(path)
        return self._host.settled(f"watch {path}", lambda: users_fingerprint(path))

    def made_by_rule(self, source: str) -> list[str]:
        """The location, if a rule makes it. Others stay out of `input`, which refuses braces."""
        path = self._path(source)
        return [str(path)] if not self.fetched(source) and self.is_made_by_rule(path) else []

    def fetched(self, source: str) -> list[str]:
        return [FETCHED.format(source=source)] if is_remote(self._location(source).url) else []

    def fetching(self, source: str) -> Step:
        if not self.fetched(source):
            raise UserError(
                f"{source} is local, so there is nothing to fetch. Run the stage target."
            )
        return self._remote(source).fetching(self.step(source), self._keeps_strays(source))

    def _location(self, source: str) -> Location:
        if source not in self._uses:
            raise UserError(f"the config has no location staged as {source}. Run the stage target.")
        return self._uses[source][0][1]

    def _remote_source(self, source: str) -> RemoteSource:
        uses = self._uses[source]
        key, location = next((use for use in uses if use[1].sha256), uses[0])
        staged = self._host.path(STAGED.format(source=source)).parent
        return RemoteSource(self._host, self._config, self._envs, key, location, staged)

    def _keeps_strays(self, source: str) -> bool:
        """A training's command may write caches into its data. No other stage's data may grow."""
        return all(key.startswith("train.") for key, _ in self._uses[source])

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
        step = self._step(
            "sources/stage_source.py", "sources", STAGED.format(source=source), settings
        )
        step = replace(step, job_args={"keep_strays": self._keeps_strays(source)})
        if remote:
            return replace(step, made_from=[*step.made_from, remote.version])
        if self.made_by_rule(source):  # it may not exist yet, and is Snakemake's to watch
            return step
        data = self._host.settled(str(step.output), lambda: self._data_fingerprint(source))
        return replace(step, made_from=[*step.made_from, data])

    def _data_fingerprint(self, source: str) -> str:
        path = self._path(source)
        with blaming(self._uses[source][0][0]):
            require_existing(path)
            self.outputs.require_apart(path)
            return data_fingerprint(path, self._config.limits.entries, self.outputs)
