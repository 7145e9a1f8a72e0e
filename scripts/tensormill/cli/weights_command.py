"""`tensormill weights`: one conversion, with no config file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, get_args

from tensormill.cli.flags import ENTRY, add_source_flags, as_config, stage_here
from tensormill.cli.one_off import kept_downloads, output_folder
from tensormill.cli.packages import missing_packages, run_in_rule_env
from tensormill.config.model import Config
from tensormill.core.errors import UserError
from tensormill.core.ownership import OwnedFolder
from tensormill.sources.location import Location
from tensormill.weights.convert import convert_weights, require_new, scratch_name
from tensormill.weights.locate import part_to_stage, sources_of
from tensormill.weights.requests import (
    WEIGHT_FILES,
    Cast,
    ConvertRequest,
    OutputKind,
    Preset,
    Reader,
)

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
# The flags that give the config's key of the same name as it is
_SAME_KEYS = (
    "protocol",
    "reader",
    "include",
    "exclude",
    "drop_optimizer",
    "moving_averages",
    "layer_names",
    "preset",
    "cast",
    "like",
    "allow_missing",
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
            _convert(config, args.out, work, downloads, output_kind="folder")
        return
    require_new(args.out)
    name = scratch_name(args.out)
    with (
        OwnedFolder(args.out.parent, "command").scratch(name) as work,
        kept_downloads(args.out.parent, name) as downloads,
    ):
        _convert(config, args.out, work, downloads, output_kind="file")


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
    """The config entry that the flags stand for."""
    if only_format and args.format not in (None, [only_format]):
        raise UserError(f"{args.out} is one {only_format} file. Drop --format, or name a folder.")
    keys = {key: getattr(args, key) for key in _SAME_KEYS}
    keys["formats"] = [only_format] if only_format else args.format
    keys["rename"] = [{"pattern": pattern, "to": to} for pattern, to in args.rename or ()]
    keys["transpose"] = []
    for rule in args.transpose or ():
        match, _, axes = rule.partition("=")
        keys["transpose"].append({"match": match, "axes": axes.split(",") if axes else None})
    return keys


def _convert(
    config: Config, out: Path, work: Path, downloads: Path, output_kind: OutputKind
) -> None:
    entry = config.weights[ENTRY]
    staged_source = _stage(entry.source.plain(), config, work / "source", downloads)
    staged_like = None
    if entry.like:
        staged_like = _stage(entry.like.plain(), config, work / "like", downloads)
    request = ConvertRequest(
        options=entry.options(),
        out=out,
        output_kind=output_kind,
        staged_source=staged_source,
        staged_like=staged_like,
        max_entries=config.limits.entries,
    )
    if entry.reader == "tensorflow" and missing_packages({"tensorflow": "tensorflow"}):
        for source in filter(None, sources_of(request)):
            source.checkpoint()  # a wrong path should not wait for the env to be built
        run_in_rule_env(request, script="weights/convert_weights.py", env="tensorflow", work=work)
    else:
        convert_weights(request)


def _stage(location: Location, config: Config, folder: Path, downloads: Path) -> Path | None:
    """Return `folder`, or None for a checkpoint that is read where it is."""
    part = part_to_stage(location)
    if part is None:
        return None
    stage_here(part, config, folder, downloads)
    return folder
