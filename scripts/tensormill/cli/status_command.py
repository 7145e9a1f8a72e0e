"""`tensormill status`: a line for each result that the config describes."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from tensormill.cli.conda import path_with_conda
from tensormill.cli.run_command import snakemake_command
from tensormill.core.errors import UserError
from tensormill.core.home import own_conda
from tensormill.core.phrases import counted, printable
from tensormill.core.records import read_json
from tensormill.plan.status import STATUS_FILE, StatusRow


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, with every figure")
    parser.add_argument("--configfile", nargs="+", metavar="FILE", help="instead of config.yaml")
    parser.add_argument("--config", nargs="+", metavar="KEY=VALUE", help="as for `run`")
    parser.add_argument("-d", "--directory", nargs=1, metavar="DIR", help="the project's folder")
    args = parser.parse_args(arguments)
    flags = []
    for name in ("configfile", "config", "directory"):
        if getattr(args, name):
            flags += [f"--{name}", *getattr(args, name)]
    report = _dry_run(flags)
    if args.json:
        print(json.dumps(report, indent=2))
        return
    rows = [StatusRow(**row) for row in report["results"]]
    if not rows:
        print("The config describes no result. Add a section such as `images:` to config.yaml.")
        return
    width = max(len(row.path) for row in rows)
    for row in rows:
        print(printable(f"{row.path:{width}}  {row.state:8}  {_description(row)}".rstrip()))


def _dry_run(flags: list[str]) -> Any:
    command = snakemake_command(["all", "--dry-run", *flags])
    env = dict(os.environ)
    if own_conda().exists():  # a project that has no result needs no conda, so none is installed
        env["PATH"] = path_with_conda()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "status.json")
        env[STATUS_FILE] = str(report)
        done = subprocess.run(command, env=env, capture_output=True, errors="replace", check=False)
        lines = done.stderr.splitlines(keepends=True)
        messages = "".join(line for line in lines if not line.startswith("Using "))
        sys.stderr.write(messages)
        if not done.returncode:
            return read_json(report)
    if "error: " in messages:
        raise SystemExit(1)
    # A dry run prints Snakemake's own errors where it prints its plan.
    raise UserError("Snakemake could not plan a run:", done.stdout.strip().splitlines()[-10:])


def _description(row: StatusRow) -> str:
    figure = row.headline or ""
    if row.warnings and "warning" not in figure:
        figure += f", with {counted(len(row.warnings), 'warning')}"
    if row.reason and figure:
        return f"{row.reason} (on disk: {figure})"
    return row.reason or figure
