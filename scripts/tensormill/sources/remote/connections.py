"""HTTP connections that stay open, by way of the proxy and certificates that the user has set."""

import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3
from urllib3 import BaseHTTPResponse as Response

from tensormill.core.errors import UserError
from tensormill.sources.remote.errors import TransientError
from tensormill.sources.remote.settings import Storage
from tensormill.version import __version__

_CERTIFICATE_VARIABLES = ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
_LONGEST_CONNECT = 10.0
_USUAL_HEADERS = {"User-Agent": f"tensormill/{__version__}", "Accept-Encoding": "identity"}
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


def basic_login(url: str) -> str | None:
    parts = urlsplit(url)
    return parts.username and f"{unquote(parts.username)}:{unquote(parts.password or '')}"


class Connections:
    """To one server, given as scheme://host:port."""

    def __init__(self, server: str, storage: Storage) -> None:
        self._server = server
        parts = urlsplit(server)
        proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
        timeout = urllib3.Timeout(connect=connect_timeout(storage), read=storage.timeout)
        options: dict[str, Any] = {"maxsize": storage.connections + 1, "timeout": timeout}
        trusted = certificates()
        if proxy:
            proxy = proxy if "://" in proxy else f"http://{proxy}"
            login = urllib3.make_headers(proxy_basic_auth=basic_login(proxy))
            manager: urllib3.PoolManager = urllib3.ProxyManager(
                proxy, 1, None, login, ca_certs=trusted, **options
            )
        else:
            manager = urllib3.PoolManager(1, None, ca_certs=trusted, **options)
        self._pool = manager.connection_from_url(server)
        # A proxy of plain HTTP is asked for the whole address; any other gets a tunnel.
        self._target_start = server if proxy and parts.scheme == "http" else ""

    @contextmanager
    def ask(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Iterator[Response]:
        """One try. `target` is sent as it is, since a key may hold `//` or `/./`."""
        try:
            response = self._pool.urlopen(
                *(method, self._target_start + target, body, {**_USUAL_HEADERS, **headers}),
                retries=False,
                redirect=False,
                assert_same_host=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                yield response
            finally:
                if not response.closed:  # what is left unread would be taken for the next answer
                    response.close()
                response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            raise explained(error, self._server) from None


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
