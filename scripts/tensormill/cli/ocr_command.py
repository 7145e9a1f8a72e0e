"""`tensormill ocr`: one PaddleOCR preflight, with train.py's own -c and -o."""

import shutil
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from tensormill.cli.flags import ENTRY, as_config
from tensormill.cli.one_off import output_folder
from tensormill.cli.packages import missing_packages, run_in_rule_env
from tensormill.cli.rule_env import rule_python
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.ocr.requests import PreflightRequest
from tensormill.ocr.result import FIXED
from tensormill.sources.location import local_path, require_existing

_PACKAGES = {"cv2": "opencv-python-headless", "lmdb": "lmdb"}
_FLAGS_THAT_ARE_KEYS = (
    "config",
    "ranks",
    "steps",
    "check_model",
    "python",
    "strict",
    "pretrained_dict",
    "label_encoding",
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
    request = _request(parser.parse_args(arguments))
    # The preflight says so itself if it replaces an earlier result.
    with output_folder(request.out, "ocr", announce=False) as work:
        if missing_packages(_PACKAGES):
            run_in_rule_env(request, script="ocr/preflight_ocr.py", env=request.env(), work=work)
        else:
            from tensormill.ocr.preflight import preflight

            preflight(request, paddle_python=partial(rule_python, "paddle"))


def _request(args: Namespace) -> PreflightRequest:
    keys = {key: getattr(args, key) for key in _FLAGS_THAT_ARE_KEYS}
    entry = as_config("ocr", "ocr", args, keys).ocr[ENTRY]
    config = local_path(entry.config)
    require_existing(config)
    request = entry.request(
        out=args.out or _default_out(config.absolute()),
        source=_folder(args.source),
        checkout=_folder(args.checkout) if args.checkout else None,
        are_staged=False,
    )
    # A flag's path starts from the working directory, and a key's from the source.
    pretrained_dict = None
    if entry.pretrained_dict:
        pretrained_dict = str(local_path(entry.pretrained_dict).absolute())
    return replace(
        request,
        config=str(config.absolute()),
        pretrained_dict=pretrained_dict,
        python=_program(entry.python) if entry.python else None,
        overrides=args.opt or [],
        cores=usable_cores(),
    )


def _folder(typed: str) -> Path:
    path = local_path(typed)
    require_existing(path)
    if not path.is_dir():
        raise UserError(f"{path} is not a folder. Unpack it, or name it in config.yaml's `ocr:`.")
    return path.absolute()


def _program(typed: str) -> str:
    """What is at that path comes first: a folder named `env` is not /usr/bin/env."""
    if local_path(typed).exists():
        return typed
    return shutil.which(typed) or typed


def _default_out(config: Path) -> Path:
    if config.parent.name == FIXED:  # its own result must not replace the one that it lies in
        return Path("results/ocr", f"{config.parent.parent.name}-{FIXED}")
    return Path("results/ocr", config.stem)
