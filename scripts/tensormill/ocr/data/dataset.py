"""One split's label files or databases, and a pass over all their lines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tensormill.core.progress import Progress
from tensormill.ocr.configs.document import lookup
from tensormill.ocr.configs.splits import Split
from tensormill.ocr.data.databases import Database, EntryChecker, open_databases
from tensormill.ocr.data.label_file import LabelFile, open_label_file
from tensormill.ocr.data.label_rules import BoxRule, LabelRule
from tensormill.ocr.data.line_checker import LineChecker
from tensormill.ocr.data.outcome import Outcome, packed, unpacked
from tensormill.ocr.data.workers import Workers
from tensormill.ocr.settings import Settings

_WORDS_IN_A_CHUNK, _PAGES_IN_A_CHUNK = 500, 50


@dataclass(frozen=True)
class Part:
    file: LabelFile | Database
    ratio: float

    @property
    def drawn(self) -> int:
        """Lines an epoch. Bad ones count, as others take their place."""
        return round(self.file.length * self.ratio)


class Dataset:
    def __init__(self, split: Split, rule: LabelRule, settings: Settings) -> None:
        self.split, self.rule, self._settings = split, rule, settings
        if split.is_lmdb:
            self.parts = [Part(database, 1.0) for database in open_databases(split.data_dir)]
        else:
            self.parts = [
                Part(open_label_file(path, settings.label_encoding), ratio)
                for path, ratio in split.label_files
            ]

    @property
    def drawn(self) -> int:
        return sum(part.drawn for part in self.parts)

    def outcomes(self, workers: Workers) -> Iterator[tuple[Part, list[Outcome]]]:
        total = sum(part.file.length for part in self.parts)
        progress = Progress(f"check {self.split.name}", "lines", total)
        for part in self.parts:
            check = partial(packed, self._checker(part))
            for outcomes in map(unpacked, workers.map(check, self._chunks(part))):
                progress.advance(len(outcomes))
                yield part, outcomes

    def _chunks(self, part: Part) -> Iterator[list[Any]]:
        most = _PAGES_IN_A_CHUNK if isinstance(self.rule, BoxRule) else _WORDS_IN_A_CHUNK
        lines: Iterator[Any] = part.file.lines()
        chunk = list(islice(lines, most))
        # Lost images are looked for a chunk at a time, so the last few lines join the one before.
        while len(following := list(islice(lines, most))) == most:
            yield chunk
            chunk = following
        yield chunk + following

    def _checker(self, part: Part) -> Callable[[list[Any]], list[Outcome]]:
        split = self.split
        upright = bool(lookup(split.transforms, "DecodeImage", "ignore_orientation"))
        if isinstance(part.file, Database):
            return EntryChecker(self.rule, upright, self._settings.label_encoding)
        starts: list[Path] = [part.file.path.parent, self._settings.root]
        return LineChecker(
            self.rule,
            upright,
            part.file,
            data_dir=str(split.data_dir),
            other_starts=list(map(str, starts)),
            delimiter=split.delimiter,
            has_sizes=split.has_sizes,
            is_left_out=not part.drawn,
        )
