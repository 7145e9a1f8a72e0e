"""Loopback HTTP servers whose answers a test can watch and spoil."""

import hashlib
import re
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)  # with names in lower case
    cut_at: int | None = None  # hang up after this many bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        target = re.sub("^http://[^/]+", "", self.requestline.split()[1])  # as a proxy is asked
        request = Request(self.command, target, self.headers, body)
        self.server.requests.append(request)
        answer = self.server.answer(request)
        self.close_connection = answer is None or answer.cut_at is not None
        if answer is None:
            return
        self.send_response_only(answer.status)
        for name, value in ({"content-length": len(answer.body)} | answer.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body[: answer.cut_at])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = _serve  # noqa: N815

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass  # clients hang up on purpose


@contextmanager
def serving(answer, tls=None, handler=_Handler):
    """`answer` maps a Request to an Answer, or to None to hang up. It may be replaced later."""
    with _Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answer, server.requests = answer, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def file_answer(request, data, **headers):
    """As a web server that knows ranges would answer."""
    headers = {"etag": f'"{hashlib.sha1(data).hexdigest()}"', **headers}
    span = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
    if not span:
        return Answer(200, data, headers)
    start, last = int(span[1]), min(int(span[2]), len(data) - 1)
    if start > last:
        return Answer(416)
    headers["content-range"] = f"bytes {start}-{last}/{len(data)}"
    return Answer(206, data[start : last + 1], headers)


def passed_on(request, endpoint):
    """The answer of the server at `endpoint`; None if it is down."""
    headers = {name: value for name, value in request.headers.items() if name != "Expect"}
    connection = HTTPConnection(urlsplit(endpoint).netloc, timeout=60)
    with closing(connection), suppress(OSError, HTTPException):
        connection.request(request.method, request.target, request.body or None, headers)
        reply = connection.getresponse()
        kept = {name.lower(): value for name, value in reply.getheaders()}
        kept.pop("transfer-encoding", None)
        return Answer(reply.status, reply.read(), kept)
    return None
