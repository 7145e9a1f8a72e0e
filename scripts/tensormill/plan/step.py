"""One job's worth of work, and how to tell that what it left is out of date."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tensormill.core.console import LogOnly
from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, RECEIPT, Manifest
from tensormill.core.records import read_json
from tensormill.core.request import Request
from tensormill.core.upgrade import WORK
from tensormill.core.verify import files_in


@dataclass(frozen=True, kw_only=True)
class Step:
    request: Request
    env: Path | None
    output: Path  # a receipt under work/, a result's manifest, or one of a demo's files
    made_from: Sequence[str]  # fingerprints of its program, its data and the steps before it
    is_damaged: Callable[[], bool] = lambda: False
    why_damaged: Callable[[], str | None] = lambda: None  # for `tensormill status`
    stage: str = WORK  # whose record lists its files: see core/ownership.py
    other_outputs: Sequence[str] = ()  # the names of its rule's other outputs, beside `output`
    survives_failure: bool = False  # whether a failed job leaves the earlier outputs in place
    # Which of `made_from` are what, so that `tensormill status` can say what has changed.
    program: str = ""
    before: Sequence["Step"] = field(default=(), repr=False)
    # What Snakemake must make first: other steps' outputs, and users' files that a rule makes.
    inputs: Sequence[Path] = ()

    @cached_property
    def settings(self) -> Mapping[str, Any]:
        return self.request.settings()

    @cached_property
    def fingerprint(self) -> str:
        return value_digest([self.settings, self.made_from])

    @property
    def folder(self) -> Path:
        """What later jobs read. A rule names it by a file, as Snakemake would delete a folder."""
        return self.output.parent

    def request_argument(self, log_only: LogOnly = None) -> str:
        """The script's --request."""
        fields = self.request.as_json()
        fields["fingerprint"] = self.fingerprint
        return json.dumps({"fields": fields, "log_only": log_only})

    @cached_property
    def is_stale(self) -> bool:
        """Whether it must run, whatever Snakemake has recorded. A missing output is left to it."""
        return self.is_damaged() or (self.output.exists() and not self._left_this_output())

    def _left_this_output(self) -> bool:
        try:
            if self.output.name == RECEIPT:
                return bool(read_json(self.output)["fingerprint"] == self.fingerprint)
            if self.output.name != MANIFEST:
                return True
            manifest = Manifest.read(self.output.parent)
        except (UserError, OSError, ValueError, LookupError, TypeError):
            return False
        if manifest.fingerprint != self.fingerprint:
            return False
        return {*manifest.outputs, *self.other_outputs} <= files_in(self.output.parent)
