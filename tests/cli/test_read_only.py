"""A run that can write in its project, but not in one of the folders there."""

import os
from pathlib import Path

import pytest

from support.files import write_tree
from support.live_run import TENSORMILL
from support.project import run_command

SNAKEFILE = b"""
rule make:
    output: "results/a/made"
    log: "logs/a/make.log"
    shell: "touch {output}"
"""


@pytest.mark.parametrize("path", ["results/a/made", "logs/a/make.log"])
def test_a_file_that_snakemake_cannot_replace_gets_one_line(path):
    write_tree(".", {"Snakefile": SNAKEFILE, path: b""})
    without_roots_rights = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    start = without_roots_rights if os.geteuid() == 0 else []
    Path(path).parent.chmod(0o555)
    run = run_command(*start, TENSORMILL, "run", "-s", "Snakefile", "--force", status=1)
    Path(path).parent.chmod(0o755)
    assert f"{path}: Permission denied. Check its permissions." in run.output
    assert "Traceback" not in run.output
