"""One split's label files or LMDB databases, and a pass over all their lines on every core."""

import gc
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

import lmdb

from tensormill.core.cores import die_with_parent
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.core.text import UTF8, read_as
from tensormill.ocr.context import PreflightSettings
from tensormill.ocr.data.images import CheckedImage, check_bytes
from tensormill.ocr.data.label_files import (
    LineChecker,
    PaddleLabelFile,
    decoded,
    detect_legacy_encoding,
    open_label_file,
)
from tensormill.ocr.data.label_rules import BoxRule, LabelRule, SampleChecker
from tensormill.ocr.data.outcome import (
    DROPPED,
    MISSING,
    NO_LABEL,
    NOT_COUNTED,
    NOT_UTF8,
    Flaw,
    KeptLine,
    LineOutcome,
)
from tensormill.ocr.document import lookup
from tensormill.ocr.splits import SplitConfig

COUNT_KEY = b"num-samples"
IMAGE_KEY = b"image-%09d"
LABEL_KEY = b"label-%09d"
DATA_FILE = "data.mdb"

_MAX_COUNT_DIGITS = 15
_WORDS_IN_A_CHUNK = 500
_PAGES_IN_A_CHUNK = 50

ChunkChecker = Callable[[list[Any]], list[LineOutcome]]


class DatabaseEntry(NamedTuple):
    number: int
    label: bytes | None
    image: bytes | None


@dataclass(frozen=True)
class Database:
    path: Path
    length: int

    def lines(self) -> Iterator[DatabaseEntry]:
        with _reading(self.path) as (transaction, _):
            first = 1 if transaction.get(LABEL_KEY % 0) is None else 0
            for number in range(first, self.length + 1):
                label = transaction.get(LABEL_KEY % number)
                image = transaction.get(IMAGE_KEY % number)
                yield DatabaseEntry(number, label, image)


def _open_databases(data_dir: Path) -> list[Database]:
    """Every folder under data_dir that has no folder in it is one database."""
    leaves = sorted(Path(folder) for folder, subfolders, _ in os.walk(data_dir) if not subfolders)
    return [Database(path, _database_length(path)) for path in leaves]


def _database_length(path: Path) -> int:
    with _reading(path) as (transaction, key_count):
        count = (transaction.get(COUNT_KEY) or b"").strip()
    if not count.isdigit() or len(count) > _MAX_COUNT_DIGITS or int(count) > key_count:
        raise UserError(
            f"{path} has {key_count:,} keys, and its num-samples is {count[:20]!r}. "
            "Store the number of samples there, as decimal text."
        )
    return int(count)


@contextmanager
def _reading(path: Path) -> Iterator[tuple[Any, int]]:
    """Yield a transaction, and the database's number of keys."""
    if not (path / DATA_FILE).is_file():
        raise UserError(
            f"{path} has no {DATA_FILE}, and training opens every innermost folder under data_dir "
            "as a database. Move it away, or correct data_dir."
        )
    try:
        with lmdb.open(str(path), readonly=True, lock=False, readahead=False) as database:
            statistics = database.stat()
            pages = database.info()["last_pgno"] + 1
            if (path / DATA_FILE).stat().st_size < pages * statistics["psize"]:
                raise UserError(f"{path / DATA_FILE} is cut short. Copy it again.")
            with database.begin() as transaction:
                yield transaction, statistics["entries"]
    except lmdb.Error as error:
        raise UserError(f"{path} is not a whole LMDB database ({error}). Copy it again.") from None


@dataclass(frozen=True, kw_only=True)
class EntryChecker(SampleChecker):
    """LMDBDataSet catches no exception, so some of what a label file survives is fatal here."""

    encoding: str | None

    def __call__(self, entries: list[DatabaseEntry]) -> list[LineOutcome]:
        labels = [entry.label for entry in entries if entry.label]
        invalid = [label for label in labels if decoded(label, UTF8) is None]
        encoding = self.encoding or detect_legacy_encoding(invalid)
        return [self._judge(entry, encoding) for entry in entries]

    def _judge(self, entry: DatabaseEntry, encoding: str) -> LineOutcome:
        name = (IMAGE_KEY % entry.number).decode()
        if entry.label is None:
            return LineOutcome(entry.number, (Flaw(DROPPED, NO_LABEL),), name)
        flaws = []
        if entry.number == 0:
            flaws.append(Flaw(DROPPED, NOT_COUNTED))
        label = decoded(entry.label, UTF8)
        if label is None:
            label = decoded(entry.label, encoding)
            detail = read_as(encoding, label) if label else ""
            flaws.append(Flaw(DROPPED, NOT_UTF8, detail, is_fatal=True))
            if label is None:
                return LineOutcome(entry.number, tuple(flaws), name)
        if entry.image:
            image = check_bytes(entry.image, self.ignore_orientation)
        else:
            image = CheckedImage(Flaw(DROPPED, MISSING, is_fatal=True))
        if image.flaw:
            flaws.append(image.flaw)
        learnt, kept = self._judge_label(label, label, image, flaws)
        if kept and entry.image and not kept.data:
            kept = kept._replace(data=entry.image)
        digests = (image.digest,) if image.digest else ()
        return LineOutcome(entry.number, tuple(flaws), name, label, learnt, digests, kept=kept)


class CheckerPool:
    """Checks chunks of lines in worker processes, in order and in bounded memory."""

    def __init__(self, count: int) -> None:
        self._max_waiting = 3 * count
        fork = multiprocessing.get_context("fork")
        self._pool = ProcessPoolExecutor(count, fork, initializer=_prepare_worker)

    def __enter__(self) -> Self:
        self._pool.submit(int).result()  # forks now, while no database is open
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._pool.shutdown(cancel_futures=True)
        if isinstance(error, BrokenProcessPool):
            raise UserError(
                "a process died while it decoded images, perhaps for lack of memory. "
                "Look for an image of huge dimensions, or use fewer cores."
            ) from None

    def map(self, check: ChunkChecker, chunks: Iterable[list[Any]]) -> Iterator[list[LineOutcome]]:
        waiting: deque[Future[list[Any]]] = deque()
        for chunk in chunks:
            waiting.append(self._pool.submit(_check_and_pack, check, chunk))
            if len(waiting) > self._max_waiting:
                yield _unpack(waiting.popleft().result())
        while waiting:
            yield _unpack(waiting.popleft().result())


def _prepare_worker() -> None:
    gc.freeze()  # or each collection would walk, and so copy, all that the parent had
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # libjpeg and libpng warn of every odd file
    die_with_parent()


def _check_and_pack(check: ChunkChecker, chunk: list[Any]) -> list[Any]:
    """Plain tuples pass between processes several times as fast as named ones.

    So each outcome travels as two: all its fields but the last, and that one, which is `kept`.
    """
    rows = []
    for outcome in check(chunk):
        kept = tuple(outcome.kept) if outcome.kept else None
        rows.append((outcome[:-1], kept))
    return rows


def _unpack(rows: list[Any]) -> list[LineOutcome]:
    outcomes = []
    for fields, kept_fields in rows:
        kept = KeptLine._make(kept_fields) if kept_fields else None
        outcomes.append(LineOutcome._make((*fields, kept)))
    return outcomes


@dataclass(frozen=True)
class SplitPart:
    file: PaddleLabelFile | Database
    ratio: float

    @property
    def drawn(self) -> int:
        """Lines an epoch. Bad ones count, as others take their place."""
        return round(self.file.length * self.ratio)


class SplitData:
    def __init__(self, split: SplitConfig, rule: LabelRule, settings: PreflightSettings) -> None:
        self.split = split
        self.rule = rule
        self._settings = settings
        if split.is_lmdb:
            self.parts = [SplitPart(file, ratio=1.0) for file in _open_databases(split.data_dir)]
        else:
            self.parts = [
                SplitPart(open_label_file(path, settings.label_encoding), ratio)
                for path, ratio in split.label_files
            ]

    @property
    def drawn(self) -> int:
        return sum(part.drawn for part in self.parts)

    def outcomes(self, pool: CheckerPool) -> Iterator[tuple[SplitPart, list[LineOutcome]]]:
        total = sum(part.file.length for part in self.parts)
        progress = Progress(f"check {self.split.name}", "lines", total)
        for part in self.parts:
            for outcomes in pool.map(self._checker(part), self._chunks(part)):
                progress.advance(len(outcomes))
                yield part, outcomes

    def _chunks(self, part: SplitPart) -> Iterator[list[Any]]:
        size = _PAGES_IN_A_CHUNK if isinstance(self.rule, BoxRule) else _WORDS_IN_A_CHUNK
        lines: Iterator[Any] = part.file.lines()
        chunk = list(islice(lines, size))
        following = list(islice(lines, size))
        while len(following) == size:
            yield chunk
            chunk = following
            following = list(islice(lines, size))
        # Lost images are looked for a chunk at a time, so the last few lines join the one before.
        yield chunk + following

    def _checker(self, part: SplitPart) -> ChunkChecker:
        split = self.split
        ignore_orientation = bool(lookup(split.transforms, "DecodeImage", "ignore_orientation"))
        if isinstance(part.file, Database):
            return EntryChecker(
                rule=self.rule,
                ignore_orientation=ignore_orientation,
                encoding=self._settings.label_encoding,
            )
        return LineChecker(
            rule=self.rule,
            ignore_orientation=ignore_orientation,
            file=part.file,
            data_dir=str(split.data_dir),
            other_starts=[str(part.file.path.parent), str(self._settings.root)],
            delimiter=split.delimiter,
            has_sizes=split.has_sizes,
            is_left_out=not part.drawn,
        )
