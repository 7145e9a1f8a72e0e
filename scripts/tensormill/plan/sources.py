"""The steps that make locations ready. One location named twice is staged once."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from tensormill.config.model import Config
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, RECEIPT
from tensormill.plan.conda_envs import Envs
from tensormill.plan.demos import DEMO, DemoPlan
from tensormill.plan.fingerprints import data_fingerprint, users_fingerprint
from tensormill.plan.host import Host
from tensormill.plan.remote import FETCHED, RemoteSource
from tensormill.plan.stage import StagePlan, blaming
from tensormill.plan.step import Step
from tensormill.scoring.options import KINDS
from tensormill.sources.location import Location, is_remote, local_path, require_existing
from tensormill.sources.overlap import OutputFolders
from tensormill.sources.parts import parts_of
from tensormill.sources.requests import Part, StageRequest
from tensormill.sources.staged import PARTS, was_edited
from tensormill.training.inputs import require_passed

STAGED = f"work/sources/{{source}}/{RECEIPT}"
IN_PLACE = "-in-place"  # ends the name of the folder that has an archive's index
_OUR_FOLDERS = ("work/sources", "results", "logs")


class _Use(NamedTuple):
    key: str  # in the config
    location: Location


class SourcePlan(StagePlan):
    target = "stage"
    section = "images"
    work_folders = (STAGED, FETCHED)

    def __init__(self, host: Host, config: Config, envs: Envs) -> None:
        super().__init__(host, config)
        self._envs = envs
        self.demos = DemoPlan(host, config)
        self.stages: Sequence[StagePlan] = ()  # the others, once they are planned
        self.score_gates: Callable[[str], list[Path]] = lambda score: []  # set with `stages`
        self._uses: dict[str, list[_Use]] = {}
        # For the download of a list's file: the name of the list, and that file's location.
        self._lists: dict[str, tuple[str, Location]] = {}
        self.name_of = cache(Location.staged_name)
        for key, location in config.locations():
            self.add(key, location)
        self._unpacking = cache(self._staging)  # it walks the user's folder, so once is enough
        self._remote = cache(self._remote_source)  # and this asks a server
        self._is_asked_for = False  # as the target `stage`

    def add(self, key: str, location: Location) -> None:
        self._uses.setdefault(self.name_of(location), []).append(_Use(key, location))
        for part in location.parts:
            if location.others and is_remote(part.url):
                self._lists[self._download_name(location, part)] = self.name_of(location), part

    def _download_name(self, location: Location, part: Location) -> str:
        """A list has its own downloads, as only it can tell when they are no longer needed."""
        suffix = self.name_of(location).rpartition("-")[2]
        return f"{self.name_of(part)}-{suffix}" if location.others else self.name_of(part)

    def results(self) -> list[str]:
        return [STAGED.format(source=source) for source in self._uses]

    def output_folders(self) -> list[str]:
        names = [*self._uses, *self._lists] + [source + IN_PLACE for source in self._uses]
        return [f"work/{top}/{source}" for top in ("sources", "downloads") for source in names]

    @cached_property
    def outputs(self) -> OutputFolders:
        """Of all the stages."""
        folders = (folder for stage in (self, *self.stages) for folder in stage.output_folders())
        return OutputFolders(map(self._host.path, folders), map(self._host.path, _OUR_FOLDERS))

    def is_made_by_rule(self, path: Path) -> bool:
        return self._host.is_made_by_rule(path) and not self.demos.is_users_own(path)

    def gates(self, path: Path) -> list[Path]:
        """The outputs that a job must wait for before it uses `path`, which a user has named.

        Each exists only once a check has passed: that of the score, parity or preflight in which
        `path` lies. A failed result that this config cannot make again is refused here.
        """
        real = Path(os.path.realpath(path))
        for score in self._config.scores:
            if real.is_relative_to(os.path.realpath(self._host.path(f"results/scores/{score}"))):
                return self.score_gates(score)
        for dataset, recipe in self._config.exports():
            parity = self._host.path(f"results/parity/{dataset}/{recipe}")
            if real.is_relative_to(os.path.realpath(parity)):
                return [parity / MANIFEST]
        for name in self._config.ocr:
            preflight = self._host.path(f"results/ocr/{name}")
            # Only the folder itself: the repairs in it are meant to be read after a failure.
            if real == Path(os.path.realpath(preflight)):
                return [preflight / MANIFEST]
        require_passed(path)
        return []

    def targets(self) -> list[str]:
        self._is_asked_for = True
        results = self.results()
        if not results:
            raise UserError(
                "stage has nothing to do: the config names no dataset or archive. "
                "Add a section such as `images:` to config.yaml."
            )
        return results + [path for stage in self.stages for path in stage.downloads()]

    def staged(self, location: Location) -> str:
        return STAGED.format(source=self._folder_in_use(self.name_of(location)))

    def staged_step(self, location: Location) -> Step:
        """The step whose folder a job reads: an archive's index, or else the unpacked copy."""
        return self.step(self._folder_in_use(self.name_of(location)))

    def step(self, source: str) -> Step:
        """An index has the fingerprint of the unpacked copy, as later steps may read either."""
        name = source.removesuffix(IN_PLACE)
        step = self._unpacking(name)
        if name == source:
            return step
        output = self._host.path(STAGED.format(source=source))
        assert isinstance(step.request, StageRequest)
        request = replace(step.request, out=output.parent, in_place=self._in_place(name))
        return replace(step, output=output, request=request)

    def step_of(self, location: Location) -> Step:
        return self.step(self.name_of(location))

    def watch(self, path: Path) -> str:
        """The fingerprint of a user's code or model, which is read where it lies."""
        require_existing(path)
        self.outputs.require_apart(path)
        return self._host.settled(f"watch {path}", lambda: users_fingerprint(path))

    def fetching(self, source: str) -> Step:
        staged = self._lists[source][0] if source in self._lists else source
        if source not in self._downloads(staged):
            raise UserError(
                f"{source} is local, so there is nothing to fetch. Run the stage target."
            )
        folder = staged if self._is_asked_for else self._folder_in_use(staged)
        return self._remote(source).fetching(
            self.step(folder), keep_strays=self._keeps_strays(staged)
        )

    def _in_place(self, source: str) -> str | None:
        """How its samples' names end, if nothing needs them as files on the disk."""
        location = self._location(source)
        if location.others or not location.url.lower().endswith((".zip", ".tar")):
            return None
        suffixes: set[str | None] = set()
        for key, _ in self._uses[source]:
            section, _, rest = key.partition(".")
            if section not in KINDS:
                return None
            if rest.endswith(".source"):  # a label file is unpacked in any case
                suffixes.add(self._config.in_place(rest.removesuffix(".source")))
        return suffixes.pop() if len(suffixes) == 1 else None

    def _folder_in_use(self, source: str) -> str:
        """Where `stage` has unpacked an archive before any export, that copy serves."""

        def is_in_place() -> bool:
            index = self.step(source + IN_PLACE)
            copy = self.step(source)
            return index.output.exists() or not copy.output.exists() or copy.is_stale

        question = f"{self._host.path(STAGED.format(source=source))} in place"
        is_indexed = self._in_place(source) and self._host.settled(question, is_in_place)
        return source + IN_PLACE if is_indexed else source

    def _downloads(self, source: str) -> list[str]:
        location = self._location(source)
        remote = [part for part in location.parts if is_remote(part.url)]
        return [self._download_name(location, part) for part in remote]

    def _location(self, source: str) -> Location:
        if source not in self._uses:
            raise UserError(f"the config has no location staged as {source}. Run the stage target.")
        return self._uses[source][0].location

    def _remote_source(self, source: str) -> RemoteSource:
        whole, part = self._lists.get(source, (source, None))
        uses = self._uses[whole]
        key, location = next((use for use in uses if use.location.sha256), uses[0])
        staged = self._host.path(STAGED.format(source=whole)).parent
        folders = [staged.with_name(whole + IN_PLACE), staged]
        if part:
            location = part
            folders = [staged / PARTS / source]
        return RemoteSource(self._host, self._config, self._envs, key, location, folders)

    def _keeps_strays(self, source: str) -> bool:
        """A training's command may write caches into its data. No other stage's data may grow."""
        return all(key.startswith("train.") for key, _ in self._uses[source])

    def _path(self, location: Location) -> Path:
        path = local_path(location.url)
        return self._host.path(str(path)) if path.is_relative_to(DEMO) else path

    def _part(self, location: Location, part: Location) -> Part:
        name = self._download_name(location, part)
        is_download = is_remote(part.url)
        path = self._remote(name).download.folder if is_download else self._path(part)
        return Part(name, path, is_download, part.sha256)

    def _staging(self, source: str) -> Step:
        location = self._location(source)
        uses = self._uses[source]
        output = STAGED.format(source=source)
        request = StageRequest(
            parts=[self._part(location, part) for part in location.parts],
            sha256=sorted({use.location.sha256 for use in uses if use.location.sha256}),
            encoding=location.encoding,
            limits=self._config.limits.of_sources(),
            of_images=any(use.location.of_images for use in uses),
            of_clips=any(use.location.of_clips for use in uses),
            out=self._folder(output),
            keep_strays=self._keeps_strays(source),
        )
        downloads = [self._remote(name) for name in self._downloads(source)]
        paths = [part.path for part in request.parts if not part.is_download]
        with blaming(uses[0].key):
            gates = [gate for path in paths for gate in self.gates(path)]
        # What a rule makes may not exist yet, and is Snakemake's to watch. Other paths stay out of
        # the rule's `input`, which refuses braces.
        made_by_rule = [path for path in paths if self.is_made_by_rule(path)]
        watched = [path for path in paths if path not in made_by_rule]
        data = [download.version for download in downloads]
        if watched:
            question = str(self._host.path(output))
            data.append(
                self._host.settled(question, lambda: self._fingerprint(uses[0].key, watched))
            )
        step = self._job(
            request,
            script="sources/stage_source.py",
            env="sources",
            output=output,
            data=data,
            users_files=made_by_rule + gates + [download.output for download in downloads],
        )

        def is_damaged() -> bool:
            # Snakemake would not make a missing input again for a job whose output it has.
            return not all(gate.exists() for gate in gates) or was_edited(request.out)

        return replace(step, is_damaged=is_damaged)

    def _fingerprint(self, key: str, paths: Sequence[Path]) -> str:
        with blaming(key):
            for path in paths:
                require_existing(path)
                self.outputs.require_apart(path)
            parts = (part for path in paths for part in parts_of(path) if part.exists())
            limit = self._config.limits.entries
            return " ".join(data_fingerprint(part, limit, self.outputs) for part in parts)
