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
from tensormill.plan.status import ANSWER_FILE


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, with every figure")
    parser.add_argument("--configfile", nargs="+", metavar="FILE", help="instead of config.yaml")
    parser.add_argument("--config", nargs="+", metavar="KEY=VALUE", help="as for `run`")
    parser.add_argument("-d", "--directory", nargs=1, metavar="DIR", help="the project's folder")
    args = parser.parse_args(arguments)
    given = ((flag, getattr(args, flag)) for flag in ("configfile", "config", "directory"))
    answer = _ask([word for flag, values in given if values for word in (f"--{flag}", *values)])
    if args.json:
        print(json.dumps(answer, indent=2))
    elif results := answer["results"]:
        width = max(len(one["path"]) for one in results)
        for one in results:
            print(printable(f"{one['path']:{width}}  {one['state']:8}  {_words(one)}".rstrip()))
    else:
        print("The config describes no result. Add a section such as `images:` to config.yaml.")


def _ask(flags: list[str]) -> Any:
    """Snakemake's dry run prints its errors where it prints its plan."""
    command = snakemake_command(["all", "--dry-run", *flags])
    # A project that has no result needs no conda, so none is installed for it.
    path = {"PATH": path_with_conda()} if own_conda().exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "status.json")
        env = {**os.environ, **path, ANSWER_FILE: str(answer)}
        done = subprocess.run(command, env=env, capture_output=True, errors="replace", check=False)
        ours = (line for line in done.stderr.splitlines(True) if not line.startswith("Using "))
        sys.stderr.write(said := "".join(ours))
        if not done.returncode:
            return read_json(answer)
    if "error: " in said:
        raise SystemExit(1)
    raise UserError("Snakemake could not plan a run:", done.stdout.strip().splitlines()[-10:])


def _words(result: dict[str, Any]) -> str:
    figure, warnings = result["headline"] or "", len(result["warnings"])
    if warnings and "warning" not in figure:
        figure += f", with {counted(warnings, 'warning')}"
    if result["reason"]:
        return str(result["reason"]) + f" (on disk: {figure})" * bool(figure)
    return figure
