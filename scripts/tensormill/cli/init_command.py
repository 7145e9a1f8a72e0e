"""`tensormill init`: a commented config.yaml, and its schema for editors."""

import os
from argparse import ArgumentParser
from pathlib import Path

from tensormill.config.model import editor_schema
from tensormill.core.atomic import atomic_text
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.home import workflow_root
from tensormill.core.records import write_json

_CONFIG = Path("config.yaml")
_SCHEMA = Path("config.schema.json")


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    if os.path.lexists(_CONFIG):
        raise UserError(f"{_CONFIG} exists already. Edit it, or move it away to start afresh.")
    with atomic_text(_CONFIG) as file:
        file.write((workflow_root() / _CONFIG).read_text(encoding="utf-8"))
    if not os.path.lexists(_SCHEMA):
        write_json(_SCHEMA, editor_schema())
    say(f"Wrote {_CONFIG}, set up for a small demo. Next: tensormill run prep_bin")
