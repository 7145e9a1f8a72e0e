"""LMDB datasets: every folder under data_dir that has no folder in it is one database."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import lmdb

from tensormill.core.errors import UserError
from tensormill.core.text import UTF8, read_as
from tensormill.ocr.data import outcome
from tensormill.ocr.data.label_file import decoded, legacy_encoding
from tensormill.ocr.data.outcome import DROPPED, Flaw, Outcome
from tensormill.ocr.data.pictures import Picture, check_bytes
from tensormill.ocr.data.sample_checker import SampleChecker

COUNT_KEY = b"num-samples"
IMAGE_KEY, LABEL_KEY = b"image-%09d", b"label-%09d"
DATA_FILE = "data.mdb"


class Entry(NamedTuple):
    number: int
    label: bytes | None
    image: bytes | None


@dataclass(frozen=True)
class Database:
    path: Path
    length: int

    def lines(self) -> Iterator[Entry]:
        with _reading(self.path) as (transaction, _):
            first = 1 if transaction.get(LABEL_KEY % 0) is None else 0
            for number in range(first, self.length + 1):
                keys = (LABEL_KEY % number, IMAGE_KEY % number)
                yield Entry(number, *map(transaction.get, keys))


@dataclass(frozen=True)
class EntryChecker(SampleChecker):
    """LMDBDataSet catches no exception, so some of what a label file survives is fatal here."""

    encoding: str | None

    def __call__(self, entries: list[Entry]) -> list[Outcome]:
        invalid = [one.label for one in entries if one.label and decoded(one.label, UTF8) is None]
        encoding = self.encoding or legacy_encoding(invalid)
        return [self._judge(entry, encoding) for entry in entries]

    def _judge(self, entry: Entry, encoding: str) -> Outcome:
        name = (IMAGE_KEY % entry.number).decode()
        if entry.label is None:
            return Outcome(entry.number, (Flaw(DROPPED, outcome.NO_LABEL),), name)
        flaws = [] if entry.number else [Flaw(DROPPED, outcome.NOT_COUNTED)]
        if (label := decoded(entry.label, UTF8)) is None:
            label = decoded(entry.label, encoding)
            detail = read_as(encoding, label) if label else ""
            flaws.append(Flaw(DROPPED, outcome.NOT_UTF8, detail, is_fatal=True))
            if label is None:
                return Outcome(entry.number, tuple(flaws), name)
        missing = Picture(Flaw(DROPPED, outcome.MISSING, is_fatal=True))
        picture = check_bytes(entry.image, self.ignore_orientation) if entry.image else missing
        flaws += [picture.flaw] if picture.flaw else []
        learnt, kept = self._judge_label(label, label, picture, flaws)
        kept = kept and kept._replace(data=kept.data or entry.image or b"")
        digests = (picture.digest,) if picture.digest else ()
        return Outcome(entry.number, tuple(flaws), name, label, learnt, kept, digests)


def open_databases(data_dir: Path) -> list[Database]:
    leaves = sorted(Path(folder) for folder, below, _ in os.walk(data_dir) if not below)
    return [Database(path, _length(path)) for path in leaves]


def _length(path: Path) -> int:
    with _reading(path) as (transaction, keys):
        count = (transaction.get(COUNT_KEY) or b"").strip()
    if not count.isdigit() or len(count) > 15 or int(count) > keys:
        raise UserError(
            f"{path} has {keys:,} keys, and its num-samples is {count[:20]!r}. "
            "Store the number of samples there, as decimal text."
        )
    return int(count)


@contextmanager
def _reading(path: Path) -> Iterator[tuple[Any, int]]:
    if not (path / DATA_FILE).is_file():
        raise UserError(
            f"{path} has no {DATA_FILE}, and training opens every innermost folder under data_dir "
            "as a database. Move it away, or correct data_dir."
        )
    try:
        with lmdb.open(str(path), readonly=True, lock=False, readahead=False) as database:
            pages, facts = database.info()["last_pgno"] + 1, database.stat()
            if (path / DATA_FILE).stat().st_size < pages * facts["psize"]:
                raise UserError(f"{path / DATA_FILE} is cut short. Copy it again.")
            with database.begin() as transaction:
                yield transaction, facts["entries"]
    except lmdb.Error as error:
        raise UserError(f"{path} is not a whole LMDB database ({error}). Copy it again.") from None
