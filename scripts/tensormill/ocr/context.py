"""What every check of one preflight shares."""

from dataclasses import dataclass
from pathlib import Path

from tensormill.ocr.configs.document import Document
from tensormill.ocr.findings import Findings
from tensormill.ocr.paths import Locator
from tensormill.ocr.settings import FIXED, Settings


@dataclass(frozen=True)
class FixedFolder:
    now: Path  # where it is built
    final: Path  # what its files call it


@dataclass(frozen=True)
class Context:
    settings: Settings
    document: Document
    locator: Locator
    findings: Findings
    built: Path  # the result folder, until it is moved to `out`
    out: Path
    cores: int

    @property
    def fixed(self) -> FixedFolder:
        return FixedFolder(self.built / FIXED, self.out / FIXED)
