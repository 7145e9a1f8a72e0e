"""`tensormill run`: the bundled workflow, in the user's own directory."""

import os
import sys
from argparse import ArgumentParser
from pathlib import Path

from tensormill.cli.conda import path_with_conda
from tensormill.cli.profiles import with_bundled_profiles
from tensormill.config.yaml_file import MAX_BYTES, read_yaml
from tensormill.core.errors import UserError
from tensormill.core.home import workflow_root
from tensormill.core.text import is_utf8

_NEED_NO_CONFIG_HERE = ("--configfile", "--directory", "-d", "-h", "--help", "--version")


def main(_: ArgumentParser, arguments: list[str]) -> None:
    """All the arguments are Snakemake's, --help included."""
    needs_config = not any(word.startswith(_NEED_NO_CONFIG_HERE) for word in arguments)
    if needs_config and not Path("config.yaml").exists():
        raise UserError(f"there is no config.yaml in {Path.cwd()}. `tensormill init` writes one.")
    _check_config_files(arguments)
    root = workflow_root()
    # -P keeps a folder called snakemake, or a yaml.py, in the user's directory from being imported.
    command = [sys.executable, "-P", "-m", "snakemake", "--snakefile", str(root / "Snakefile")]
    command += ["--workflow-profile", str(root / "profiles" / "default" / "config.yaml")]
    command += with_bundled_profiles(arguments, root)
    os.execve(sys.executable, command, {**os.environ, "PATH": path_with_conda()})


def _check_config_files(arguments: list[str]) -> None:
    """Snakemake parses them before our Snakefile does, and a bad one gets a traceback there."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", type=Path, default=[])
    for path in filter(Path.is_file, parser.parse_known_args(arguments)[0].configfile):
        if path.stat().st_size <= MAX_BYTES and not is_utf8(path.read_bytes()):
            raise UserError(f"{path} is not in UTF-8, which --configfile needs. Save it as that.")
        read_yaml(path)
