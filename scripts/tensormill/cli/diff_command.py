"""`tensormill diff`."""

import tempfile
from argparse import ArgumentParser
from pathlib import Path

from tensormill.core.phrases import printable
from tensormill.scoring.diff.compare import compare
from tensormill.scoring.diff.originals import find_originals
from tensormill.scoring.image_export import ImageExport


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("ours", metavar="OURS", type=Path, help="a result folder of prep_bin or `tensormill bin`")
    add("theirs", metavar="THEIRS", type=Path, help="another script's folder of .bin files")
    add("--source", metavar="SRC", help="the images, if they have moved since the export")
    args = parser.parse_args(arguments)
    ours = ImageExport(args.ours)
    with tempfile.TemporaryDirectory() as scratch:
        equal, lines = compare(
            ours, args.theirs, lambda some: find_originals(ours, some, args.source, Path(scratch))
        )
    print(*map(printable, lines), sep="\n")
    if not equal:
        raise SystemExit(1)
