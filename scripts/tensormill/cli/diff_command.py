"""`tensormill diff`."""

import tempfile
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from tensormill.core.phrases import printable
from tensormill.scoring.diff.arrays import compare_arrays
from tensormill.scoring.diff.compare import compare, has_causes
from tensormill.scoring.diff.originals import find_originals
from tensormill.scoring.image_export import ImageExport, read_export


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("ours", metavar="OURS", type=Path, help="a result folder of prep_bin or `tensormill bin`")
    add(
        "theirs",
        metavar="THEIRS",
        type=Path,
        help="another script's folder of .bin files, or of a folder for each input",
    )
    add("--source", metavar="SRC", help="the images, if they have moved since the export")
    args = parser.parse_args(arguments)
    ours = read_export(args.ours)
    if isinstance(ours, ImageExport) and has_causes(ours):
        with tempfile.TemporaryDirectory() as scratch:
            originals = partial(find_originals, ours, given=args.source, scratch=Path(scratch))
            equal, lines = compare(ours, args.theirs, originals)
    else:
        equal, lines = compare_arrays(ours, args.theirs)
    print(*map(printable, lines), sep="\n")
    if not equal:
        raise SystemExit(1)
