"""One job's worth of work, and how to tell that what it left is out of date."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.job import RECEIPT
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.records import read_json
from tensormill.core.verify import files_in


@dataclass(frozen=True)
class Step:
    script: str  # scripts/<script>.py
    env: Path
    output: Path  # a folder under work/, or a result's manifest.json
    settings: Mapping[str, Any]
    made_from: Sequence[str]  # fingerprints of its program, its data and the steps before it
    # What the script needs but the result does not depend on, such as a shard's number.
    arrangements: Mapping[str, Any] = field(default_factory=dict)
    is_damaged: Callable[[], bool] = lambda: False

    @cached_property
    def fingerprint(self) -> str:
        return value_digest([self.settings, self.made_from])

    @property
    def request(self) -> str:
        """The script's --request."""
        settings = {**self.settings, **self.arrangements}
        return json.dumps({"fingerprint": self.fingerprint, "settings": settings})

    def is_stale(self) -> bool:
        """Whether it must run, whatever Snakemake thinks. A missing output is left to it."""
        return self.is_damaged() or (self.output.exists() and not self._left_this_output())

    def _left_this_output(self) -> bool:
        try:
            if self.output.name != MANIFEST:
                return bool(read_json(self.output / RECEIPT)["fingerprint"] == self.fingerprint)
            manifest = Manifest.read(self.output.parent)
        except (UserError, OSError, ValueError):
            return False
        whole = manifest.outputs.keys() <= files_in(self.output.parent)
        return whole and manifest.fingerprint == self.fingerprint
