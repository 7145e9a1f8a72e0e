"""Snakemake as `tensormill run` starts it: its own arguments, with a few defaults changed.

It is apart from the library, which never imports Snakemake.
"""

import errno
import gc
import io
import os
import re
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stderr
from logging import ERROR, LogRecord, getLogger
from pathlib import Path

# Starting and ending are a large part of a short run, and most of what they make is never garbage.
gc.set_threshold(1_000_000)

from snakemake import cli
from snakemake.exceptions import print_exception
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent, logger_plugin_module_prefix
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

from tensormill.core.console import outlive_closed_pipes, reporting_errors
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError

_PLUGIN = "tensormill"
_DEFAULT_JOB_RATE = {"max_jobs": 100, "timespan": 1}
_LAST_LINE_OF_OS_ERROR = re.compile(
    r"""(?m)^\s*(OS|Permission)Error: \[Errno (?P<number>\d+)\] [^:\n]*"""
    r"""(: ['"](?P<path>.*?)['"]( -> .*)?)?\s*\Z"""
)
_DISK_ERRORS = (errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT)
# Whoever gives one of these flags wants Snakemake's own output, or has no jobs to watch.
_OUTPUT_FLAGS = (
    "dryrun",
    "touch",
    "verbose",
    "quiet",
    "printshellcmds",
    "show_failed_logs",
    "debug",
    "debug_dag",
    "logger",
    "immediate_submit",
)


class LogHandler(LogHandlerBase):
    """A logger plugin in the place of Snakemake's terminal output.

    It prints as Snakemake would, so that --summary and its like still work. It falls silent when
    a run starts, if the workflow has a display of its own: see plan/watch.py.
    """

    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False
    is_in_use = False
    has_display = False  # set by the workflow
    _has_started = False

    def emit(self, record: LogRecord) -> None:
        self._has_started |= getattr(record, "event", None) == LogEvent.WORKFLOW_STARTED
        if not (self._has_started and self.has_display):
            text = self.format(record)
            if text not in ("", "None") and not text.startswith("Assuming unrestricted"):
                print(text, file=sys.stderr, flush=True)


def shorten_disk_error(record: LogRecord) -> bool:
    """A log filter. Snakemake gives a traceback when it cannot delete or write a job's file."""
    if record.levelno < ERROR:
        return True
    match = _LAST_LINE_OF_OS_ERROR.search(record.getMessage())
    if match and int(match["number"]) in _DISK_ERRORS:
        number = int(match["number"])
        error = OSError(number, os.strerror(number), match["path"])
        record.msg = UserError.from_os_error(error).message
        record.args = ()
    return True


def parse(words: list[str]) -> tuple[ArgumentParser, Namespace]:
    """The first --verbose is ours. A second is Snakemake's, which adds its debugging messages."""
    is_verbose = "--verbose" in words
    if is_verbose:
        words.remove("--verbose")
    said = io.StringIO()
    try:
        with redirect_stderr(said):
            parser, args = cli.parse_args(words)
        if not is_verbose and not any(getattr(args, flag) for flag in _OUTPUT_FLAGS):
            name = logger_plugin_module_prefix + _PLUGIN
            LoggerPluginRegistry().register_plugin(name, sys.modules[__name__])
            args.logger = [_PLUGIN]
            LogHandler.is_in_use = True
            getLogger("snakemake.logging").addFilter(shorten_disk_error)
            said.truncate(0)  # which profiles it uses
    finally:  # a mistyped flag's message comes after 140 lines of usage
        sys.stderr.write(re.sub(r"(?ms)^usage: .*^\S+: (?=error: )", "", said.getvalue()))
    # Only now are the profiles read. On a cluster, --cores would limit all the jobs together.
    if args.executor in (None, "local"):
        if args.cores is None and args.jobs is None:
            args.cores = usable_cores()
        # The default limit spares a cluster's scheduler. Here it only delays the end by a second.
        if vars(args.max_jobs_per_timespan) == _DEFAULT_JOB_RATE:
            args.max_jobs_per_timespan = None
    return parser, args


def require_writable(project: Path) -> None:
    """Even a dry run writes notes in .snakemake/, and Snakemake's error for that is a traceback."""
    notes = project / ".snakemake"
    existing = next(folder for folder in [notes, *notes.absolute().parents] if folder.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(existing)) from None


def main() -> int:
    outlive_closed_pipes()
    # A Snakefile imports the library beside its rules, which with -s may be another copy.
    for name in [name for name in sys.modules if name.partition(".")[0] == "tensormill"]:
        del sys.modules[name]
    try:
        parser, args = parse(sys.argv[1:])
        with reporting_errors():
            require_writable(Path(args.directory or "."))
        return 0 if cli.args_to_api(args, parser) else 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        print_exception(error)
        return 1
    finally:
        gc.freeze()  # spares the last collection


if __name__ == "__main__":
    sys.exit(main())
