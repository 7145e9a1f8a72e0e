"""A remote location: which version of it this run is about, and the step that fetches that.

The submitting process asks the server, once, and only if a target needs the location. A compute
job starts after the fetch, so it reads the same version from the disk, with no network or keys.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import IO

from tensormill.config.model import Config
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.manifest import RECEIPT
from tensormill.plan.conda_envs import Envs
from tensormill.plan.host import Host
from tensormill.plan.step import Step
from tensormill.sources.location import Location
from tensormill.sources.remote.download import Download, pinned_version
from tensormill.sources.remote.errors import UnreachableError
from tensormill.sources.requests import FetchRequest, LookRequest
from tensormill.sources.staged import Staged

FETCHED = f"work/downloads/{{source}}/fetched/{RECEIPT}"  # beside the copy itself
# As in pyproject.toml.
_OLDEST_CLIENTS = {"botocore": (1, 36), "huggingface-hub": (0, 25), "urllib3": (2,)}
_LOOK = "sources/look_at_source.py"
_UNSEEN = "unseen"  # the version in a plan that will not be carried out


class RemoteSource:
    def __init__(
        self,
        host: Host,
        config: Config,
        envs: Envs,
        key: str,
        location: Location,
        staged: Sequence[Path],
    ) -> None:
        """`staged` are the folders that may hold its record. The last has its name."""
        self._host = host
        self._config = config
        self._envs = envs
        self._key = key
        self._location = location
        self._staged = staged
        self.output = host.path(FETCHED.format(source=staged[-1].name))
        self.download = Download(self.output.parents[1])

    @cached_property
    def version(self) -> str:
        if self._location.sha256:
            return pinned_version(self._location.sha256)
        held = self._held_version()
        if not (self._host.is_submitter() and self._host.plans_jobs()):
            return held or _UNSEEN
        try:
            return self._look(held)
        except UnreachableError as error:
            if not held and not self._host.is_dry_run():
                raise UserError(f"{self._key}: {error.message}") from None
            cause = error.message.rpartition(". ")[0]  # without its remedy
            plan = "Going on with what was fetched earlier." if held else "A run would fetch it."
            say(f"{self._key}: could not look at {cause}. {plan}")
            return held or _UNSEEN
        except UserError as error:
            message = f"{self._key}: {error.message}"
            if held and not error.items:
                message += " Or set storage.offline, to use what was fetched earlier."
            raise UserError(message, error.items) from None

    def fetching(self, staging: Step, *, keep_strays: bool) -> Step:
        """Its fingerprint leaves out the code, so that a newer client redoes nothing."""
        request = FetchRequest(
            location=replace(self._location, secret_url=None),
            secret_file=self._secret_path(),
            limits=self._config.limits.of_sources(),
            storage=self._config.storage.plain(),
            version=self.version,
            download=self.download.folder,
            out=self.output.parent,
            keep_strays=keep_strays,
        )
        return Step(
            env=self._host.root / "envs" / "storage.yaml",
            output=self.output,
            made_from=[],
            is_damaged=lambda: self._is_needed_by(staging) and not self.download.is_intact(),
            request=request,
        )

    def _is_needed_by(self, staging: Step) -> bool:
        """Once an archive is unpacked or indexed, its download may be deleted."""
        staged = self._staged_record()
        if staged is None or staged.copy is not None:
            return True
        return staging.is_stale or not staging.output.exists()

    def _held_version(self) -> str | None:
        whole = self.download.whole()
        if whole:
            return whole.version
        staged = self._staged_record()
        return staged.version if staged and not staged.copy else None

    def _staged_record(self) -> Staged | None:
        for folder in self._staged:
            with suppress(OSError, ValueError, TypeError):
                return Staged.read(folder)
        return None

    def _look(self, held: str | None) -> str:
        if self._config.storage.offline:
            if not held and not self._host.is_dry_run():
                raise UserError(f"{self._location.url} is not fetched yet. Remove storage.offline.")
            raise UnreachableError(f"{self._location.url}, since storage.offline is set. ")
        request = LookRequest(
            location=replace(self._location, secret_url=None),
            secret_file=self._secret_path(),
            limits=self._config.limits.of_sources(),
            storage=self._config.storage.plain(),
            held=held,
        )
        command = [*storage_command(self._host, self._envs), _LOOK, "--log", os.devnull]
        command += ["--request", json.dumps({"fields": request.as_json()})]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if done.returncode:
            raise UserError(f"{_LOOK} failed. It needs the packages of envs/storage.yaml.")
        reply = json.loads(done.stdout)
        if "version" in reply:
            return str(reply["version"])
        error_type = UnreachableError if reply["unreachable"] else UserError
        raise error_type(reply["message"], reply["items"])

    def _secret_path(self) -> Path | None:
        return Path(self._secret_file.name) if self._location.secret_url else None

    @cached_property
    def _secret_file(self) -> IO[str]:
        """Command lines are logged, and variables reach every job. This is gone with the run."""
        file = tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="tensormill-")  # noqa: SIM115
        file.write(self._location.whole_url)
        file.flush()
        return file


def storage_command(host: Host, envs: Envs) -> list[str]:
    """The start of a command that runs a script with the clients, outside any rule."""
    python = [sys.executable]
    if host.uses_conda() and not _has_clients():
        python = [str(envs.python(host.root / "envs" / "storage.yaml")), "-Es"]
    return [*python, str(host.root / "scripts" / "launch.py")]


def _has_clients() -> bool:
    """Whether Snakemake's own Python can look, as after `pip install`, which saves an env."""
    try:
        return all(
            tuple(map(int, re.findall(r"\d+", metadata.version(name)))) >= oldest
            for name, oldest in _OLDEST_CLIENTS.items()
        )
    except metadata.PackageNotFoundError:
        return False
