"""What a training is given: a staged location, a path, or another stage's result."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.phrases import did_you_mean, examples
from tensormill.core.records import read_json
from tensormill.sources.staged import Staged, data_root
from tensormill.training.sealing import damaged_files

SCORE = "score.json"
_PARITY = "parity.json"


@dataclass(frozen=True)
class Located:
    path: Path
    sha256: str | None  # of its content, where that is known without reading it


@dataclass(frozen=True)
class TrainingInput:
    kind: Literal["staged", "path", "result"]
    folder: str
    inside: str | None = None

    def find(self) -> Located:
        folder = Path(self.folder)
        if self.kind == "result":
            # By its files' digests, so that a result made again with the same bytes is the same.
            folder, used = self.used_files()
            return Located(folder / (self.inside or ""), value_digest(used))
        if self.kind == "path":
            return Located(folder / (self.inside or ""), None)
        staged = Staged.read(folder)
        root = data_root(folder, self.inside)
        if staged.kind == "file" and root.is_dir():
            [root] = root.iterdir()
        if staged.sha256 and self.inside:
            return Located(root, value_digest([staged.sha256, self.inside]))
        return Located(root, staged.sha256)

    def used_files(self) -> tuple[Path, dict[str, str]]:
        """A result's folder, and the digests of the files in it that are given."""
        folder, manifest = finished(Path(self.folder))
        used = {
            name: digest
            for name, digest in manifest.outputs.items()
            if not self.inside or f"{name}/".startswith(f"{self.inside}/")
        }
        if not used:
            tops = sorted({name.split("/")[0] for name in manifest.outputs})
            remedy = did_you_mean(self.inside or "", tops) or f" It holds {', '.join(tops)}."
            raise UserError(f"the manifest of {folder} lists no '{self.inside}'.{remedy}")
        return folder, used

    def require_intact(self) -> None:
        """Before a command is fed another training's files."""
        if self.kind != "result" or Manifest.read(Path(self.folder)).stage != "train":
            return
        folder, used = self.used_files()
        damaged = [name for name in damaged_files(folder) if name in used]
        if damaged:
            raise UserError(
                f"{folder} is damaged: {examples(damaged)} is not as its training left it. "
                "Copy the run again, or run that training again."
            )
        if not any((folder / name).exists() for name in used):
            raise UserError(
                f"{folder / (self.inside or '')} has been deleted. Put it back, name another "
                "file, or run that training again with --forcerun."
            )


def finished(folder: Path) -> tuple[Path, Manifest]:
    """A result folder and its manifest. A training's folder stands for its current run."""
    require_passed(folder)
    manifest = Manifest.read(folder)
    run = manifest.summary.get("current_run") if manifest.stage == "train" else None
    if run:
        return folder / run, Manifest.read(folder / run)
    return folder, manifest


def require_passed(path: Path) -> None:
    """Refuse a path that is, or lies in, a score or a parity check that has failed."""
    real = Path(os.path.realpath(path))
    for folder in (real, *real.parents):
        if os.path.isfile(folder / SCORE) or os.path.isfile(folder / _PARITY):
            failures = _failures(folder)
            if failures:
                what = path if folder == real else f"{path} lies in {folder}, which"
                raise UserError(f"{what} has failed, so nothing may use it:", failures)


def _failures(folder: Path) -> list[str]:
    """Empty also for a user's own folder that happens to hold a file of such a name."""
    try:
        if (folder / SCORE).exists():
            is_score = Manifest.read(folder).stage == "scores"
            return list(read_json(folder / SCORE).get("failures", [])) if is_score else []
        # A parity check gets a manifest only if it passes.
        is_parity = {"on_purpose", "export"} <= read_json(folder / _PARITY).keys()
    except (UserError, ValueError, AttributeError):
        return []
    if is_parity and not (folder / MANIFEST).exists():
        return [f"the export differs from its reference: see {_PARITY}"]
    return []
