"""HTTP connections that stay open, by way of the proxy and certificates that the user has set."""

import base64
import os
import socket
import ssl
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, TypeVar, cast
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi

from tensormill.core.errors import UserError
from tensormill.sources.remote.errors import TransientError
from tensormill.sources.remote.quick_head import QuickResponse
from tensormill.sources.remote.settings import Storage
from tensormill.version import __version__

T = TypeVar("T")
_CERTIFICATE_VARIABLES = ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
_LONGEST_CONNECT = 10.0
_AGENT = f"tensormill/{__version__}"
_CAUSES = (
    (socket.gaierror, "its name is unknown"),
    (ConnectionRefusedError, "connection refused"),
    (TimeoutError, "no answer in time"),
    (ssl.SSLError, "TLS failed"),
)


def certificates() -> str:
    named = (os.environ.get(name) for name in _CERTIFICATE_VARIABLES)
    return next(filter(None, named), None) or certifi.where()


def connect_timeout(storage: Storage) -> float:
    return min(storage.timeout, _LONGEST_CONNECT)


def basic_authorization(url: str) -> str | None:
    parts = urlsplit(url)
    login = b":".join(unquote_to_bytes(part or "") for part in (parts.username, parts.password))
    return f"Basic {base64.b64encode(login).decode()}" if parts.username else None


class Response:
    def __init__(self, raw: QuickResponse, server: str) -> None:
        self._raw, self._server = raw, server
        self.status, self.headers = raw.status, raw.fields

    def read(self, most: int) -> bytes:
        """Fewer bytes only at the end. Reading on from a body that was cut short raises."""
        return self._checked(self._raw.read, most)

    def read_into(self, buffer: memoryview) -> int:
        return self._checked(self._raw.readinto, buffer)

    def _checked(self, read: Callable[[Any], T], argument: object) -> T:
        try:
            some = read(argument)
        except (OSError, HTTPException) as error:
            raise explained(error, self._server) from None
        if not some and self._raw.length:
            raise TransientError("the connection broke")
        return some


class Connections:
    """To one server, given as scheme://host:port."""

    def __init__(self, server: str, storage: Storage) -> None:
        self._server, self._storage, self._parts = server, storage, urlsplit(server)
        proxy = None if proxy_bypass(self._parts.netloc) else getproxies().get(self._parts.scheme)
        self._proxy = urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        login = self._proxy and basic_authorization(self._proxy.geturl())
        self._proxy_headers = {"Proxy-Authorization": login} if login else {}
        self._idle: list[HTTPConnection] = []
        weakref.finalize(self, _close_all, self._idle)

    @contextmanager
    def ask(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Iterator[Response]:
        """One try. `target` is sent as it is, since a key may hold `//` or `/./`."""
        headers = {"Host": self._parts.netloc, "User-Agent": _AGENT, **headers}
        if self._proxy and self._parts.scheme == "http":  # https goes through a tunnel instead
            target, headers = self._server + target, headers | self._proxy_headers
        try:
            connection, raw = self._send(method, target, headers, body)
        except (OSError, HTTPException, UnicodeError) as error:
            raise explained(error, self._server) from None
        is_clean = False
        try:
            yield Response(raw, self._server)
            # What is left unread would be taken for the next answer.
            is_clean = raw.isclosed() and not raw.length and not raw.will_close
        finally:
            if is_clean:
                self._idle.append(connection)
            else:
                raw.close()
                connection.close()

    def _send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[HTTPConnection, QuickResponse]:
        while True:
            try:
                connection, is_new = self._idle.pop(), False
            except IndexError:
                connection, is_new = self._connect(), True
            try:
                # A server that refuses an upload may hang up before its end, having said why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, target, body, headers)
                return connection, cast(QuickResponse, connection.getresponse())
            except (OSError, HTTPException) as error:
                connection.close()
                # A server may close an idle connection, which is no failure.
                if is_new or not isinstance(error, ConnectionError | ssl.SSLEOFError):
                    raise

    def _connect(self) -> HTTPConnection:
        first = (self._proxy or self._parts).netloc.rpartition("@")[2]
        timeout = connect_timeout(self._storage)
        if self._parts.scheme == "http":
            connection = HTTPConnection(first, timeout=timeout)
        else:
            connection = HTTPSConnection(first, timeout=timeout, context=self._tls)
            if self._proxy:
                connection.set_tunnel(self._parts.netloc, headers=self._proxy_headers)
        connection.connect()
        connection.response_class = QuickResponse  # only now, as a tunnel reads its own answer
        connection.sock.settimeout(self._storage.timeout)
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=certificates())


def _close_all(connections: list[HTTPConnection]) -> None:
    for connection in connections:
        connection.close()


def explained(error: BaseException, server: str) -> Exception:
    """In words of our own, since a library's may quote a presigned address."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    for link in chain:
        if isinstance(link, ssl.SSLCertVerificationError):
            return UserError(
                f"{server} has a certificate that is not trusted ({link.verify_message}). "
                "If your site has its own authority, name its PEM file in SSL_CERT_FILE."
            )
        if isinstance(link, FileNotFoundError):
            return UserError(f"{certificates()}, the file of trusted certificates, is missing.")
    for kind, cause in _CAUSES:
        if any(isinstance(link, kind) for link in chain):
            return TransientError(cause)
    told = (link.strerror for link in chain if isinstance(link, OSError) and link.strerror)
    return TransientError(next(told, "the connection broke").lower())
