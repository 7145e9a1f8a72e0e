"""Loopback ports for servers that cannot be handed an open socket, and for addresses of nobody."""

import itertools
import os
import socket
from contextlib import suppress

# The system hands out ports from 32768 up, to any test's server or client. So one of those that
# was free a moment ago may be taken by now. These lie below, and each test process has its own.
_FIRST_PORT = 10_000
_PORTS_EACH = 500
_WORKERS = 40
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % _WORKERS
_offsets = itertools.count(os.getpid() * 50)  # two runs of the tests start far apart


def free_port():
    for offset in itertools.islice(_offsets, _PORTS_EACH):
        port = _FIRST_PORT + _worker * _PORTS_EACH + offset % _PORTS_EACH
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError(f"all {_PORTS_EACH} ports of this test process are in use")
