"""`tensormill clean`: free work/."""

import os
import re
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path

from tensormill.config.load import load_config
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.ownership import OwnedFolder
from tensormill.core.phrases import byte_size, examples
from tensormill.core.run_lock import sole_run
from tensormill.core.upgrade import DOWNLOAD, WORK
from tensormill.core.verify import files_in
from tensormill.ocr.settings import FIXED, FIXED_CONFIG
from tensormill.plan.ocr import OCR
from tensormill.plan.workflow import WORK_FOLDERS
from tensormill.sources.location import is_remote, local_path

_WORK, _CONFIG = Path("work"), Path("config.yaml")
_REPAIRED_CONFIGS = f"{OCR.format(name='*')}/{FIXED}/{FIXED_CONFIG}"


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    if not _CONFIG.exists() and not Path(".snakemake").exists():
        raise UserError(f"no workflow has run in {Path.cwd()}. Go to the folder of config.yaml.")
    # The patterns only say where to look. What goes is decided by each folder's record.
    places = {re.sub(r"\{\w+\}", "*", os.path.dirname(one)): WORK for one in WORK_FOLDERS}
    freed, inputs = 0, _configured_inputs()
    with sole_run():
        for pattern, stage in (places | {"work/downloads/*": DOWNLOAD}).items():
            for folder in list(filter(Path.is_dir, Path().glob(pattern))):
                owned = OwnedFolder(folder, stage)
                is_input = any(path.is_relative_to(folder.resolve()) for path in inputs)
                if (owned.files or owned.private.exists()) and not is_input:
                    freed += owned.clear()
                    with suppress(OSError):
                        os.removedirs(folder.parent)
    say(f"{_WORK}: freed {byte_size(freed)}")
    if others := sorted(files_in(_WORK)):
        say(f"  left alone: {examples(others)}")
    if orphans := sorted(map(str, filter(_reads_work, Path().glob(_REPAIRED_CONFIGS)))):
        say(f"  before training with {examples(orphans)}, run the stage target: its data was here")


def _configured_inputs() -> list[Path]:
    """Someone may have named an unpacked copy as a source, and thrown the archive away."""
    with suppress(UserError, OSError):
        config = load_config([_CONFIG])
        urls = [one.url for _, one in config.locations()]
        urls += [one.source.url for one in config.weights.values()]
        return [local_path(url).resolve() for url in urls if not is_remote(url)]
    return []


def _reads_work(config: Path) -> bool:
    return str(_WORK.absolute()) in config.read_text(encoding="utf-8", errors="replace")
