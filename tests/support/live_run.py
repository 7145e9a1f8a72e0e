"""A `tensormill run` in the background, to which things can be done."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from support.project import environment, run_command

TENSORMILL = Path(sys.executable).with_name("tensormill")
_PATIENCE = 300


def run_to_the_end(folder, *arguments, status=0, env=None):
    """With Snakemake's own output, which says what jobs ran."""
    return run_quietly(folder, "--verbose", *arguments, status=status, env=env)


def run_quietly(folder, *arguments, status=0, env=None):
    env = environment() | (env or {})
    return run_command(TENSORMILL, "run", *arguments, cwd=folder, status=status, env=env)


def into_closed_pipe(*command):
    """The exit status, when the reader of both outputs has gone."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        return subprocess.run(command, stdout=pipe, stderr=pipe, check=False).returncode


class LiveRun:
    def __init__(self, folder, *arguments, env=None, verbose=True):
        self._log = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115
        self.process = subprocess.Popen(
            [TENSORMILL, "run", *["--verbose"] * verbose, *arguments],
            cwd=folder,
            env=environment() | (env or {}),
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            # A test runner started in the background passes on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()

    @property
    def output(self):
        return Path(self._log.name).read_text(errors="replace")

    def wait_for(self, text, times=1):
        """False if the run ended first."""
        deadline = time.monotonic() + _PATIENCE
        while self.output.count(text) < times and self.process.poll() is None:
            assert time.monotonic() < deadline, self.output
            time.sleep(0.01)
        return self.process.poll() is None

    def signal_all(self, number):
        """As a terminal does, to the whole process group."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def wait(self):
        return self.process.wait(_PATIENCE)

    def kill(self):
        """Every process of the run, even in a group of its own. Waits until all are gone."""
        self.signal_all(signal.SIGSTOP)
        processes = [one for one in psutil.process_iter() if self._is_ours(one)]
        for one in list(processes):
            with suppress(psutil.Error):
                processes += one.children(recursive=True)
        for one in processes:
            with suppress(psutil.Error):
                one.kill()
        self.process.wait()
        while any(map(_is_alive, processes)):
            time.sleep(0.01)

    def _is_ours(self, process):
        with suppress(OSError):
            return os.getsid(process.pid) == self.process.pid
        return False


def _is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
