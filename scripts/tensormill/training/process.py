"""Running a command as a shell would: its output streams, and our signals reach it."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.console import say
from tensormill.training.masking import Masker

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_WARNING = (signal.SIGUSR1, signal.SIGUSR2)  # how schedulers announce a time limit
_LINGER_SECONDS = 5.0  # for a `tee` or a worker that outlives the command
_TICK_SECONDS = 0.05
_CTRL_C_TO_KILL = 3
_STDOUT = 1
_STDERR = 2
# It reads until we are gone, however we go, and then kills what is left of the command.
_WATCHDOG = 'trap "" INT TERM HUP QUIT USR1 USR2; read -r _; kill -s KILL -- "-$0"'


@dataclass(frozen=True)
class Ending:
    status: int  # as a shell gives it: 128 + N after signal N
    how: str  # completes "the command ..."
    interrupted: bool = False


def run_process(
    command: Sequence[str], cwd: Path, env: Mapping[str, str], secrets: Collection[str], log: Path
) -> Ending:
    """The command gets a process group of its own, so that a signal reaches its workers too."""
    with ExitStack() as stack:
        log_file = stack.enter_context(log.open("ab", buffering=0))
        forwarder = stack.enter_context(_forwarding())
        try:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            return _not_started(command[0], cwd, error)
        stack.enter_context(process)
        watchdog = ["/bin/sh", "-c", _WATCHDOG, str(process.pid)]
        stack.enter_context(
            subprocess.Popen(
                watchdog, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
            )
        )
        forwarder.start(process.pid)
        _stream(process, secrets, log_file.fileno())
        if _has_members(process.pid):
            say(
                "The command has ended, so what it left running in the background is stopped. "
                "If that was the training, end your script with `wait`."
            )
    return _ending(process.returncode, forwarder.stops)


class _Forwarder:
    def __init__(self) -> None:
        self.stops: list[int] = []
        self._group: int | None = None

    def start(self, group: int) -> None:
        self._group = group
        if self.stops:  # it came while the command was starting
            self._send(self.stops[0])

    def __call__(self, number: int, _: object) -> None:
        if number in _STOPPING:
            self.stops.append(number)
        is_insistent = self.stops.count(signal.SIGINT) >= _CTRL_C_TO_KILL
        self._send(signal.SIGKILL if is_insistent else number)

    def _send(self, number: int) -> None:
        if self._group is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, number)


@contextmanager
def _forwarding() -> Iterator[_Forwarder]:
    forwarder = _Forwarder()
    # Under nohup a hang-up is ignored, and must stay so.
    before = {
        number: signal.signal(number, forwarder)
        for number in _STOPPING + _WARNING
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield forwarder
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stream(process: "subprocess.Popen[bytes]", secrets: Collection[str], log: int) -> None:
    broken: set[int] = set()
    deadline = float("inf")
    with selectors.DefaultSelector() as selector:
        for pipe, ours in ((process.stdout, _STDOUT), (process.stderr, _STDERR)):
            assert pipe is not None
            selector.register(pipe, selectors.EVENT_READ, (ours, Masker(secrets)))
        while time.monotonic() < deadline:
            for key, _ in selector.select(_TICK_SECONDS):
                ours, masker = key.data
                piece = os.read(key.fd, 1 << 16)
                if not piece:
                    selector.unregister(key.fileobj)
                _write(masker.feed(piece), {log: "output.log", ours: ""}, broken)
            if process.poll() is not None:
                if not (selector.get_map() or _has_members(process.pid)):
                    return
                deadline = min(deadline, time.monotonic() + _LINGER_SECONDS)


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _write(data: bytes, names: Mapping[int, str], broken: set[int]) -> None:
    """A closed terminal or a full disk is no reason to lose a training."""
    for descriptor in names.keys() - broken:
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        except OSError as error:
            broken.add(descriptor)
            if names[descriptor]:
                with suppress(OSError):
                    say(f"{names[descriptor]} stops here: {error.strerror}. The command goes on.")


def _ending(code: int, stops: Sequence[int]) -> Ending:
    status = code if code >= 0 else 128 - code
    if stops:  # a command that saves a checkpoint and exits with 0 has still not finished
        how = f"was stopped by {signal.Signals(stops[0]).name}"
        return Ending(status or 128 + stops[0], how, interrupted=True)
    if code >= 0:
        return Ending(status, f"exited with status {code}")
    cause = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
    return Ending(status, f"died of signal {-code} ({signal.strsignal(-code)}){cause}")


def _not_started(program: str, cwd: Path, error: OSError) -> Ending:
    if not (cwd / program).is_file():
        return Ending(127, f"could not start: there is no program '{program}'. Check PATH")
    if "/" not in program or not os.access(cwd / program, os.X_OK):
        remedy = "Put its interpreter, such as bash or python, before it"
    else:
        remedy = "Check its #! line, and that it has no Windows line ends"
    return Ending(126, f"could not start: {program}: {error.strerror}. {remedy}")
