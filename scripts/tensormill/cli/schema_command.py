"""`tensormill schema`."""

import json
from argparse import ArgumentParser

from tensormill.config.model import editor_schema


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    print(json.dumps(editor_schema(), indent=2))
