"""Starting a trial's ranks. They are processes of their own, as Paddle can crash or hang."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tensormill.core import console
from tensormill.core.errors import UserError
from tensormill.core.records import read_json
from tensormill.ocr.trial.request import answer_path

MOST_MINUTES = 15


def run_ranks(command: list[str], folder: Path, ranks: int, cores: int) -> list[dict[str, Any]]:
    """Each rank's answer; after a failure, only that of the rank that failed."""
    addresses = _free_addresses(ranks + 1) if ranks > 1 else []
    with ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            answer_path(folder, rank).unlink(missing_ok=True)
            process = subprocess.Popen(
                [*command, str(folder), str(rank), str(ranks)],
                cwd=folder,
                env=_environment(rank, addresses, max(cores // ranks, 1)),
                stdin=subprocess.PIPE,
                stdout=stack.enter_context(_log(folder, rank).open("wb")),
                stderr=subprocess.STDOUT,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        try:
            return _answers(processes, folder)
        finally:
            for rank in range(ranks):
                console.to_log(*(f"rank {rank}: {line}" for line in _lines(folder, rank)[-200:]))


def _answers(processes: list[subprocess.Popen[bytes]], folder: Path) -> list[dict[str, Any]]:
    deadline = time.monotonic() + 60 * MOST_MINUTES
    while time.monotonic() < deadline:
        answers = []
        for rank, process in enumerate(processes):
            status = process.poll()
            if answer_path(folder, rank).exists():
                answers.append(read_json(answer_path(folder, rank)))
                if "failure" in answers[-1]:
                    return answers[-1:]
            elif status is not None:
                last = " ".join(_lines(folder, rank)[-3:])[-300:]
                raise UserError(
                    f"the model check ended with status {status}. It needs Python 3.7 or later, "
                    f"enough memory, and a CPU with AVX. Its last words: {last or 'none'}"
                )
        if len(answers) == len(processes):
            return answers
        time.sleep(0.05)
    raise UserError(f"the model check did not end in {MOST_MINUTES} minutes. Lower `steps`.")


def _environment(rank: int, addresses: list[str], threads: int) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if not name.startswith("PADDLE_")}
    own |= {"OMP_NUM_THREADS": str(threads), "CUDA_VISIBLE_DEVICES": ""}
    own["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it goes online
    if not addresses:
        return own
    return own | {
        "PADDLE_DISTRI_BACKEND": "gloo",
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_MASTER": addresses[-1],
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_TRAINERS_NUM": str(len(addresses) - 1),
        "PADDLE_CURRENT_ENDPOINT": addresses[rank],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(addresses[:-1]),
    }


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def _log(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.log"


def _lines(folder: Path, rank: int) -> list[str]:
    return _log(folder, rank).read_text("utf-8", "replace").splitlines()
