"""A real one-node Slurm, in namespaces of its own: it has only loopback, and its own /etc/slurm.

The Snakemake executor hides SLURM_CONF from srun, so the config must be at the standard path.
"""

import ctypes
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.waiting import wait_until

_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
_CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=10
TaskProlog={folder}/prolog
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000
PartitionName=test Nodes=ALL Default=YES
"""
# As on a node with no network, a job cannot use the bucket. See `Slurm.stall` for the rest.
_PROLOG = """\
#!/bin/sh
echo export AWS_SECRET_ACCESS_KEY=not-on-this-node
cd {folder}
if [ -e stall ] && squeue -h -j "$SLURM_JOB_ID" -o %k | grep -qFf stall && mv stall stalling; then
    echo "$SLURM_JOB_ID" > stalling && mv stalling stalled
    exec sleep 600
fi 2>/dev/null
"""


def require_slurm():
    """Skips the test, unless CI has said that Slurm must be there."""
    reason = None
    if missing := [name for name in _PROGRAMS if not shutil.which(name, path=_path())]:
        reason = f"{', '.join(missing)} not installed; .ci/run names Debian's packages"
    elif os.geteuid() or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        reason = "a private Slurm needs root, and the right to make namespaces"
    if reason:
        (pytest.fail if os.environ.get("TENSORMILL_TEST_SLURM") else pytest.skip)(reason)


class Slurm:
    def __init__(self, holder, folder):
        self._holder = holder
        self._folder = folder

    def command(self, *words, cwd="/"):
        """`words`, as a command that runs beside this Slurm."""
        enter = ["nsenter", f"--target={self._holder}", "--net", "--mount"]
        return [*enter, "env", "--unset=SLURM_CONF", f"--chdir={cwd}", *map(str, words)]

    def ask(self, *words):
        return subprocess.run(self.command(*words), capture_output=True, text=True).stdout

    def jobs(self, states="all"):
        """Each job's id, state, rule, memory, time limit and CPUs."""
        keys = ("id", "state", "comment", "memory", "limit", "cpus")
        lines = self.ask("squeue", "-h", f"--states={states}", "-S", "i", "-o", "%i|%T|%k|%m|%l|%C")
        return [dict(zip(keys, line.split("|"), strict=True)) for line in lines.splitlines()]

    def stall(self, rule):
        """The next job of this rule starts and never ends, so a test can surely cancel it."""
        (self._folder / "stall").write_text(f"rule_{rule}\n")

    def stalled_job(self):
        """Its id, once it has started."""
        record = self._folder / "stalled"
        return record.read_text().strip() if record.exists() else None

    @contextmanager
    def network(self):
        """This thread, and what it starts meanwhile, joins the cluster's network."""
        with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{self._holder}/ns/net") as its:
            _set_namespace(its)
            try:
                yield
            finally:
                _set_namespace(ours)


@contextmanager
def running_slurm(folder):
    folder = Path(folder)
    (folder / "spool").mkdir(parents=True)
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(_CONFIG.format(host=host, folder=folder))
    (folder / "prolog").write_text(_PROLOG.format(folder=folder))
    (folder / "prolog").chmod(0o755)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    # Slurm's resolver sees no IPv4 on a machine whose only address is 127.0.0.1.
    prepare = 'ip link set lo up && ip addr add 127.0.0.2/8 dev lo && mount --bind "$0" /etc/slurm'
    holding = ["unshare", "--net", "--mount", "sh", "-c", f"{prepare} && echo ready && exec cat"]
    with ExitStack() as stack:
        holder = stack.enter_context(
            subprocess.Popen([*holding, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert holder.stdout.readline() == b"ready\n"
        slurm = Slurm(holder.pid, folder)
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        flags = [f"--{flag}={folder}/munge.{suffix}" for flag, suffix in files.items()]
        _start(stack, slurm, folder, "munged", "--foreground", "--force", *flags)
        wait_until((folder / "munge.socket").exists, "munged", 20)
        _start(stack, slurm, folder, "slurmctld", "-D")
        _start(stack, slurm, folder, "slurmd", "-D")
        wait_until(lambda: slurm.ask("sinfo", "-h", "-o", "%T") == "idle\n", "an idle node", 60)
        try:
            yield slurm
        finally:
            slurm.ask("scancel", "--user=root")
            wait_until(lambda: not slurm.jobs("RUNNING,COMPLETING"), "the last jobs", 60)


def _start(stack, slurm, folder, program, *flags):
    with (folder / f"{program}.log").open("w") as log:
        command = slurm.command(shutil.which(program, path=_path()), *flags)
        daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
    stack.callback(daemon.terminate)


def _path():
    return f"{os.environ['PATH']}:/usr/sbin:/sbin"


def _set_namespace(file):
    # os.setns comes with Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")
