"""`tensormill verify`."""

from argparse import ArgumentParser
from pathlib import Path

from tensormill.core.phrases import counted
from tensormill.core.verify import verify


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a folder with a manifest.json")
    folder = parser.parse_args(arguments).folder
    print(f"{folder}: all {counted(verify(folder), 'file')} match the manifest")
