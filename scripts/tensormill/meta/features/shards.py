"""What the steps that need torch leave for those that do not."""

from dataclasses import dataclass

from tensormill.core.records import Record

MODEL = "model.json"
ROWS = "features.f32"  # a row for each image from `start` to `stop`; a reject's means nothing
DIGESTS = "images.sha256"  # of each usable image file, as raw bytes


@dataclass(frozen=True)
class Shard(Record):
    file_name = "shard.json"

    start: int
    stop: int
    rejects: list[tuple[int, str, str]]  # place in the listing, path, reason
    mean: list[float]
    std: list[float]
    device: str
