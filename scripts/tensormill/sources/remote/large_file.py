"""A large object on its way, whose ranges arrive in any order."""

from pathlib import Path

from tensormill.core.atomic import FILE_MODE
from tensormill.core.digests import value_digest
from tensormill.sources.remote.checksums import MIB
from tensormill.sources.remote.objects import RemoteObject

RANGE_BYTES = 8 * MIB


def is_large(one: RemoteObject, sha256: str | None) -> bool:
    """Without a tag or a digest, ranges of two versions could be joined unnoticed."""
    return one.in_ranges and bool(one.tag or sha256) and (one.size or 0) > RANGE_BYTES


class LargeFile:
    def __init__(self, folder: Path, name: str, one: RemoteObject) -> None:
        self.size = one.size or 0
        # The stamp is in its name, so the ranges of another version are never resumed.
        self.data = folder / value_digest([name, one.stamp, RANGE_BYTES])[:32]
        self.ledger = self.data.with_suffix(".ranges")
        listed = self.ledger.read_text() if self.ledger.exists() and self.data.exists() else ""
        self.arrived = {span for span in self.ranges() if f"[{span.start}]" in listed}

    def ranges(self) -> list[range]:
        starts = range(0, self.size, RANGE_BYTES)
        return [range(start, min(start + RANGE_BYTES, self.size)) for start in starts]

    def begin(self) -> None:
        if not self.arrived:
            self.discard()
            self.data.touch(FILE_MODE)

    def note(self, span: range) -> None:
        with self.ledger.open("a") as ledger:
            ledger.write(f"[{span.start}]")

    def move_to(self, path: Path) -> None:
        self.data.replace(path)
        self.discard()

    def discard(self) -> None:
        for path in (self.ledger, self.data):  # the download's record has claimed both
            path.unlink(missing_ok=True)
