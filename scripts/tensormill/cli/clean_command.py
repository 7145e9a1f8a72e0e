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
from tensormill.ocr.result import FIXED, FIXED_CONFIG
from tensormill.plan.ocr import OCR
from tensormill.plan.workflow import WORK_FOLDERS
from tensormill.sources.location import is_remote, local_path

_WORK = Path("work")
_CONFIG = Path("config.yaml")
_REPAIRED_CONFIGS = f"{OCR.format(name='*')}/{FIXED}/{FIXED_CONFIG}"


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    if not _CONFIG.exists() and not Path(".snakemake").exists():
        raise UserError(f"no workflow has run in {Path.cwd()}. Go to the folder of config.yaml.")
    # The patterns only say where to look. What goes is decided by each folder's record.
    stages = {re.sub(r"\{\w+\}", "*", os.path.dirname(receipt)): WORK for receipt in WORK_FOLDERS}
    stages["work/downloads/*"] = DOWNLOAD
    inputs = _configured_inputs()
    freed = 0
    with sole_run():
        for pattern, stage in stages.items():
            for folder in list(filter(Path.is_dir, Path().glob(pattern))):
                owned = OwnedFolder(folder, stage)
                is_input = any(path.is_relative_to(folder.resolve()) for path in inputs)
                if (owned.files or owned.private.exists()) and not is_input:
                    freed += owned.clear()
                    with suppress(OSError):
                        os.removedirs(folder.parent)
    say(f"{_WORK}: freed {byte_size(freed)}")
    others = sorted(files_in(_WORK))
    if others:
        say(f"  left alone: {examples(others)}")
    orphans = sorted(
        str(config) for config in Path().glob(_REPAIRED_CONFIGS) if _reads_work(config)
    )
    if orphans:
        say(f"  before training with {examples(orphans)}, run the stage target: its data was here")


def _configured_inputs() -> list[Path]:
    """Someone may have named an unpacked copy as a source, and thrown the archive away."""
    with suppress(UserError, OSError):
        config = load_config([_CONFIG])
        urls = [location.url for _, location in config.locations()]
        urls += [conversion.source.url for conversion in config.weights.values()]
        return [local_path(url).resolve() for url in urls if not is_remote(url)]
    return []


def _reads_work(config: Path) -> bool:
    return str(_WORK.absolute()) in config.read_text(encoding="utf-8", errors="replace")
