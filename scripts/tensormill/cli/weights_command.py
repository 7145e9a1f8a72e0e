"""`tensormill weights`: one conversion, with no config file."""

import importlib.util
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, get_args

from tensormill.cli.flags import ENTRY, add_source_flags, as_config, stage_here
from tensormill.cli.one_off import kept_downloads, output_folder
from tensormill.cli.rule_env import run_script
from tensormill.config.model import Config
from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.ownership import OwnedFolder
from tensormill.sources.location import Location, local_path
from tensormill.weights.convert import convert, convert_to_file, require_new
from tensormill.weights.locate import part_to_stage
from tensormill.weights.options import WEIGHT_FILES, Cast, Preset, Reader
from tensormill.weights.source import Source

_SUFFIXES = {f".{form}": form for form in WEIGHT_FILES} | {
    ".pkl": "pickle",
    ".pth": "pt",
    ".bin": "pt",
}
_NOT_WRITTEN = (
    ".ckpt",
    ".h5",
    ".hdf5",
    ".keras",
    ".npy",
    ".onnx",
    ".pb",
    ".tar",
    ".tflite",
    ".zip",
)
_SAME_KEYS = (
    *("protocol", "reader", "include", "exclude", "drop_optimizer", "moving_averages"),
    *("layer_names", "preset", "cast", "like", "allow_missing"),
)


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="IN",
        help="a checkpoint's prefix, file, folder or archive; local or remote",
    )
    add("out", metavar="OUT", type=Path, help="the result folder, or one file such as bert.pt")
    add("--format", action="append", choices=WEIGHT_FILES, help="repeatable; default: pickle")
    add("--protocol", choices=("2", "4"), help="of the pickle; default: 2; 4 is quicker")
    add("--reader", choices=get_args(Reader), help="V1 checkpoints need tensorflow")
    add("--include", action="append", metavar="PATTERN", help="keep only such names; repeatable")
    add("--exclude", action="append", metavar="PATTERN", help="leave out such names; repeatable")
    add("--drop-optimizer", action="store_true", help="leave out its slots and counters")
    add("--moving-averages", action="store_true", help="take them in place of the raw weights")
    add("--layer-names", action="store_true", help="call TF2 and Keras tensors by their layers")
    add("--preset", choices=get_args(Preset), help="rename and transpose for that library")
    add("--rename", action="append", nargs=2, metavar=("REGEX", "TO"), help="repeatable")
    add("--transpose", action="append", metavar="PATTERN[=AXES]", help="such as '*/kernel=3,2,0,1'")
    add("--cast", choices=get_args(Cast), help="the type for all floating-point tensors")
    add("--like", metavar="WEIGHTS", help="the target model's own, which the result must fit")
    add("--allow-missing", action="append", metavar="PATTERN", help="of the target's; repeatable")
    add_source_flags(parser)
    args = parser.parse_args(arguments)
    only_format = _only_format(args.out)
    config = as_config("weights", "weights", args, _keys(args, only_format))
    if only_format is None:
        with output_folder(args.out, "weights") as work, kept_downloads(args.out) as downloads:
            _convert(config, args.out, work, downloads, is_one_file=False)
        return
    require_new(args.out)
    name = value_digest(args.out.name)[:16]  # others may be writing beside it
    with (
        OwnedFolder(args.out.parent, "command").scratch(name) as work,
        kept_downloads(args.out.parent, name) as downloads,
    ):
        _convert(config, args.out, work, downloads, is_one_file=True)


def _only_format(out: Path) -> str | None:
    """None for a result folder."""
    if out.is_dir():
        return None
    if out.suffix.lower() in _NOT_WRITTEN:
        raise UserError(
            f"{out} is named as a {out.suffix} file, which cannot be written. End the name in one "
            f"of {', '.join(_SUFFIXES)}, or name a folder."
        )
    return _SUFFIXES.get(out.suffix.lower())


def _keys(args: Namespace, only_format: str | None) -> dict[str, Any]:
    if only_format and args.format not in (None, [only_format]):
        raise UserError(f"{args.out} is one {only_format} file. Drop --format, or name a folder.")
    transposes = (rule.partition("=") for rule in args.transpose or ())
    return {key: getattr(args, key) for key in _SAME_KEYS} | {
        "formats": [only_format] if only_format else args.format,
        "rename": [{"pattern": pattern, "to": to} for pattern, to in args.rename or ()],
        "transpose": [
            {"match": match, "axes": axes.split(",") if axes else None}
            for match, _, axes in transposes
        ],
    }


def _convert(config: Config, out: Path, work: Path, downloads: Path, is_one_file: bool) -> None:
    entry = config.weights[ENTRY]
    settings, like = entry.model_dump(), None
    source = _source(entry.source.plain(), config, work / "source", downloads)
    if entry.like:
        like = _source(entry.like.plain(), config, work / "like", downloads, is_target=True)
    if entry.reader == "tensorflow" and importlib.util.find_spec("tensorflow") is None:
        request = {"conversion": settings, "is_one_file": is_one_file}
        _convert_in_tensorflow_env(source, like, out, request, work)
    elif is_one_file:
        convert_to_file(source, out, settings, like)
    else:
        convert(source, out, settings, like=like)


def _source(
    location: Location, config: Config, staged: Path, downloads: Path, is_target: bool = False
) -> Source:
    if part := part_to_stage(location):
        stage_here(part, config, staged, downloads)
    return Source(
        local_path(location.url),
        location.inside,
        staged if part else None,
        max_entries=config.limits.entries,
        is_target=is_target,
    )


def _convert_in_tensorflow_env(
    source: Source, like: Source | None, out: Path, settings: dict[str, Any], work: Path
) -> None:
    flags = ["--out", os.path.join(".", out)]
    for key, flag, one in (("source", "--staged", source), ("like", "--staged_like", like)):
        flags += [flag, os.path.join(".", one.staged)] if one and one.staged else [flag]
        if one:
            one.checkpoint()  # a wrong path should not wait for a download
            settings = settings | {key: one.as_record()}
    run_script("weights/convert_weights.py", "tensorflow", settings, flags, work)
