"""One pass over all the data, which writes lines.tsv and the repaired labels as it goes."""

import hashlib
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lmdb

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.ownership import discard
from tensormill.core.tables import write_table
from tensormill.ocr.context import FixedFolder, PreflightContext, outside_of
from tensormill.ocr.data.dataset import (
    COUNT_KEY,
    DATA_FILE,
    IMAGE_KEY,
    LABEL_KEY,
    CheckerPool,
    SplitData,
    SplitPart,
)
from tensormill.ocr.data.label_rules import BoxRule, TextRule
from tensormill.ocr.data.outcome import (
    LOWER_CASED,
    SHARED,
    UNKNOWN,
    USED,
    Flaw,
    KeptLine,
    LineOutcome,
    SplitTally,
)
from tensormill.ocr.result import FIXED_IMAGES, LINES
from tensormill.ocr.shapes import ShapeWatcher

COLUMNS = (
    "split",
    "file",
    "line",
    "verdict",
    "reason",
    "detail",
    "image",
    "label",
    "trained_as",
    "in_fixed",
)
_MAX_CELL_LENGTH = 500
_DIGEST_BYTES = 12  # that are kept of each Eval image's digest
_REPAIRED_NAME = re.compile(r"[0-9a-f]{20}\.png")  # as LabelWriter names an image
_CURED_BY_THE_DICTIONARY = (UNKNOWN, LOWER_CASED)

EvalImages = dict[bytes, tuple[str, int]]  # each one's file and line, by its digest


class LabelWriter:
    """Writes a split's repaired labels.

    Label files of one ratio become one file. A database is copied only if it must be.
    """

    def __init__(self, data: SplitData, fixed: FixedFolder) -> None:
        self._data = data
        self._fixed = fixed
        self._stem = data.split.name.lower()
        self._data_dir = data.split.data_dir if data.split.data_dir.is_dir() else fixed.final
        self._prefix = os.path.join(self._data_dir, "")
        self._line_counts: Counter[float] = Counter()  # by ratio
        self._file_names: dict[float, str] = {}  # by ratio
        self.is_rewritten = not data.split.is_lmdb  # whether fixed/ has its own copy of the labels
        if self.is_rewritten:
            ratios = dict.fromkeys(part.ratio for part in data.parts)
            for number, ratio in enumerate(ratios, 1):
                name = f"{self._stem}.txt" if number == 1 else f"{self._stem}_{number}.txt"
                self._file_names[ratio] = name
                (fixed.now / name).write_bytes(b"")

    @property
    def drawn(self) -> int:
        """Lines an epoch, from fixed/."""
        if not self.is_rewritten:
            return self._data.drawn
        return sum(round(lines * ratio) for ratio, lines in self._line_counts.items())

    def dataset_keys(self) -> dict[str, Any]:
        """For the fixed config's `dataset`."""
        keys: dict[str, Any] = {"data_dir": str(self._data_dir)}
        if self._file_names:
            names = self._file_names.values()
            keys["label_file_list"] = [str(self._fixed.final / name) for name in names]
            keys["ratio_list"] = list(self._file_names)
        return keys

    def add(self, part: SplitPart, kept: list[KeptLine]) -> None:
        if self._file_names:
            self._line_counts[part.ratio] += len(kept)
            with (self._fixed.now / self._file_names[part.ratio]).open("ab") as file:
                file.write("".join(map(self._line, kept)).encode())

    def finish(self, tally: SplitTally, dictionary_grows: bool, pool: CheckerPool) -> None:
        if not self._data.split.is_lmdb or not tally.kept:
            return
        rule = self._data.rule
        # Only the built-in dictionary lower-cases labels, and a file is to take its place.
        needs_lower_case = dictionary_grows and isinstance(rule, TextRule) and rule.lower_case
        if needs_lower_case or _has_entries_to_repair(tally):
            name = f"{self._stem}_lmdb"
            self._copy_database(self._fixed.now / name, pool)
            self._data_dir = self._fixed.final / name
            self.is_rewritten = True

    def _line(self, kept: KeptLine) -> str:
        paths = [path.removeprefix(self._prefix) for path in kept.paths]
        if not paths:
            paths = [self._save_image(kept.data)]
        is_plain = len(paths) == 1 and paths[0].isprintable()
        image = paths[0] if is_plain else json.dumps(paths)
        if self._data.split.has_sizes:
            width, height = kept.size
            return f"{image}\t{kept.label}\t{width}\t{height}\n"
        return f"{image}\t{kept.label}\n"

    def _save_image(self, png: bytes) -> str:
        name = Path(FIXED_IMAGES, f"{hashlib.sha256(png).hexdigest()[:20]}.png")
        (self._fixed.now / FIXED_IMAGES).mkdir(exist_ok=True)
        (self._fixed.now / name).write_bytes(png)
        return str(self._fixed.final / name)

    def _copy_database(self, folder: Path, pool: CheckerPool) -> None:
        size = sum((part.file.path / DATA_FILE).stat().st_size for part in self._data.parts)
        require_room(self._fixed.now, size, f"A repaired copy of {self._data.split.data_dir}")
        discard(folder)  # of an earlier pass
        count = 0
        try:
            with lmdb.open(
                str(folder), map_size=4 * size + 2**30, lock=False, sync=False, mode=FOLDER_MODE
            ) as database:
                for _, outcomes in self._data.outcomes(pool):
                    with database.begin(write=True) as transaction:
                        for kept in _kept_lines(outcomes):
                            count += 1
                            transaction.put(IMAGE_KEY % count, kept.data)
                            transaction.put(LABEL_KEY % count, kept.label.encode())
                        transaction.put(COUNT_KEY, b"%d" % count)
        except lmdb.Error as error:
            raise UserError(f"{folder} could not be written ({error}). Check the disk.") from None
        self._line_counts[1.0] = count


def _has_entries_to_repair(tally: SplitTally) -> bool:
    for group in tally.flawed.values():
        flaw = group.example
        if flaw.is_fatal:
            return True
        if group.repaired and flaw.verdict != USED and flaw.reason not in _CURED_BY_THE_DICTIONARY:
            return True
    return False


def _kept_lines(outcomes: list[LineOutcome]) -> list[KeptLine]:
    return [outcome.kept for outcome in outcomes if outcome.kept]


@dataclass
class DataScan:
    """Each dict is by the split's name."""

    tallies: dict[str, SplitTally] = field(default_factory=dict)
    writers: dict[str, LabelWriter] = field(default_factory=dict)
    shapes: dict[str, ShapeWatcher] = field(default_factory=dict)
    outside: list[str] = field(default_factory=list)  # images that lie outside the source


def scan_data(splits: list[SplitData], context: PreflightContext) -> DataScan:
    scan = DataScan()
    with CheckerPool(context.cores) as pool:
        write_table(context.built / LINES, COLUMNS, _rows(splits, pool, context, scan))
        dictionary_grows = any(tally.has_reason(UNKNOWN) for tally in scan.tallies.values())
        for name, writer in scan.writers.items():
            writer.finish(scan.tallies[name], dictionary_grows, pool)
    return scan


def _rows(
    splits: list[SplitData], pool: CheckerPool, context: PreflightContext, scan: DataScan
) -> Iterator[tuple[object, ...]]:
    """Yield the rows of lines.tsv, and fill `scan` on the way."""
    in_eval: EvalImages = {}
    # Eval comes first, so that Train's images can be looked up in it.
    for data in sorted(splits, key=lambda data: data.split.name != "Eval"):
        name = data.split.name
        scan.tallies[name] = SplitTally()
        scan.writers[name] = LabelWriter(data, context.fixed)
        scan.shapes[name] = ShapeWatcher(data.split)
        has_text = isinstance(data.rule, TextRule)
        has_boxes = isinstance(data.rule, BoxRule)
        for part, outcomes in data.outcomes(pool):
            file = context.locator.shown(part.file.path)
            if name == "Eval":
                for outcome in outcomes:
                    for digest in outcome.digests:
                        in_eval[digest[:_DIGEST_BYTES]] = (file, outcome.line)
            elif in_eval:
                outcomes = [_marked_if_shared(outcome, in_eval) for outcome in outcomes]
            kept = _kept_lines(outcomes)
            scan.tallies[name].add(file, outcomes, count_characters=has_text)
            scan.writers[name].add(part, kept)
            scan.shapes[name].add(kept)
            looked_at = [path for outcome in outcomes for path in outcome.looked_at]
            scan.outside += outside_of(context.settings.root, looked_at)
            _keep_repaired_images(looked_at, context.fixed)
            for outcome in outcomes:
                yield _row(name, file, outcome, has_boxes)


def _keep_repaired_images(paths: list[str], fixed: FixedFolder) -> None:
    """A user may have taken over an earlier fixed/train.txt, which names that result's images."""
    if not (fixed.final / FIXED_IMAGES).is_dir():
        return
    earlier = os.path.realpath(fixed.final / FIXED_IMAGES)
    for path in paths:
        folder, name = os.path.split(path)
        may_be_ours = _REPAIRED_NAME.fullmatch(name) and os.path.isfile(path)
        if may_be_ours and os.path.realpath(folder) == earlier:
            (fixed.now / FIXED_IMAGES).mkdir(exist_ok=True)
            shutil.copyfile(path, fixed.now / FIXED_IMAGES / name)


def _marked_if_shared(outcome: LineOutcome, in_eval: EvalImages) -> LineOutcome:
    for digest in outcome.digests:
        twin = in_eval.get(digest[:_DIGEST_BYTES])
        if twin:
            file, line = twin
            flaw = Flaw(USED, SHARED, f"the same image as {file}:{line}")
            return outcome._replace(flaws=(*outcome.flaws, flaw))
    return outcome


def _row(split: str, file: str, outcome: LineOutcome, has_boxes: bool) -> tuple[object, ...]:
    reasons = ""
    details = ""
    if outcome.flaws:
        reasons = "; ".join(flaw.reason for flaw in outcome.flaws)
        details = "; ".join(flaw.detail for flaw in outcome.flaws if flaw.detail)
    return (
        split,
        file,
        outcome.line,
        outcome.verdict,
        reasons,
        details[:_MAX_CELL_LENGTH],
        outcome.image[:_MAX_CELL_LENGTH],
        "" if has_boxes else outcome.label[:_MAX_CELL_LENGTH],
        outcome.trained_as,
        "yes" if outcome.kept else "no",
    )
