"""`tensormill ocr`: one PaddleOCR preflight, with train.py's own -c and -o."""

import importlib.util
import os
import shutil
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import Any

from tensormill.cli.flags import ENTRY, as_config
from tensormill.cli.one_off import output_folder
from tensormill.cli.rule_env import rule_python, run_script
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.home import workflow_root
from tensormill.core.manifest import MANIFEST
from tensormill.ocr.settings import FIXED, Settings, env_name, trial_command
from tensormill.sources.location import local_path, require_existing
from tensormill.sources.staged import Staged

_IN_THE_EXTRA = ("cv2", "lmdb")
_SAME_KEYS = (
    *("config", "ranks", "steps", "check_model", "python", "strict"),
    *("pretrained_dict", "label_encoding"),
)


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("-c", "--config", required=True, help="PaddleOCR's config")
    add("-o", "--opt", nargs="+", action="append", metavar="KEY=VALUE", help="as for train.py")
    add("--out", type=Path, help="the result folder; default: results/ocr/<the config's name>")
    add("--source", default=".", metavar="DIR", help="where the config's relative paths start")
    add("--ranks", metavar="N", help="the number of cards that training will use; default: 1")
    add("--steps", metavar="N", help="training steps to try; default: 3")
    add("--checkout", metavar="DIR", help="your PaddleOCR folder, to build any architecture with")
    add("--python", metavar="PATH", help="run the model check in the env that you train in")
    add("--strict", action="store_true", help="fail if anything could not be checked")
    add("--no-model", dest="check_model", action="store_false", help="do without Paddle")
    add("--pretrained-dict", metavar="FILE", help="the weights' dictionary, if not the config's")
    add("--label-encoding", metavar="NAME", help="where not UTF-8; default: GBK or Western")
    args = parser.parse_args(arguments)
    keys = {key: getattr(args, key) for key in _SAME_KEYS}
    entry = as_config("ocr", "ocr", args, keys).ocr[ENTRY]
    record: dict[str, Any] = entry.model_dump(include=set(_SAME_KEYS)) | {
        "config": str(local_path(entry.config).absolute()),
        "pretrained_dict": entry.pretrained_dict
        and str(local_path(entry.pretrained_dict).absolute()),
        "python": entry.python and _program(entry.python),
        "overrides": args.opt or [],
    }
    require_existing(local_path(entry.config))
    folders = [_folder(one) for one in (args.source, args.checkout) if one]
    out = args.out or _default_out(Path(record["config"]))
    with output_folder(out, "ocr", announce=False) as work:  # the preflight does
        if all(map(importlib.util.find_spec, _IN_THE_EXTRA)):
            _run_here(Settings.from_record(record, *folders), out)
        else:
            _run_in_env(record, folders, out, work)


def _folder(typed: str) -> Path:
    require_existing(path := local_path(typed))
    if not path.is_dir():
        raise UserError(f"{path} is not a folder. Unpack it, or name it in config.yaml's `ocr:`.")
    return path.absolute()


def _program(typed: str) -> str:
    """What is at that path comes first: a folder named `env` is not /usr/bin/env."""
    return typed if local_path(typed).exists() else shutil.which(typed) or typed


def _default_out(config: Path) -> Path:
    is_repaired = config.parent.name == FIXED
    return Path("results/ocr", f"{config.parents[1].name}-{FIXED}" if is_repaired else config.stem)


def _run_here(settings: Settings, out: Path) -> None:
    from tensormill.ocr.model.check import Runner
    from tensormill.ocr.preflight import preflight

    ours, scripts = partial(rule_python, "paddle"), workflow_root() / "scripts"
    preflight(settings, out, Runner(lambda: trial_command(settings, ours, scripts), usable_cores()))


def _run_in_env(record: dict[str, Any], folders: list[Path], out: Path, work: Path) -> None:
    """Where the `ocr` extra is not installed, the rule's script does the work."""
    staged = [work.absolute() / str(place) for place in range(len(folders))]
    for folder, place in zip(folders, staged, strict=True):
        Staged(str(folder), "folder", None).write(place)
    settings = {"preflight": record, "insides": [None] * len(folders)}
    flags = ["--result", os.path.join(".", out, MANIFEST), "--staged", *map(str, staged)]
    run_script("ocr/preflight_ocr.py", env_name(record), settings, flags, work)
