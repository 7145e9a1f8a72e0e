"""A board: a real sshd on loopback, with its own keys, config and home, and a link that can break.

ssh finds its config through the password file, whatever HOME says. So `env` has a PATH on which
`ssh` is the real one with this board's config, and nothing of the user's is read.
"""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support.ports import free_port
from support.waiting import wait_until

_SSHD_CONFIG = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
UsePAM no
PermitUserRC no
PasswordAuthentication no
KbdInteractiveAuthentication no
MaxStartups 100
SetEnv HOME={folder}/home TENSORMILL_LOCKS={folder}/locks PATH={path} SHELL={shell}
"""
# Whatever name a test gives, the connection goes to this board.
_SSH_CONFIG = """\
Host *
    HostName 127.0.0.1
    Port {port}
    User {user}
    HostKeyAlias board
    IdentityFile {folder}/key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    GlobalKnownHostsFile /dev/null
    KexAlgorithms curve25519-sha256
"""


def _program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not found:
        reason = f"{name} is not installed; .ci/run names Debian's packages"
        (pytest.fail if os.environ.get("TENSORMILL_TEST_SSHD") else pytest.skip)(reason)
    return found


class Cable:
    """Carries each connection to the sshd, and counts the bytes."""

    def __init__(self, sshd_port):
        self._sshd_port = sshd_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.connections = 0
        self.bytes = {"sent": 0, "fetched": 0}
        self.cut_at = {}  # once so many bytes were sent or fetched
        self.is_unplugged = False  # new connections are dropped
        self._ends = []
        self._unaware = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, board_notices=True):
        """Breaks the open connections. A pulled cable tells the board nothing."""
        ends, self._ends = self._ends, []
        for ours, boards in ends:
            if not board_notices:
                self._unaware.append(boards)
            for end in (ours, boards) if board_notices else (ours,):
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        for end in self._unaware:
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ours, _ = self._listener.accept()
                if self.is_unplugged:
                    ours.close()
                    continue
                boards = socket.create_connection(("127.0.0.1", self._sshd_port))
                self._ends.append((ours, boards))
                self.connections += 1
                for end in (ours, boards):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._carry, args=(ours, boards), daemon=True).start()

    def _carry(self, ours, boards):
        back = threading.Thread(target=self._copy, args=(boards, ours, "fetched"), daemon=True)
        back.start()
        self._copy(ours, boards, "sent")
        if boards not in self._unaware:
            back.join()
            boards.close()
        ours.close()

    def _copy(self, source, target, way):
        with suppress(OSError):
            while piece := source.recv(1 << 16):
                self.bytes[way] += len(piece)
                if self.bytes[way] >= self.cut_at.get(way, float("inf")):
                    self.cut_at.pop(way, None)
                    self.cut()
                target.sendall(piece)
        if target not in self._unaware:
            with suppress(OSError):
                target.shutdown(socket.SHUT_WR)


class Board:
    def __init__(self, folder, cable, sshd):
        self.folder = folder
        self.home = folder / "home"
        self.locks = folder / "locks"
        self.cable = cable
        self.sshd = sshd
        self.env = {"PATH": f"{folder}/client:{os.environ['PATH']}"}

    def processes(self):
        """All that run in its home, by their words."""
        found = {}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.folder):
                    found[process] = process.cmdline()
        return found


@contextmanager
def running_board(folder, busybox=False, disk=None):
    """With `busybox` it has no other program but rsync. `disk` is the size of its home's disk/."""
    folder = Path(folder)
    for name in ("home/disk", "locks", "client", "bin"):
        (folder / name).mkdir(parents=True)
    for name in ("key", "host_key"):
        keygen = [_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name]
        subprocess.run(keygen, check=True)
    (folder / "known_hosts").write_text(f"board {(folder / 'host_key.pub').read_text()}")
    ssh = shlex.join([_program("ssh"), "-F", str(folder / "ssh_config")])
    (folder / "client/ssh").write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
    (folder / "client/ssh").chmod(0o755)
    (folder / "bin/rsync").symlink_to(_program("rsync"))
    path, shell = f"{folder}/bin:/usr/bin:/bin", "/bin/bash"
    if busybox:
        subprocess.run([_program("busybox"), "--install", "-s", folder / "bin"], check=True)
        path, shell = f"{folder}/bin", f"{folder}/bin/ash"
        (folder / "home/.profile").write_text(f"PATH={path}\n")

    port = free_port()
    config = _SSHD_CONFIG.format(port=port, folder=folder, path=path, shell=shell)
    (folder / "sshd_config").write_text(config)
    command = [_program("sshd"), "-D", "-e", "-f", folder / "sshd_config"]
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # the service would make it
    if disk:
        if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
            pytest.skip("a small disk needs root, and the right to make namespaces")
        mount = f'mount -t tmpfs -o size={disk} disk "$0" && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", mount, folder / "home/disk", *command]

    with ExitStack() as stack:
        log = stack.enter_context((folder / "sshd.log").open("w"))
        sshd = stack.enter_context(subprocess.Popen(command, stderr=log))
        stack.callback(sshd.terminate)
        wait_until(lambda: "listening" in (folder / "sshd.log").read_text(), "sshd", 20)
        cable = Cable(port)
        stack.callback(cable.close)
        config = _SSH_CONFIG.format(port=cable.port, user=getpass.getuser(), folder=folder)
        (folder / "ssh_config").write_text(config)
        yield Board(folder, cable, sshd)
