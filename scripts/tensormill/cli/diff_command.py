"""`tensormill diff`."""

import importlib.util
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.cli.rule_env import run_script
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.home import tools_home, workflow_root
from tensormill.core.ownership import OwnedFolder, new_files
from tensormill.core.phrases import counted, printable
from tensormill.diff.arrays import compare_arrays, input_folders
from tensormill.diff.backends import write_tensors
from tensormill.diff.compare import compare
from tensormill.diff.diagnosis import Diagnosis
from tensormill.diff.originals import find_originals, model_files
from tensormill.diff.picture import draw_difference
from tensormill.diff.size import Difference
from tensormill.plan.conda_envs import Envs
from tensormill.recipes.check import PIXEL_VALUES
from tensormill.scoring.image_export import ImageExport, read_export

_STAGE = "diff"


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("ours", metavar="OURS", type=Path, help="a result folder of prep_bin or `tensormill bin`")
    add(
        "theirs",
        metavar="THEIRS",
        type=Path,
        help="another script's folder of .bin or .npy files, or of a folder for each input",
    )
    add("--source", metavar="SRC", help="the images, if they have moved since the export")
    add("--picture", metavar="FILE.png", type=Path, help="draw the files that differ most")
    args = parser.parse_args(arguments)
    ours = read_export(args.ours)
    if args.picture:
        _require_drawable(args.picture, isinstance(ours, ImageExport), args.ours)
    folders, pictured = input_folders(ours, args.theirs), None
    if isinstance(ours, ImageExport):
        pictured = "input" if ours.recipe else PIXEL_VALUES
    others = [name for name in ours.dtypes if name != pictured or name not in folders]
    lines, files = compare_arrays(ours, folders, others)
    if isinstance(ours, ImageExport) and pictured in folders:
        lines += _picture_lines(ours, folders[pictured], args)
        files += len(ours.samples)
    equal = f"equal: all {counted(files, 'file')} have the same {'values' if others else 'bytes'}"
    print(*map(printable, lines or [equal]), sep="\n")
    if lines:
        raise SystemExit(1)


def _picture_lines(ours: ImageExport, theirs: Path, args: Namespace) -> list[str]:
    found = compare(ours, theirs)
    if args.picture:
        _draw(ours, found.size, args.picture)
    if not found.different:
        return found.lines()
    with tempfile.TemporaryDirectory() as scratch:
        originals = partial(find_originals, ours, given=args.source, scratch=Path(scratch))
        return found.lines() + Diagnosis(ours, found, originals, partial(_process, ours)).lines()


def _require_drawable(path: Path, has_pictures: bool, export: Path) -> None:
    if not has_pictures:
        raise UserError(f"{export} holds no pictures to draw. Leave out --picture.")
    if path.suffix.lower() != ".png":
        raise UserError(f"--picture writes a PNG file, so end {path} with .png.")
    OwnedFolder(path.parent, _STAGE).require_free([path.name])


def _draw(ours: ImageExport, size: Difference, path: Path) -> None:
    if not size.worst:
        say(f"{path} was not drawn: no two files of the same size differ.")
        return
    with new_files(path.parent, _STAGE) as folder:
        draw_difference(ours, size).save(folder / path.name)
    say(f"{path} shows the {counted(len(size.worst), 'file')} with the largest mean error.")


def _process(
    ours: ImageExport, recipe: Mapping[str, Any], images: list[Path]
) -> list[NDArray[Any]] | None:
    """In this Python, or in the torch env if the workflow has built it. A diff builds none."""
    is_here = all(map(importlib.util.find_spec, ("transformers", "torchvision")))
    if not (is_here or Envs(tools_home() / "envs").is_built(workflow_root() / "envs/torch.yaml")):
        return None
    paths = [str(one.absolute()) for one in images]
    settings: dict[str, Any] = {"recipe": recipe, "model": model_files(ours), "images": paths}
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        try:
            if is_here:
                write_tensors(**settings, out=out)
            else:
                run_script("scoring/run_processor.py", "torch", settings, ["--out", scratch], out)
        except UserError as error:
            say(f"The other back end could not be tried: {error}")
            return None
        except SystemExit as exit_:  # the script has said why
            if exit_.code != 1:
                raise
            return None
        return [np.load(out / f"{number}.npy") for number in range(len(images))]
