"""Run the checks that need torch, in one process, and answer with pytest's status and report."""

import contextlib
import io
import json
import sys
from pathlib import Path

import pytest

if __name__ == "__main__":  # a spawned DataLoader worker imports this file again
    repository = Path(__file__).resolve().parents[2]
    folder = repository / "tests/meta/in_torch"
    sys.path[:0] = [str(repository / "scripts"), str(repository / "tests")]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-o", "python_files=check_*.py"]
    options += ["-o", "addopts=--import-mode=importlib", f"--confcutdir={folder}"]
    options += json.loads(Path(sys.argv[1]).read_text())
    with contextlib.redirect_stdout(io.StringIO()) as report:
        status = pytest.main([str(folder), *options])
    Path(sys.argv[2]).write_text(json.dumps([int(status), report.getvalue()]))
