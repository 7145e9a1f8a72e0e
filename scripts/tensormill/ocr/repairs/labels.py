"""The repaired label files and databases."""

import hashlib
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import lmdb

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.ownership import discard
from tensormill.ocr.context import FixedFolder
from tensormill.ocr.data import outcome
from tensormill.ocr.data.databases import COUNT_KEY, DATA_FILE, IMAGE_KEY, LABEL_KEY
from tensormill.ocr.data.dataset import Dataset, Part
from tensormill.ocr.data.label_rules import TextRule
from tensormill.ocr.data.outcome import USED, Kept, Outcome
from tensormill.ocr.data.tally import Tally
from tensormill.ocr.data.workers import Workers

_CURED_BY_THE_DICTIONARY = (outcome.UNKNOWN, outcome.LOWER_CASED)


class LabelWriter:
    """Label files of one ratio become one file. A database is copied only if it must be."""

    def __init__(self, dataset: Dataset, fixed: FixedFolder) -> None:
        self._dataset, self._fixed = dataset, fixed
        self._stem = dataset.split.name.lower()
        data_dir = dataset.split.data_dir
        self._data_dir = data_dir if data_dir.is_dir() else fixed.final
        self._prefix = os.path.join(self._data_dir, "")
        self._lines: Counter[float] = Counter()
        self.is_rewritten = not dataset.split.is_lmdb
        ratios = dict.fromkeys(part.ratio for part in dataset.parts if self.is_rewritten)
        self._names = {
            ratio: f"{self._stem}_{place}.txt" if place > 1 else f"{self._stem}.txt"
            for place, ratio in enumerate(ratios, 1)
        }
        for name in self._names.values():
            (fixed.now / name).write_bytes(b"")

    @property
    def drawn(self) -> int:
        """Lines an epoch, from fixed/."""
        if not self.is_rewritten:
            return self._dataset.drawn
        return sum(round(lines * ratio) for ratio, lines in self._lines.items())

    def dataset_keys(self) -> dict[str, Any]:
        """For the fixed config's `dataset`."""
        keys: dict[str, Any] = {"data_dir": str(self._data_dir)}
        if self._names:
            keys["label_file_list"] = [str(self._fixed.final / one) for one in self._names.values()]
            keys["ratio_list"] = list(self._names)
        return keys

    def add(self, part: Part, outcomes: list[Outcome]) -> None:
        if self._names:
            lines = [self._line(one.kept) for one in outcomes if one.kept]
            self._lines[part.ratio] += len(lines)
            with (self._fixed.now / self._names[part.ratio]).open("ab") as file:
                file.write("".join(lines).encode())

    def finish(self, tally: Tally, dictionary_grows: bool, workers: Workers) -> None:
        rule = self._dataset.rule
        # Only the built-in dictionary lower-cases labels, and a file is to take its place.
        loses_case = dictionary_grows and isinstance(rule, TextRule) and rule.lower_case
        if self._dataset.split.is_lmdb and tally.kept and (loses_case or _needs_a_copy(tally)):
            self._data_dir = self._fixed.final / f"{self._stem}_lmdb"
            self._copy_database(self._fixed.now / self._data_dir.name, workers)
            self.is_rewritten = True

    def _line(self, kept: Kept) -> str:
        paths = [path.removeprefix(self._prefix) for path in kept.paths] or [self._saved(kept.data)]
        is_plain = len(paths) == 1 and paths[0].isprintable()
        sizes = "\t{}\t{}".format(*kept.size) if self._dataset.split.has_sizes else ""
        return f"{paths[0] if is_plain else json.dumps(paths)}\t{kept.label}{sizes}\n"

    def _saved(self, png: bytes) -> str:
        name = Path("images", f"{hashlib.sha256(png).hexdigest()[:20]}.png")
        (self._fixed.now / "images").mkdir(exist_ok=True)
        (self._fixed.now / name).write_bytes(png)
        return str(self._fixed.final / name)

    def _copy_database(self, folder: Path, workers: Workers) -> None:
        size = sum((part.file.path / DATA_FILE).stat().st_size for part in self._dataset.parts)
        require_room(self._fixed.now, size, f"A repaired copy of {self._dataset.split.data_dir}")
        discard(folder)  # of an earlier pass
        count = 0
        try:
            with lmdb.open(
                str(folder), 4 * size + 2**30, lock=False, sync=False, mode=FOLDER_MODE
            ) as database:
                for _, outcomes in self._dataset.outcomes(workers):
                    with database.begin(write=True) as transaction:
                        for kept in filter(None, (one.kept for one in outcomes)):
                            count += 1
                            transaction.put(IMAGE_KEY % count, kept.data)
                            transaction.put(LABEL_KEY % count, kept.label.encode())
                        transaction.put(COUNT_KEY, b"%d" % count)
        except lmdb.Error as error:
            raise UserError(f"{folder} could not be written ({error}). Check the disk.") from None
        self._lines[1.0] = count


def _needs_a_copy(tally: Tally) -> bool:
    return any(
        one.first.is_fatal
        or (
            one.repaired
            and one.first.verdict != USED
            and one.first.reason not in _CURED_BY_THE_DICTIONARY
        )
        for one in tally.reasons.values()
    )
