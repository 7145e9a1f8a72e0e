"""A conversion's source: a checkpoint where it is, or in an archive that was staged."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.sources.limits import SourceLimits
from tensormill.sources.staged import FILES, Staged, data_root
from tensormill.weights.checkpoint import INDEX, Checkpoint
from tensormill.weights.locate import locate


@dataclass(frozen=True)
class Source:
    path: Path
    inside: str | None = None
    staged: Path | None = None
    avoid: Collection[Path] = ()
    max_entries: int = SourceLimits.entries
    is_target: bool = False  # whether `like` names it

    def as_record(self) -> dict[str, Any]:
        """What a job needs to be told, in JSON's types."""
        paths = {"path": str(self.path), "avoid": [str(folder) for folder in self.avoid]}
        return paths | {key: getattr(self, key) for key in ("inside", "max_entries", "is_target")}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], staged: Path | None) -> "Source":
        avoid = [Path(folder) for folder in record["avoid"]]
        return cls(**{**record, "path": Path(record["path"]), "avoid": avoid, "staged": staged})

    def checkpoint(self) -> Checkpoint:
        start = self.path
        if self.staged and Staged.read(self.staged).kind == "file":
            [start] = (self.staged / FILES).iterdir()
        elif self.staged:
            start = data_root(self.staged)
            # `inside` may be a prefix, which is no file, and may start with the top folder.
            first = (self.inside or "").partition("/")[0]
            if first and (self.staged / FILES / first).exists():
                start = self.staged / FILES
        if self.inside and start.is_file():
            raise UserError(f"{start} is no folder or archive, so it has no `inside`. Remove that.")
        found = locate(start / (self.inside or ""), self.avoid, self.max_entries, self.is_target)
        return replace(found, notes=tuple(map(self.as_typed, found.notes)))

    @contextmanager
    def opened(self) -> Iterator[Checkpoint]:
        """Errors in the block name an archive's files by the archive, not by their copies."""
        try:
            checkpoint = self.checkpoint()
            say(*checkpoint.notes)
            yield checkpoint
        except UserError as error:
            raise UserError(self.as_typed(error.message), error.items) from None

    def as_typed(self, text: str) -> str:
        if self.staged is None:
            return text
        staged = Staged.read(self.staged)
        copy = staged.top(self.staged)
        if staged.kind == "file":
            [copy] = copy.iterdir()
        elif staged.copy and (copy / f"{staged.origin.rpartition('/')[2]}{INDEX}").exists():
            return text.replace(str(copy), staged.origin.rpartition("/")[0])  # it named a prefix
        return text.replace(str(copy), staged.origin.rstrip("/"))

    def origin(self) -> str:
        return Staged.read(self.staged).origin if self.staged else str(self.path)

    def sha256(self) -> str | None:
        return Staged.read(self.staged).sha256 if self.staged else None
