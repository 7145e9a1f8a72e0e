"""`tensormill clean`: free work/."""

import os
import re
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path

from tensormill.core.atomic import remove
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.job import RECEIPT
from tensormill.core.phrases import byte_size, examples
from tensormill.core.run_lock import sole_run
from tensormill.core.verify import files_in
from tensormill.images.target import LEDGERS
from tensormill.ocr.settings import FIXED, FIXED_CONFIG
from tensormill.plan.ocr import OCR
from tensormill.plan.workflow import WORK_FOLDERS

_WORK = Path("work")
_REPAIRED_CONFIGS = f"{OCR.format(name='*')}/{FIXED}/{FIXED_CONFIG}"
_MADE_UP = re.compile(r"\w+-[0-9a-f]{8}|shard-\d+-of-\d+")  # the large folders, even if unfinished


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    if not Path("config.yaml").exists() and not Path(".snakemake").exists():
        raise UserError(f"no workflow has run in {Path.cwd()}. Go to the folder of config.yaml.")
    freed = 0
    with sole_run():
        for pattern in WORK_FOLDERS:
            for folder in list(filter(_is_ours, Path().glob(re.sub(r"\{\w+\}", "*", pattern)))):
                freed += sum(map(_own_size, (folder / name for name in files_in(folder))))
                remove(folder)
                with suppress(OSError):
                    os.removedirs(folder.parent)
    say(f"{_WORK}: freed {byte_size(freed)}")
    left = files_in(_WORK)
    if ledgers := {name for name in left if Path(name).match(LEDGERS)}:
        size = byte_size(sum((_WORK / name).stat().st_size for name in ledgers))
        say(f"  kept {size} of records, by which later exports reuse their tensors")
    if others := sorted(left - ledgers):
        say(f"  left alone: {examples(others)}")
    if orphans := sorted(map(str, filter(_reads_work, Path().glob(_REPAIRED_CONFIGS)))):
        say(f"  before training with {examples(orphans)}, run the stage target: its data was here")


def _reads_work(config: Path) -> bool:
    return str(_WORK.absolute()) in config.read_text(encoding="utf-8", errors="replace")


def _is_ours(folder: Path) -> bool:
    """People keep files of their own under work/, too."""
    return folder.is_dir() and bool((folder / RECEIPT).exists() or _MADE_UP.fullmatch(folder.name))


def _own_size(path: Path) -> int:
    status = path.lstat()
    return status.st_size if status.st_nlink == 1 else 0
