"""`tensormill diff`."""

import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.cli.packages import missing_packages, run_in_rule_env
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.home import tools_home, workflow_root
from tensormill.core.ownership import OwnedFolder, new_files
from tensormill.core.phrases import counted, printable
from tensormill.diff.backends import ProcessorRequest, run_processor
from tensormill.diff.compare import Difference, array_lines, compare_pictures
from tensormill.diff.diagnosis import Diagnosis
from tensormill.diff.originals import find_originals, model_files
from tensormill.diff.pairing import input_folders, pair_files
from tensormill.diff.picture import draw_difference
from tensormill.exports.result import Export
from tensormill.images.pixel_view import PixelView
from tensormill.plan.conda_envs import Envs

_STAGE = "diff"
_PROCESSOR_PACKAGES = {"transformers": "transformers", "torchvision": "torchvision"}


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
    ours = Export(args.ours)
    view = PixelView.of(ours)
    if args.picture:
        if not view:
            raise UserError(f"{args.ours} holds no pictures to draw. Leave out --picture.")
        _require_drawable(args.picture)
    folders = input_folders(ours, args.theirs)
    picture_input = view.input_name if view and view.input_name in folders else None
    array_inputs = [name for name in ours.dtypes if name != picture_input]

    lines: list[str] = []
    file_count = 0
    for name in array_inputs:
        if name in folders:
            pairing = pair_files(ours, folders[name])
            lines += array_lines(ours, name, pairing)
            file_count += len(pairing.pairs)
        else:
            lines.append(f"{name}: theirs has no such folder")
    if view and picture_input:
        lines += _picture_lines(view, folders[picture_input], args)
        file_count += len(ours.samples)

    for line in lines:
        print(printable(line))
    if lines:
        raise SystemExit(1)
    what = "values" if array_inputs else "bytes"
    print(f"equal: all {counted(file_count, 'file')} have the same {what}")


def _picture_lines(ours: PixelView, theirs: Path, args: Namespace) -> list[str]:
    found = compare_pictures(ours, theirs)
    if args.picture:
        _draw(ours, found.size, args.picture)
    if not found.different:
        return found.lines()
    with tempfile.TemporaryDirectory() as scratch:
        originals = partial(find_originals, ours.export, given=args.source, scratch=Path(scratch))
        diagnosis = Diagnosis(ours, found, originals, partial(_processed, ours.export))
        return found.lines() + diagnosis.lines()


def _require_drawable(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise UserError(f"--picture writes a PNG file, so end {path} with .png.")
    OwnedFolder(path.parent, _STAGE).require_free([path.name])


def _draw(ours: PixelView, size: Difference, path: Path) -> None:
    if not size.worst:
        say(f"{path} was not drawn: no two files of the same size differ.")
        return
    with new_files(path.parent, _STAGE) as folder:
        draw_difference(ours, size).save(folder / path.name)
    say(f"{path} shows the {counted(len(size.worst), 'file')} with the largest mean error.")


def _processed(
    ours: Export, recipe: Mapping[str, Any], images: list[Path]
) -> list[NDArray[Any]] | None:
    """In this Python, or in the torch env if the workflow has built it. A diff builds none."""
    needs_env = bool(missing_packages(_PROCESSOR_PACKAGES))
    if needs_env and not Envs(tools_home() / "envs").is_built(workflow_root() / "envs/torch.yaml"):
        return None
    with tempfile.TemporaryDirectory() as scratch:
        request = ProcessorRequest(
            recipe=dict(recipe),
            model=model_files(ours),
            images=[image.absolute() for image in images],
            out=Path(scratch),
        )
        try:
            if needs_env:
                script = "diff/run_processor.py"
                run_in_rule_env(request, script=script, env="torch", work=request.out)
            else:
                run_processor(request)
        except UserError as error:
            say(f"The other back end could not be tried: {error}")
            return None
        except SystemExit as exit_:  # the script has said why
            if exit_.code != 1:
                raise
            return None
        return [np.load(file) for file in request.tensor_files()]
