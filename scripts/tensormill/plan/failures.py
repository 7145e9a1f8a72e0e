"""Repeating the jobs' own error messages as the last thing that a failed run prints."""

from pathlib import Path

from tensormill.core.console import ERROR_PREFIX, show_error


def repeat_errors(logs: Path, since: float) -> None:
    """Snakemake's report pushes them off the screen, and on a cluster they were never on it."""
    shown = set()
    for log in sorted(logs.rglob("*.log")):
        if log.stat().st_mtime >= since:
            lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
            start = next((i for i, line in enumerate(lines) if line.startswith(ERROR_PREFIX)), None)
            if start is not None and lines[start] not in shown:
                shown.add(lines[start])
                show_error(lines[start:], log)
