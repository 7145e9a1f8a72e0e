"""What the steps that need torch leave for those that do not."""

from dataclasses import asdict, dataclass
from pathlib import Path

from tensormill.core.records import read_json, write_json

MODEL = "model.json"
ROWS = "features.f32"  # a row for each image from `start` to `stop`; a reject's means nothing
DIGESTS = "images.sha256"  # of each usable image file, as raw bytes
_RECORD = "shard.json"


@dataclass(frozen=True)
class Shard:
    start: int
    stop: int
    rejects: list[tuple[int, str, str]]  # place in the listing, path, reason
    mean: list[float]
    std: list[float]
    device: str

    def write(self, folder: Path) -> None:
        write_json(folder / _RECORD, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> "Shard":
        return cls(**read_json(folder / _RECORD))
