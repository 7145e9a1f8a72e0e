"""What a training is given: a staged location, a path, or another stage's result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.phrases import did_you_mean
from tensormill.sources.staged import Staged, data_root


@dataclass(frozen=True)
class Located:
    path: Path
    sha256: str | None  # of its content, where that is known without reading it


@dataclass(frozen=True)
class Given:
    kind: Literal["staged", "path", "result"]
    folder: str
    inside: str | None = None

    def find(self) -> Located:
        folder = Path(self.folder)
        if self.kind == "result":
            return _in_result(folder, self.inside)
        if self.kind == "path":
            return Located(folder / (self.inside or ""), None)
        staged, root = Staged.read(folder), data_root(folder, self.inside)
        if staged.kind == "file" and root.is_dir():
            [root] = root.iterdir()
        if staged.sha256 and self.inside:
            return Located(root, value_digest([staged.sha256, self.inside]))
        return Located(root, staged.sha256)


def finished(folder: Path) -> tuple[Path, Manifest]:
    """A result folder and its manifest. A training's folder stands for its current run."""
    manifest = Manifest.read(folder)
    if manifest.stage == "train" and (run := manifest.summary.get("current_run")):
        return folder / run, Manifest.read(folder / run)
    return folder, manifest


def _in_result(folder: Path, inside: str | None) -> Located:
    """Known by its files' digests, so that a result made again with the same bytes is the same."""
    folder, manifest = finished(folder)
    used = {
        name: digest
        for name, digest in manifest.outputs.items()
        if not inside or f"{name}/".startswith(f"{inside}/")
    }
    if not used:
        tops = sorted({name.split("/")[0] for name in manifest.outputs})
        remedy = did_you_mean(inside or "", tops) or f" It holds {', '.join(tops)}."
        raise UserError(f"the manifest of {folder} lists no '{inside}'.{remedy}")
    return Located(folder / (inside or ""), value_digest(used))
